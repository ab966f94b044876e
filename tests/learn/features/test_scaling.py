import numpy as np
import pytest

from vm.learn.features.scaling import RobustScaler, quantiles


def test_each_regime_has_its_centre_and_scale_whatever_the_outliers():
    rng, regime = np.random.default_rng(0), np.arange(4000) % 2
    standard = rng.normal(size=(4000, 1))
    X = np.where(regime[:, None], 100 + 5 * standard, -3 + 0.1 * standard)
    X[:20] = 1e6
    z = RobustScaler.fit(X, regime).transform(X, regime)
    np.testing.assert_allclose(z[20:], standard[20:], atol=0.1, rtol=0.06)


def test_a_small_regime_borrows_its_scale_and_an_unknown_one_has_no_score():
    X, regime = np.random.default_rng(0).normal(0, 2, (500, 1)), np.zeros(500, int)
    X[:2], regime[:2] = [[50.0], [50.001]], 1
    z = RobustScaler.fit(X, regime).transform(np.array([[54.0], [54.0]]), np.array([1, 2]))
    assert z[0, 0] == pytest.approx(2, rel=0.15)
    assert np.isnan(z[1, 0])


def test_jitter_is_no_variation_but_a_rare_value_is():
    X, regime = np.zeros((100, 3)), np.zeros(100, int)
    X[:, 0], X[:4, 1], X[:, 2] = 100 + 1e-13 * np.random.default_rng(0).normal(size=100), 1, np.nan
    z = RobustScaler.fit(X, regime).transform(np.array([X[0], [100.1, 0, 1]]), regime[:2])
    np.testing.assert_array_equal(z, [[0, 5, np.nan], [np.inf, 0, np.nan]])


def test_quantiles_are_numpys():
    rng, shares = np.random.default_rng(0), np.array([0, 0.1, 0.5, 1])
    X = np.where(rng.random((50, 4)) < 0.3, np.nan, rng.normal(size=(50, 4)))
    np.testing.assert_allclose(quantiles(X, shares), np.nanquantile(X, shares, axis=0))
