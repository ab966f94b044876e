"""Partial pooling of the regimes' centres and scales, for sensors that drift.

A young regime has shown only the start of a ramp. Scaled by that alone, its later runs would seem far out,
and nothing that was learned on other regimes would fit it. Many runs of a ramp count as few.
"""

from dataclasses import replace

import numpy as np

from vm.learn.arrays import Floats, Ints, evenly, members
from vm.learn.features.scaling import RobustScaler, quantiles

ANY_REGIME = np.iinfo(np.intp).max
_FEWEST_ALIKE = 3  # regimes
_SAMPLE = 250  # runs of a regime; so many independent ones leave no doubt
_FEW = 5.0  # independent runs, whose median is a standard deviation off; a ramp is worth two


def pooled(scaler: RobustScaler, X: Floats, regime: Ints, order: Ints) -> RobustScaler:
    """Pool the regimes by a random-effects model. `order` gives the rows of `X` in process order."""
    if len(scaler.regimes) < 2:
        return scaler
    samples = [order[rows] for rows in members(regime[order]).values()]
    is_varied = scaler.scales > 0
    weights = np.array([len(rows) for rows in samples])[:, None] * is_varied
    samples = [rows[evenly(len(rows), _SAMPLE)] for rows in samples]
    counts = np.array([effective_counts(scaler.transform(X[rows], regime[rows])) for rows in samples])

    def mean(values: Floats, weights: np.ndarray) -> Floats:
        return np.asarray((np.nan_to_num(values) * weights).sum(axis=0) / np.maximum(weights.sum(axis=0), 1))

    shortfall = np.sqrt(mean(scaler.scales**2, weights)) / np.where(is_varied, scaler.scales, np.inf)
    variance = (_FEW / counts) ** 2  # of a centre, in those of the regime
    scales = scaler.scales * np.maximum(shortfall, 1) ** (variance / (1 + variance))
    errors = variance * scales**2
    offsets = scaler.centres - mean(scaler.centres, weights)
    dof = np.maximum(is_varied.sum(axis=0) - 1, 1)
    squares = (offsets - mean(offsets, is_varied)) ** 2 * (dof + 1) / dof
    between = np.maximum(mean(squares - errors, is_varied), 0)
    shrinkage = errors / np.where(is_varied, between + errors, np.inf)
    return replace(scaler, centres=scaler.centres - shrinkage * offsets, scales=scales)


def with_default(scaler: RobustScaler) -> RobustScaler:
    """Add `ANY_REGIME`, so that a new product starts from the others in the sensors on which they agree."""
    centre, scale = (quantiles(values, np.array([0.5])) for values in (scaler.centres, scaler.scales))
    apart = quantiles(np.abs(scaler.centres - centre), np.array([0.9]))
    centre[~(apart <= scale) | (len(scaler.regimes) < _FEWEST_ALIKE)] = np.nan
    regimes = np.append(scaler.regimes, ANY_REGIME)
    return RobustScaler(regimes, np.vstack([scaler.centres, centre]), np.vstack([scaler.scales, scale]))


def effective_counts(z: Floats) -> Floats:
    """Return how many independent runs each column is worth, from its partial sums (the KPSS statistic).

    >>> effective_counts(np.column_stack([np.linspace(-2, 2, 200), np.tile([-1, 1], 100)])).round()
    array([  2., 200.])
    """
    z = np.nan_to_num(z.clip(-3, 3))
    z -= z.mean(axis=0)
    persistence = 6 * (z.cumsum(axis=0) ** 2).mean(axis=0) / (len(z) * np.maximum(z.var(axis=0), 1e-9))
    return np.asarray(len(z) / np.maximum(persistence, 1))
