import numpy as np
import pandas as pd

from vm.results.evidence import gain


def test_the_verdict_needs_more_than_chance():
    rng, truth = np.random.default_rng(0), pd.Series(np.zeros(200))

    def verdict(ratio):
        return gain(truth, truth + rng.normal(0, ratio, 200), truth + rng.normal(0, 1, 200)).verdict

    assert (verdict(0.6), verdict(1.6)) == ("helps", "hurts")
    assert [verdict(1) for _ in range(100)].count("no clear difference") >= 88
