import pandas as pd
import pytest

from vm.results.comparison import Comparison
from vm.results.evidence import Evidence


@pytest.mark.parametrize(
    ("live", "replayed", "held_out", "chosen"),
    [
        (1, 0, 66, "held-out"),
        (1, 50, 66, "replayed"),
        (29, 4, 500, "held-out"),
        (30, 400, 500, "live"),
        (12, 0, 20, "live"),
        (6, 0, 12, "held-out"),
        (3, 0, 3, "live"),
    ],
)
def test_first_estimates_are_judged_on_once_they_are_enough(live, replayed, held_out, chosen):
    def evidence(kind, count):
        return Evidence(kind, pd.DataFrame(index=range(count)))

    replays = [evidence("replayed", replayed)] if replayed else []
    comparison = Comparison("t", None, evidence("live", live), replays, evidence("held-out", held_out))
    assert comparison.evidence.kind == chosen
