"""Wafers whose sensors are far out. Kernels and trees level off there, so a straight line takes over."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from vm.learn.arrays import Floats, Ints, Mask, Singles, evenly
from vm.learn.features.mapping import FeatureMap
from vm.learn.gp.kernels import Pairs, diagonals
from vm.learn.gp.levels import Levels
from vm.learn.gp.likelihood import fit_process
from vm.learn.gp.process import Process, inverse_factor
from vm.learn.gp.sensors.linear import Linear
from vm.learn.inputs import Inputs, ScaledWafers
from vm.learn.saved import Saved
from vm.learn.wafers import Columns

_FEWEST_MEASURED = 8
_FEWEST_IN_REGIME = 50
_TAIL = 3.0  # a z-score
_LIGHT_TAILS = 0.01  # the share of readings beyond it that chance and a few excursions explain
_HEAVIEST = 4.0  # times that share; a sensor with more sets off no excursion
_RARE = 0.025  # the share of wafers that may have a far reading before such readings count as routine
_MOST_ROUTINE = 2.5  # the most that routine raises the significance asked for
_REMOTE = 10.0  # a z-score
_LEAST_DRIFT = 0.5  # below this slope on its neighbours, a sensor's neighbours count for less and less


@dataclass(frozen=True)
class Excursions(Saved):
    """The target per z-score of each sensor's level, from a Bayesian linear regression beside the drift.

    Noise in a sensor flattens its slope, and its neighbours' readings take up the rest. The two slopes
    together give the true one, which is what a reading far above the noise deserves.
    """

    features: Ints  # among the feature map's
    heaviness: Floats  # of each one's tails, from 1 up
    slopes: Floats  # in standard deviations of the target
    prior: Floats  # their variance before the measurements
    learned: Floats  # the part of their covariance that the measurements removed
    levels: Levels
    regimes: Ints  # those with enough wafers to tell what is far out
    significance: float  # the standard errors that an effect must have

    @classmethod
    def fit(cls, mapping: FeatureMap, scaled: ScaledWafers, y: Floats, columns: Columns) -> Self | None:
        """Fit the line, or return None where there is too little to tell an excursion by."""
        far = mapping.settings.far
        sensor = columns.sensor
        is_eligible = (
            columns.is_level
            & ~columns.is_linear
            & ~np.isin(sensor, sensor[mapping.signals.plain[mapping.counters.columns]])
        )
        features = np.flatnonzero(is_eligible[mapping.origins] & ~mapping.is_control)
        z = scaled.z[:, features]
        around = _around(mapping, scaled, z)
        heaviness = np.maximum(((np.abs(z) > _TAIL).sum(axis=0) + 2) / len(z) / _LIGHT_TAILS, 1)
        # No wafer that may be found far out has a say, so none is estimated from its own measurement.
        is_far = _is_far(z, around, far)
        is_watched = heaviness < _HEAVIEST
        rows = np.flatnonzero(~np.isnan(y) & ~(is_far & is_watched).any(axis=1))
        if len(rows) < _FEWEST_MEASURED or not is_watched.any():
            return None

        rows = rows[evenly(len(rows), mapping.settings.batch)]
        usual = z.clip(-far, far)
        layers = np.stack([np.where(np.isnan(z), around, usual), around], axis=1)[rows]
        inputs = replace(
            mapping.context(scaled, rows),
            layers=np.stack([layers, 0 * layers], axis=1),
            unknown=scaled.is_missing[np.ix_(rows, features)].astype(np.float32),
        )
        process, root = _fit_line(mapping, inputs, y[rows])
        # The true reading is about k * reading + (1 - k) * drift * around, whatever the sensor's noise.
        drift = np.nansum(usual * around, axis=0) / ((around**2).sum(axis=0) + 1e-9)
        shares = np.array([np.ones(len(features)), drift.clip(0) / np.maximum(drift, _LEAST_DRIFT) ** 2])
        prior = process.hyper.variances[0, 0] * process.hyper.weights[0]
        whitened = root @ (layers * prior * shares).sum(axis=1)
        slopes = (root @ process.latent(y[rows], inputs)) @ whitened
        regimes, counts = np.unique(scaled.wafers.regime, return_counts=True)
        prior = (prior * shares**2).sum(axis=0)
        learned = whitened.T @ whitened
        # Where far readings are routine, some would pass the usual test by chance.
        routine = np.clip(is_far.any(axis=1).mean() / _RARE, 1, _MOST_ROUTINE)
        regimes = regimes[counts >= _FEWEST_IN_REGIME]
        significance = mapping.settings.significance * routine
        return cls(features, heaviness, slopes, prior, learned, process.levels, regimes, float(significance))

    def lifts(self, mapping: FeatureMap, scaled: ScaledWafers) -> tuple[Floats, Floats]:
        """Return what each feature adds to each wafer beyond its neighbours, and the sum's standard error.

        Both are 0 unless a feature is far out, with a significant effect of over a standard deviation.
        """
        settings = mapping.settings
        z = scaled.z[:, self.features]
        is_watched = self.heaviness < _HEAVIEST
        around = _around(mapping, scaled, z)
        is_far = _is_far(z, around, settings.far)
        rows = np.flatnonzero((is_far & is_watched).any(axis=1))
        # A glitch in another sensor must not ride along.
        trusted = np.where(is_watched, z[rows], z[rows].clip(-settings.far, settings.far))
        moves = np.nan_to_num(trusted - around[rows]).astype(float)

        # The prior shrinks a move's effect towards 0. Undoing that leaves what the measurements alone say.
        before = moves**2 @ self.prior
        unshrink = np.maximum(before / (np.einsum("ij,ij->i", moves @ self.learned, moves) + 1e-12), 1)
        parts = moves * self.slopes * unshrink[:, None]
        error = np.sqrt((unshrink - 1) * before)
        size = np.abs(parts.sum(axis=1))
        # On real data a line seldom holds for a sensor whose tails are heavy anyway, or very far out.
        caution = (self.heaviness * np.maximum(np.abs(moves) / _REMOTE, 1)) ** 2
        needed = self.significance * (caution * is_far[rows]).sum(axis=1) / is_far[rows].sum(axis=1)
        is_real = (size / needed > error) & (unshrink < 2)  # else the prior says more than the measurements
        is_real &= np.isin(scaled.wafers.regime[rows], self.regimes)
        is_real &= np.abs((parts * is_far[rows]).sum(axis=1)) > 1

        lifts = np.zeros(z.shape)
        errors = np.zeros(len(z))
        scale = self.levels.scale(scaled.wafers.regime[rows]) * is_real
        lifts[rows] = parts * scale[:, None]
        errors[rows] = np.hypot(error, settings.extrapolation_error * size) * scale
        return lifts, errors


def _fit_line(mapping: FeatureMap, inputs: Inputs, y: Floats) -> tuple[Process, Floats]:
    """Fit a process that is linear in the sensors. Also return the inverse of its Cholesky factor."""
    # Learned relevance would drop the neighbours, whose slope is small and much like drift.
    line = replace(mapping.settings, regime_share=1e-9, skew_width=0.0)
    line = replace(line, kind_width=0.0, layer_width=0.0, cell_width=0.0)
    kernels = mapping.kernels(inputs)
    linear = Linear() if mapping.has_graph else Linear(variance=Linear.labeled_only_variance)
    kinds = [("own run", 0.0), ("neighbours", 0.0)]
    levels = Levels.fit(y, inputs.labels["regime"])
    relevance = np.ones(inputs.layers.shape[3])
    process, factors = fit_process(inputs, y, levels, relevance, kinds, kernels, line, [linear])
    pairs = Pairs(inputs, inputs)
    points = process.points(inputs)
    covariance = process.covariance(pairs, process.hyper.context @ pairs.stack(list(kernels)), points, points)
    noise = process.variances(inputs, diagonals(process.kernels, inputs), points, factors).noise
    return process, inverse_factor(covariance + np.diag(noise))


def _around(mapping: FeatureMap, scaled: ScaledWafers, z: Singles) -> Singles:
    """Return the mean of each wafer's neighbours, without those that are far out."""
    if not mapping.has_order or not z.size:
        return np.zeros_like(z)
    chain = scaled.wafers.regime_chain
    return chain.neighbours_mean(np.where(np.abs(z) < mapping.settings.far, z, np.nan))


def _is_far(z: Singles, around: Singles, far: float) -> Mask:
    return np.asarray(np.maximum(np.abs(z), np.abs(z - around)) > far)
