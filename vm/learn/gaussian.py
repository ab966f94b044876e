"""A Gaussian process that smooths the measurements over the graph, jointly with the sensors' effect."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from vm.learn import kernels
from vm.learn.arrays import Floats, Ints
from vm.learn.kernels import Pairing, Scaling
from vm.learn.levels import Levels
from vm.learn.likelihood import Batch, in_batches, invert, likeliest_weights
from vm.learn.signals import Signals
from vm.learn.threads import in_threads

_CHUNK_PAIRS = 100_000  # so that a chunk's kernels stay in the cache
_FEWEST_IN_CHUNK = 100


@dataclass(frozen=True)
class GaussianProcess:
    """The learned weights. It holds no measurement, so new ones are taken in without learning again."""

    levels: Levels
    scaling: Scaling
    of_circumstances: Floats
    of_sensors: Floats
    noise: float

    @classmethod
    def learn(cls, measured: Signals, y: Floats, levels: Levels, scaling: Scaling) -> Self:
        batches, pair = [], Pairing()
        for rows in in_batches(measured.time):
            own = scaling(measured[rows])
            shared = list(kernels.of_circumstances(own, own, pair))
            expected, matrices = zip(*shared, *kernels.of_sensors(own, own, pair), strict=True)
            fixed, values = kernels.of_level(levels, own, own, pair), levels.scaled(y[rows], own.regime)
            batches.append(Batch([*matrices, kernels.of_noise(own)], fixed, values))
        weights = likeliest_weights(batches, [*expected, kernels.EXPECTED_NOISE])
        return cls(levels, scaling, weights[: len(shared)], weights[len(shared) : -1], float(weights[-1]))


class Posterior:
    """Processes over the same signals, given the same measurements. They share most of the work.

    Results have a row for each process.
    """

    def __init__(self, processes: Sequence[GaussianProcess], measured: Signals, y: Floats) -> None:
        self._processes, self._measured = processes, self._scaled(processes, measured)
        self._values = np.array([own.levels.scaled(y, measured.regime) for own in processes])
        self._chunk = max(_CHUNK_PAIRS // len(y), _FEWEST_IN_CHUNK)
        covariances = np.zeros((len(processes), len(y), len(y)))

        def fill(start: int) -> None:  # only the lower triangle is read
            end = start + self._chunk
            rows, columns = ([own[first:end] for own in self._measured] for first in (start, 0))
            covariances[:, start:end, :end] = self._covariances(rows, columns, Pairing())

        in_threads(fill, range(0, len(y), self._chunk))
        for process, covariance in zip(processes, covariances, strict=True):
            covariance[np.diag_indices(len(y))] += process.noise
        self._precisions = [invert(covariance)[0] for covariance in covariances]
        self._pulls = np.array([own @ y for own, y in zip(self._precisions, self._values, strict=True)])

    def estimate(self, asked: Signals, twins: Ints, *, has_spread: bool = True) -> tuple[Floats, Floats]:
        """The mean and standard deviation of what each asked wafer would measure.

        `twins` gives an asked wafer's place among the measured, or -1. Its own measurement is left out.
        Without `has_spread`, an unmeasured wafer's standard deviation is NaN.
        """
        sharpness = np.array([np.diag(precision) for precision in self._precisions])
        mean, variance = (self._values - self._pulls / sharpness)[:, twins], 1 / sharpness[:, twins]
        unmeasured = np.flatnonzero(twins < 0)
        variance[:, unmeasured] = np.nan

        def fill(start: int) -> None:
            rows = unmeasured[start : start + self._chunk]
            chunk = self._scaled(self._processes, asked[rows])
            shared = self._covariances(chunk, self._measured, Pairing(precision=np.float32))
            mean[:, rows] = (shared @ self._pulls[:, :, None])[:, :, 0]
            if has_spread:
                prior = self._covariances(chunk, chunk, Pairing(is_diagonal=True))
                for number, (process, own) in enumerate(zip(self._processes, shared, strict=True)):
                    known = np.einsum("ij,ij->i", own @ self._precisions[number], own)
                    variance[number, rows] = process.noise + np.maximum(prior[number] - known, 0)

        in_threads(fill, range(0, len(unmeasured), self._chunk))
        overall = np.array([[process.levels.overall] for process in self._processes])
        return overall + self._scales(asked) * mean, self._scales(asked) * np.sqrt(variance)

    def doubt(self, asked: Signals) -> Floats:
        """The covariance of what a few unmeasured wafers would measure."""
        own, scales = self._scaled(self._processes, asked), self._scales(asked)
        shared, prior = (self._covariances(own, other, Pairing()) for other in (self._measured, own))
        prior += np.multiply.outer([process.noise for process in self._processes], np.eye(len(asked)))
        return np.asarray(
            (prior - shared @ self._precisions @ shared.mT) * scales[:, None] * scales[..., None]
        )

    def _covariances(self, a: list[Signals], b: list[Signals], pair: Pairing) -> Floats:
        weights = np.array([[*process.of_circumstances, process.noise] for process in self._processes])
        shared = [kernel for _, kernel in kernels.of_circumstances(a[0], b[0], pair)]
        totals = np.tensordot(weights, np.array([*shared, kernels.of_maintenance(a[0], b[0], pair)]), 1)
        for process, total, ours, theirs in zip(self._processes, totals, a, b, strict=True):
            total += kernels.of_level(process.levels, ours, theirs, pair)
            own = kernels.of_sensors(ours, theirs, pair)
            for weight, (_, kernel) in zip(process.of_sensors.tolist(), own, strict=True):
                total += weight * kernel
        return totals

    def _scales(self, signals: Signals) -> Floats:
        return np.array([process.levels.scale(signals.regime) for process in self._processes])

    @staticmethod
    def _scaled(processes: Sequence[GaussianProcess], signals: Signals) -> list[Signals]:
        return [process.scaling(signals) for process in processes]
