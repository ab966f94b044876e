import numpy as np
import pytest
from scipy.stats import norm

from vm.learn.calibration import Calibration


def calibrated(errors):
    return Calibration.fit(errors, np.zeros(len(errors), dtype=int))


def test_intervals_keep_their_promise_on_heavy_tails_in_each_regime():
    rng, regime = np.random.default_rng(0), np.arange(120) % 2
    covered = []
    for _ in range(100):
        past, new = rng.standard_t(3, size=(2, 120)) * (1 + regime)
        calibration = Calibration.fit(past, regime)
        covered.append(np.abs(new) <= calibration.half_width(np.ones(120), regime, 0.9))
    assert np.mean(covered) == pytest.approx(0.9, abs=0.015)
    np.testing.assert_allclose(np.reshape(covered, (-1, 2)).mean(axis=0), 0.9, atol=0.035)


def test_six_residuals_promise_nothing():
    assert np.isnan(calibrated(np.ones(6)).conformal_quantile(0.95))


def test_the_risk_of_being_out_of_spec_matches_the_normal_answer():
    calibration = calibrated(norm.ppf(np.linspace(0.002, 0.998, 250)))
    risk = calibration.risk(np.array([10.0, 12, 14]), np.full(3, 2.0), np.zeros(3, int), 8, 14)
    np.testing.assert_allclose(risk, norm.cdf([-1, -2, -3]) + norm.sf([2, 1, 0]), atol=0.01)
