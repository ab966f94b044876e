"""One Gaussian process: its hyperparameters, and the covariance that they give."""

import logging
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from vm.learn.arrays import Floats, Ints, Singles
from vm.learn.features.inputs import Inputs
from vm.learn.gp.kernels import Pairs, Same
from vm.learn.gp.levels import Levels, unwarp, warp

NUGGET = 3e-5  # of the signal's variance; it covers the rounding of single precision
_QUADRATURE = np.polynomial.hermite_e.hermegauss(5)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Hyperparameters:
    """The covariance is `context + linear + rational quadratic + noise`, on the warped target."""

    context: Singles  # the variance of each context kernel
    variances: Singles  # (linear and rational quadratic, shared and peculiar to a regime)
    linear: Singles  # (layers, features): the weights in the inner product, which sum to 1
    relevance: Singles  # (layers, features): those in the squared distance
    tail_share: Singles  # for each feature, from 0 for normal scores to 1 for soft z-scores
    noise: float
    skew: float

    def points(self, layers: Singles) -> Singles:
        """(wafers, layers x features)"""
        points = self.tail_share * layers[:, 1]
        return np.asarray(np.add(points, layers[:, 0], out=points)).reshape(len(layers), -1)

    @cached_property
    def slope_variance(self) -> Singles:
        """That of the slope on each of a wafer's own readings: what a missing one adds to its noise."""
        return np.asarray(self.variances.sum(axis=1) @ np.array([self.linear[0], self.relevance[0]]))


@dataclass(frozen=True)
class Process:
    """It holds no measurement, so new ones are taken in without learning again."""

    features: Ints  # among the inputs
    levels: Levels
    hyper: Hyperparameters

    def points(self, inputs: Inputs) -> Singles:
        return self.hyper.points(inputs.layers.take(self.features, axis=3))

    def covariance(self, pairs: Pairs, context: Singles, a: Singles, b: Singles) -> Floats:
        """Without noise. `context` is the weighted sum of those kernels; `a` and `b` are `points`."""
        same_regime, total = pairs[Same("regime")], context.reshape(len(a), len(b))
        for kernel, (shared, peculiar) in zip(
            sensor_kernels(self.hyper, a, b), self.hyper.variances, strict=True
        ):
            kernel *= shared + peculiar * same_regime
            total = total + kernel
        return np.asarray(fixed_covariance(self.levels, pairs) + total)

    def variance(self, inputs: Inputs, points: Singles) -> Floats:
        """The diagonal of `covariance`."""
        scale = self.levels.scale(inputs.labels["regime"])
        fixed = 2 * _level_size(self.levels, scale) ** 2 + (inputs.lift_error**2).sum(axis=1) / scale**2
        return np.asarray(fixed + signal_variance(self.hyper, points))

    def noise(self, inputs: Inputs, points: Singles, factor: Floats | float = 1.0) -> Floats:
        """`factor` is above 1 for a measurement that was found to be an outlier."""
        missing = inputs.is_missing[:, self.features] @ self.hyper.slope_variance
        nugget = NUGGET * signal_variance(self.hyper, points)
        return np.asarray(self.hyper.noise * factor + missing + nugget + lift_noise(self.levels, inputs))

    def latent(self, y: Floats, inputs: Inputs) -> Floats:
        """The measurements as the process models them."""
        unit = self.levels.total / self.levels.scale(inputs.labels["regime"])
        return unit * warp(self.levels.centred(y - inputs.lift), self.hyper.skew)

    def moments(self, mean: Floats, variance: Floats, inputs: Inputs) -> tuple[Floats, Floats]:
        """The mean and variance in the target's units, from the latent ones."""
        nodes, weights = _QUADRATURE[0][:, None], _QUADRATURE[1] / _QUADRATURE[1].sum()
        unit = self.levels.total / self.levels.scale(inputs.labels["regime"])
        values = self.levels.total * unwarp((mean + nodes * np.sqrt(variance)) / unit, self.hyper.skew)
        centre = weights @ values
        return self.levels.overall + inputs.lift + centre, weights @ (values - centre) ** 2


def sensor_kernels(hyper: Hyperparameters, a: Singles, b: Singles) -> tuple[Singles, Singles]:
    """The linear kernel, and the rational quadratic one: 1 / (1 + squared distance / 2)."""
    relevance = hyper.relevance.ravel()
    denominator = (a * -relevance) @ b.T
    denominator += (1 + (a * a) @ relevance / 2)[:, None]
    denominator += (b * b) @ relevance / 2
    return (a * hyper.linear.ravel()) @ b.T, np.reciprocal(denominator, out=denominator)


def signal_variance(hyper: Hyperparameters, points: Singles) -> Floats:
    linear, nonlinear = hyper.variances.sum(axis=1)
    return np.asarray(
        hyper.context.sum() + nonlinear + linear * ((points * points) @ hyper.linear.ravel()), float
    )


def fixed_covariance(levels: Levels, pairs: Pairs) -> Floats:
    """The regimes' levels, and the error of the line that excursions follow.

    A level is a sum of parts, so a new tool starts from what its context does elsewhere. Levels may lie
    thousands of standard deviations apart, hence the double precision.
    """
    a, b = (levels.scale(side.labels["regime"]) for side in (pairs.a, pairs.b))
    _, first, place = np.unique(pairs.a.labels["regime"], return_index=True, return_inverse=True)
    shared = 1 + sum(
        pairs.a.labels[key][first, None] == pairs.b.labels[key] for key in ("tool", "context", "regime")
    )
    total: Floats = (shared / 2 * np.outer(_level_size(levels, a[first]), _level_size(levels, b)))[place]
    if pairs.a.lift.any() and pairs.b.lift.any():
        total += (pairs.a.lift_error / a[:, None]) @ (pairs.b.lift_error / b[:, None]).T
    return total


def lift_noise(levels: Levels, inputs: Inputs) -> Floats:
    """An excursion errs by itself as well as with its like, so that measuring it moves no neighbour."""
    return np.asarray((inputs.lift_error**2).sum(axis=1) / (2 * levels.scale(inputs.labels["regime"])) ** 2)


def inverse_factor(covariance: Floats) -> Floats:
    """The inverse of the lower Cholesky factor. Where rounding defeats it, jitter is added and logged."""
    for jitter in (0, 1e-6, 1e-4, 1e-2):
        if jitter:
            log.warning("A covariance matrix is not positive definite; adding a jitter of %g", jitter)
            covariance = covariance + np.diag(jitter * np.abs(covariance.diagonal()))
        factor, failure = lapack.dpotrf(covariance, lower=True)
        if not failure and np.isfinite(factor.diagonal()).all():
            return np.asarray(lapack.dtrtri(factor, lower=True, overwrite_c=True)[0])
    raise np.linalg.LinAlgError(f"The covariance of {len(covariance)} measurements cannot be factorised")


def _level_size(levels: Levels, scale: Floats) -> Floats:
    return np.minimum(levels.between / scale, 1e4).round(6)
