import numpy as np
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


@pytest.mark.parametrize(
    ("blind", "departure", "verdict"),
    [(0, 0, "helps"), (4, 2, "helps"), (40, 0.1, "helps"), (16, -4, "no clear difference")],
)
def test_a_gain_is_not_claimed_where_the_blind_spots_could_undo_it(blind, departure, verdict):
    rows = pd.DataFrame({"measured": np.zeros(30), "estimate": 1.0, "baseline": 2.0})
    departures = np.where(np.arange(100) < blind, departure, np.nan)
    assert Comparison("t", pd.Series(), Evidence("live", rows), departures=departures).verdict == verdict
