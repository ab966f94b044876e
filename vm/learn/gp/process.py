"""One Gaussian process: its hyperparameters, and the covariance that they give."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from vm.learn.arrays import Floats, Ints, Rows, Singles
from vm.learn.gp.kernels import Kernel, Pairs, Same
from vm.learn.gp.levels import Levels, unwarp, warp
from vm.learn.gp.sensors.kernel import SensorKernel
from vm.learn.inputs import Inputs
from vm.learn.saved import Saved

NUGGET = 3e-5  # of the signal's variance; it covers the rounding of single precision
_SMALL_TRIANGLE = 64  # rows
_QUADRATURE = np.polynomial.hermite_e.hermegauss(5)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Points(Rows):
    """Wafers as the sensor kernels take them."""

    values: Singles  # (wafers, layers x features)
    squares: Singles  # (wafers, sensor kernels): the squared length under each kernel's weights


@dataclass(frozen=True)
class Hyperparameters(Saved):
    """The covariance is `context kernels + sensor kernels + noise`, on the warped target."""

    sensors: tuple[SensorKernel, ...]
    context: Singles  # the variance of each context kernel
    variances: Singles  # (sensor kernels, shared and peculiar to a regime)
    weights: Singles  # (sensor kernels, layers, features): each kernel's relevances
    tail_share: Singles  # for each feature, from 0 for normal scores to 1 for soft z-scores
    noise: float
    skew: float

    def points(self, layers: Singles) -> Points:
        """Mix the two scalings into points."""
        mixed = self.tail_share * layers[:, 1]
        values = np.add(mixed, layers[:, 0], out=mixed).reshape(len(layers), -1)
        return Points(values, np.matvec(values * values, self.weights.reshape(len(self.sensors), -1)).T)

    @cached_property
    def slope_variance(self) -> Singles:
        """The variance of the slope on each own reading, which a missing one adds to the wafer's noise."""
        return np.asarray(self.variances.sum(axis=1) @ self.weights[:, 0])


class Variances(NamedTuple):
    """The two parts of the variance of what some wafers would measure."""

    prior: Floats  # the diagonal of `Process.covariance`
    noise: Floats


@dataclass(frozen=True)
class Process(Saved):
    """A fitted process. It holds no measurement, so new ones are taken in without learning again."""

    features: Ints  # among the inputs
    kernels: tuple[Kernel, ...]  # on the context
    levels: Levels
    hyper: Hyperparameters

    def points(self, inputs: Inputs) -> Points:
        return self.hyper.points(inputs.layers.take(self.features, axis=3))

    def covariance(self, pairs: Pairs, context: Singles, a: Points, b: Points) -> Floats:
        """Return the covariance of points without noise. `context` is the weighted sum of those kernels."""
        same_regime = pairs[Same("regime")]
        total = context.reshape(len(a), len(b))
        for kernel, (shared, peculiar) in zip(
            sensor_kernels(self.hyper, a, b), self.hyper.variances, strict=True
        ):
            kernel *= shared + peculiar * same_regime
            total = np.add(kernel, total, out=kernel)
        covariance = fixed_covariance(self.levels, pairs)
        covariance += total
        return covariance

    def variances(
        self, inputs: Inputs, diagonals: Floats, points: Points, factor: Floats | float = 1.0
    ) -> Variances:
        """Return each wafer's variances, given the context kernels' `diagonals`.

        `factor` is above 1 for a measurement that is an outlier.
        """
        hyper = self.hyper
        signal, unknown = hyper.context @ diagonals
        for kernel, squares, variances in zip(hyper.sensors, points.squares.T, hyper.variances, strict=True):
            signal += variances.sum() * kernel.diagonal(squares)
        scale = self.levels.scale(inputs.labels["regime"])
        fixed = 2 * _level_size(self.levels, scale) ** 2 + (inputs.lift_error**2).sum(axis=1) / scale**2
        missing = inputs.unknown[:, self.features] @ hyper.slope_variance + unknown
        noise = hyper.noise * factor + missing + NUGGET * signal + lift_noise(self.levels, inputs)
        return Variances(fixed + signal, noise)

    def latent(self, y: Floats, inputs: Inputs) -> Floats:
        """Return the measurements as the process models them."""
        unit = self.levels.total / self.levels.scale(inputs.labels["regime"])
        return unit * warp(self.levels.centred(y - inputs.lift), self.hyper.skew)

    def moments(self, mean: Floats, variance: Floats, inputs: Inputs) -> tuple[Floats, Floats]:
        """Turn latent means and variances into those in the target's units."""
        nodes = _QUADRATURE[0][:, None]
        weights = _QUADRATURE[1] / _QUADRATURE[1].sum()
        unit = self.levels.total / self.levels.scale(inputs.labels["regime"])
        values = self.levels.total * unwarp((mean + nodes * np.sqrt(variance)) / unit, self.hyper.skew)
        centre = weights @ values
        return self.levels.overall + inputs.lift + centre, weights @ (values - centre) ** 2


def sensor_kernels(hyper: Hyperparameters, a: Points, b: Points) -> list[Singles]:
    """Return each sensor kernel between each point of `a` and each of `b`."""
    return [
        kernel.values(_products(a, b, weights.ravel()), a.squares[:, n], b.squares[:, n])
        for n, (kernel, weights) in enumerate(zip(hyper.sensors, hyper.weights, strict=True))
    ]


def _products(a: Points, b: Points, weights: Singles) -> Singles:
    if a is b:  # NumPy multiplies a matrix by its own transpose in half the time
        scaled = a.values * np.sqrt(weights)
        return np.asarray(scaled @ scaled.T)
    return np.asarray((a.values * weights) @ b.values.T)


def fixed_covariance(levels: Levels, pairs: Pairs) -> Floats:
    """Return the covariance of the regimes' levels, and of the line that excursions follow.

    A level is a sum of parts, so a new tool starts from what its context does elsewhere. Levels may lie
    thousands of standard deviations apart, hence the double precision.
    """
    a, b = (levels.scale(side.labels["regime"]) for side in (pairs.a, pairs.b))
    first, place, shared = pairs.shared_levels
    total: Floats = (shared / 2 * np.outer(_level_size(levels, a[first]), _level_size(levels, b)))[place]
    if pairs.a.lift.any() and pairs.b.lift.any():
        total += (pairs.a.lift_error / a[:, None]) @ (pairs.b.lift_error / b[:, None]).T
    return total


def lift_noise(levels: Levels, inputs: Inputs) -> Floats:
    """Return an excursion's own error, beside what it shares. So measuring it moves no neighbour."""
    return np.asarray((inputs.lift_error**2).sum(axis=1) / (2 * levels.scale(inputs.labels["regime"])) ** 2)


def inverse_factor(covariance: Floats) -> Floats:
    """Invert the lower Cholesky factor. Where rounding defeats it, jitter is added and logged."""
    for jitter in (0, 1e-6, 1e-4, 1e-2):
        if jitter:
            log.warning("A covariance matrix is not positive definite; adding a jitter of %g", jitter)
            covariance = covariance + np.diag(jitter * np.abs(covariance.diagonal()))
        with suppress(np.linalg.LinAlgError):
            factor = np.asarray(np.linalg.cholesky(covariance), float)
            if np.isfinite(factor.diagonal()).all():
                return _inverted(factor)
    raise np.linalg.LinAlgError(f"The covariance of {len(covariance)} measurements cannot be factorised")


def _inverted(lower: Floats) -> Floats:
    """Invert a triangle in place, by halves. SciPy's routine holds up the other threads while it works."""
    if len(lower) <= _SMALL_TRIANGLE:
        lower[:] = lapack.dtrtri(lower, lower=True)[0]
        return lower
    half = len(lower) // 2
    first, second = _inverted(lower[:half, :half]), _inverted(lower[half:, half:])
    lower[half:, :half] = -second @ lower[half:, :half] @ first
    return lower


def _level_size(levels: Levels, scale: Floats) -> Floats:
    return np.minimum(levels.between / scale, 1e4).round(6)
