"""A Gaussian process that smooths the measurements over the graph, jointly with the sensors' effect."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize

from vm.learn.arrays import Floats, Ints
from vm.learn.kernels import Kernels, Pairing
from vm.learn.levels import Levels
from vm.learn.signals import Signals

_EXPECTED_NOISE = 0.15
_PRIOR_WIDTH = 2.2  # standard deviation of the logarithm of a weight
_MAINTENANCE_STEP = 1.0  # the variance of a step at maintenance, as a multiple of the noise
_BATCH = 500  # measurements whose likelihood is taken jointly, so that its cost grows linearly
_CHUNK = 200  # wafers estimated at a time, so that their kernels stay in the cache


@dataclass(frozen=True)
class GaussianProcess:
    """The learned weights. It holds no measurement, so new ones are taken in without learning again."""

    levels: Levels
    kernels: Kernels
    weights: Floats  # of each kernel, and last of the noise

    @classmethod
    def learn(cls, measured: Signals, y: Floats, levels: Levels, kernels: Kernels) -> Self:
        """Find the weights of highest marginal likelihood, under a weak log-normal prior."""
        batches = []
        for rows in np.array_split(np.argsort(measured.time, kind="stable"), -(-len(y) // _BATCH)):
            own = measured[rows]
            expected, matrices = zip(*kernels.between(own, own, Pairing()), strict=True)
            noise = np.eye(len(own)) + _MAINTENANCE_STEP * Pairing().same(own.era, own.era)
            stack = np.array([*matrices, noise]).reshape(len(matrices) + 1, -1)
            batches.append((stack, _level_kernel(levels, own, own, Pairing()), _scaled(levels, own, y[rows])))
        prior = np.log(np.array([*expected, _EXPECTED_NOISE]))

        def cost(logs: Floats) -> tuple[float, Floats]:
            weights = np.exp(logs)
            total, slope = np.sum((logs - prior) ** 2) / _PRIOR_WIDTH**2, 2 * (logs - prior) / _PRIOR_WIDTH**2
            for stack, fixed, values in batches:
                precision, log_determinant = _invert(fixed + (weights @ stack).reshape(fixed.shape))
                pull = precision @ values
                total += values @ pull + log_determinant
                slope += weights * (stack @ (precision - np.outer(pull, pull)).ravel())
            return total / 2, slope / 2

        found = minimize(
            cost,
            prior,
            jac=True,
            method="L-BFGS-B",
            bounds=[(-10, 5)] * len(prior),
            options={"gtol": 0.1, "maxiter": 40},
        )
        return cls(levels, kernels, np.exp(found.x))

    def estimate(self, measured: Signals, y: Floats, asked: Signals, twins: Ints) -> tuple[Floats, Floats]:
        """The mean and standard deviation of what each asked wafer would measure.

        `twins` gives an asked wafer's place among the measured, or -1. Its own measurement is left out.
        """
        values, noise = _scaled(self.levels, measured, y), self.weights[-1]
        precision = self._precision(measured)
        pull, sharpness = precision @ values, np.diag(precision)
        mean, variance = (values - pull / sharpness)[twins], 1 / sharpness[twins]
        unmeasured = np.flatnonzero(twins < 0)
        for start in range(0, len(unmeasured), _CHUNK):
            rows = unmeasured[start : start + _CHUNK]
            chunk = asked[rows]
            shared = self.covariance(chunk, measured, Pairing())
            mean[rows] = shared @ pull
            doubt = self.covariance(chunk, chunk, Pairing(True)) - np.einsum(
                "ij,ij->i", shared @ precision, shared
            )
            variance[rows] = noise + np.maximum(doubt, 0)
        scale = self.levels.scale(asked.regime)
        return self.levels.overall + scale * mean, scale * np.sqrt(variance)

    def doubt(self, measured: Signals, asked: Signals) -> Floats:
        """The covariance of what a few unmeasured wafers would measure."""
        shared, scale = self.covariance(asked, measured, Pairing()), self.levels.scale(asked.regime)
        prior = self.covariance(asked, asked, Pairing()) + self.weights[-1] * np.eye(len(asked))
        return np.asarray((prior - shared @ self._precision(measured) @ shared.T) * np.outer(scale, scale))

    def _precision(self, measured: Signals) -> Floats:
        noise = self.weights[-1] * np.eye(len(measured))
        return _invert(self.covariance(measured, measured, Pairing()) + noise)[0]

    def covariance(self, a: Signals, b: Signals, pair: Pairing) -> Floats:
        total = _level_kernel(self.levels, a, b, pair)
        total += self.weights[-1] * _MAINTENANCE_STEP * pair.same(a.era, b.era)
        for weight, (_, kernel) in zip(self.weights[:-1], self.kernels.between(a, b, pair), strict=True):
            total += weight * kernel
        return np.asarray(total)


def _scaled(levels: Levels, signals: Signals, y: Floats) -> Floats:
    return ((y - levels.overall) / levels.scale(signals.regime)).round(6)


def _level_kernel(levels: Levels, a: Signals, b: Signals, pair: Pairing) -> Floats:
    """A regime's level is a sum of parts, so a new tool starts from what its context does elsewhere."""
    shared = 1.0 + pair.same(a.tool, b.tool) + pair.same(a.context, b.context) + pair.same(a.regime, b.regime)
    amplitudes = (np.minimum(levels.between / levels.scale(s.regime), 1e4).round(6) for s in (a, b))
    return np.asarray(shared / 2 * pair.product(*amplitudes))


def _invert(covariance: Floats) -> tuple[Floats, float]:
    """The inverse and the log-determinant."""
    factor, _ = lapack.dpotrf(covariance, lower=True)
    half, _ = lapack.dpotri(factor, lower=True)
    return half + np.tril(half, -1).T, 2 * float(np.log(np.diag(factor)).sum())
