import numpy as np
import pytest
from scipy.stats import norm

from vm.learn.features.scores import Scores

Z = norm.ppf(np.linspace(0.0005, 0.9995, 2000))
X, REGIME = np.column_stack([50 + 3 * Z, np.exp(Z)]), np.zeros(2000, dtype=int)


def test_a_normal_sensor_keeps_its_shape_and_a_skewed_one_is_straightened():
    scores = Scores.fit(X, REGIME).transform(X, REGIME)
    np.testing.assert_allclose(scores[3:-3], np.column_stack([Z, Z])[3:-3], atol=0.15)


def test_a_far_reading_keeps_its_z_score_and_a_broken_one_has_none():
    z = Scores.fit(X, REGIME).z(np.array([[50 + 3 * 8.0, 1e6]]), REGIME[:1])
    np.testing.assert_allclose(z, [[8, np.nan]], rtol=0.02)


def test_a_young_regime_on_a_ramp_is_scaled_like_an_old_one_and_a_true_offset_is_still_removed():
    age = np.concatenate([np.arange(300), np.arange(300), np.arange(40)])
    regime, noise = np.repeat([0, 1, 2], [300, 300, 40]), np.random.default_rng(0).normal(size=(640, 2))
    X = np.column_stack([age, 5 * regime]) + noise
    z = Scores.fit(X, regime, np.arange(640)).z(np.array([[100.0, 0], [100, 10]]), np.array([0, 2]))
    assert z[1, 0] == pytest.approx(z[0, 0], abs=0.5)  # by its own 40 runs, it would be 6
    assert z[:, 1] == pytest.approx([0, 0], abs=0.5)
