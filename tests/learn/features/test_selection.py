import numpy as np

from vm.learn.features.selection import best


def test_near_copies_of_one_sensor_do_not_crowd_out_the_others():
    rng = np.random.default_rng(0)
    sample = (rng.normal(size=(300, 3))[:, [0, 0, 0, 0, 1, 2]] + rng.normal(0, 0.05, (300, 6))).astype("f4")
    relevance = np.array([0.6, 0.59, 0.58, 0.57, 0.5, 0.45])
    assert list(np.flatnonzero(best(relevance, sample, 3))) == [0, 4, 5]
    assert list(np.flatnonzero(best(relevance, sample[:0], 3))) == [0, 1, 2]
    assert list(best(relevance, sample, 6)) == list(relevance)
