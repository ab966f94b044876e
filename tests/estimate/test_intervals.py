import numpy as np
import pytest

from vm.estimate.intervals import calibrate


@pytest.mark.parametrize(("harder", "expected"), [(1, 1.645), (3, 4.9)])
def test_intervals_follow_the_errors_of_first_estimates_however_few(harder, expected):
    held_out = np.random.default_rng(0).normal(size=300)
    first = np.where(np.arange(300) >= 260, harder * held_out, np.nan)
    quantile = calibrate(held_out, first, np.zeros(300, int)).conformal_quantile(0.9)
    assert quantile == pytest.approx(expected, rel=0.15)
