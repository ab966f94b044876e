import numpy as np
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
