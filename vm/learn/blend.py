"""Weights for the parts of an estimate, from their errors on held-out measurements."""

import numpy as np
from scipy.optimize import nnls

from vm.learn.arrays import Floats

_RESAMPLES = 50
_PRIOR_WORTH = 3.0  # measurements' worth of squared error that straying from the prior costs


def blend_weights(parts: Floats, truth: Floats, prior: Floats, seed: int) -> Floats:
    """Non-negative weights that sum to 1: least squares, shrunk to `prior` and averaged over resamples."""
    errors = parts - truth[:, None]
    errors = (errors / (np.sqrt(np.mean((errors @ prior) ** 2)) or 1)).round(6)
    # With weights that sum to 1, both the errors and the distance from the prior are linear in them.
    pull = np.sqrt(_PRIOR_WORTH) * (np.eye(len(prior)) - prior[:, None])
    total = np.zeros(len(prior))
    for counts in np.random.default_rng(seed).exponential(size=(_RESAMPLES, len(truth))):
        system = np.vstack([np.sqrt(counts)[:, None] * errors, pull, np.ones(len(prior))])
        weights, _ = nnls(system, np.eye(1, len(system), len(system) - 1)[0])
        total += weights / weights.sum()
    return total / _RESAMPLES
