import numpy as np
import pandas as pd
import pytest

from vm.results.capability import capability


def estimates_of(rng, context, mean, seen, unseen, count=6000):
    estimate = rng.normal(mean, seen, count)
    measured = np.where(np.arange(count) % 6, np.nan, estimate + rng.normal(0, unseen, count))
    labels = {"target": "depth", "tool": "", "context": context}
    return pd.DataFrame(labels | {"estimate": estimate, "measured": measured, "spread": 1.0})


@pytest.mark.parametrize("seed", range(3))
def test_each_regime_has_the_capability_of_its_wafers_and_not_of_their_estimates(fab, seed):
    rng = np.random.default_rng(seed)
    rules = [{"recipe": "B", "upper": 239}]
    fab.set(sensors={"context": ["recipe"]}, specs={"depth": {"lower": 85, "upper": 130, "by": rules}})
    unmeasured = estimates_of(rng, "C", 100, 1, 1).assign(measured=np.nan)
    rows = pd.concat([estimates_of(rng, "A", 100, 3, 4), estimates_of(rng, "B", 200, 5, 12), unmeasured])
    found = capability(fab.config, rows.reset_index(drop=True)).set_index("regime")

    assert found.loc["recipe A", ["cp", "cpk"]].tolist() == pytest.approx([45 / 30, 15 / 15], rel=0.06)
    assert found.loc["recipe B", "cpk"] == pytest.approx(39 / 39, rel=0.06)
    assert np.isnan(found.loc["recipe B", "cp"])
    assert np.isnan(found.loc["recipe C", "cpk"])
    assert capability(fab.config, rows[:0]).empty
