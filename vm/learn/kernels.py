"""The ways in which two wafers can be alike. The measurements decide how much each one counts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from vm.learn.arrays import Floats, Ints, Mask
from vm.learn.levels import Levels
from vm.learn.signals import Signals

_DRIFT_SCALES = (4.0, 50.0, 500.0)  # typical gaps between runs
_SPARSE_DRIFT_SCALES = (0.5, 6.0, 60.0)  # the baseline knows only the gaps between measured runs
_WEIGHT = 0.04  # the share of the target's variance that a kernel is expected to explain
_LONE_LAYER_WEIGHT = 0.15
_MAINTENANCE_STEP = 1.0  # the variance of a step at maintenance, as a multiple of the noise
EXPECTED_NOISE = 0.15

Kernels = Iterator[tuple[float, Floats | Mask]]  # each after the weight that it is expected to have


@dataclass(frozen=True)
class Pairing:
    """Pairs each wafer of one set with each of another, or, if `is_diagonal`, with itself alone.

    Exponentials are four times as fast in single precision, which will do for a matrix that is not inverted.
    """

    is_diagonal: bool = False
    precision: type[np.floating] = np.float64

    def same(self, a: Ints, b: Ints) -> Mask:
        return np.asarray(self._spread(a) == b)

    def gap(self, a: Floats, b: Floats) -> Floats:
        return np.asarray(np.abs(self._spread(a) - b), self.precision)

    def linear_and_near(self, a: Floats, b: Floats) -> tuple[Floats, Floats]:
        """The inner product of points, and the exponential kernel of their distance."""
        squares = np.einsum("ij,ij->i", a, a)
        if self.is_diagonal:
            return squares, np.ones(len(a))
        inner = a @ b.T
        near = (squares / 2)[:, None] - inner
        near += np.einsum("ij,ij->i", b, b) / 2
        near = near.astype(self.precision, copy=False)
        np.sqrt(np.abs(near, out=near), out=near)  # rounding may leave a distance of 0 just below it
        return inner, np.exp(np.negative(near, out=near), out=near)

    def _spread(self, a: np.ndarray) -> np.ndarray:
        return a if self.is_diagonal else a[:, None]


def of_level(levels: Levels, a: Signals, b: Signals, pair: Pairing) -> Floats:
    """A regime's level is a sum of parts, so a new tool starts from what its context does elsewhere."""
    _, first, place = np.unique(a.regime, return_index=True, return_inverse=True)
    own, other = (np.minimum(levels.between / levels.scale(s.regime), 1e4).round(6) for s in (a, b))
    if pair.is_diagonal:
        return np.asarray(2 * own**2)
    labels = ((a.tool, b.tool), (a.context, b.context), (a.regime, b.regime))
    shared = 1.0 + sum(pair.same(ours[first], theirs) for ours, theirs in labels)
    return np.asarray(shared / 2 * np.outer(own[first], other))[place]


def of_circumstances(a: Signals, b: Signals, pair: Pairing) -> Kernels:
    """The lot, drift, wear and idle time. Nothing in them is learned from measurements."""
    same_tool, same_regime = pair.same(a.tool, b.tool), pair.same(a.regime, b.regime)
    yield _WEIGHT / 2, pair.same(a.lot, b.lot)

    gap = pair.gap(a.time, b.time)
    for scale in _DRIFT_SCALES if a.has_graph else _SPARSE_DRIFT_SCALES:
        drift = np.exp(np.maximum(gap / -scale, -50))  # smaller results are slow to work with
        yield _WEIGHT, drift * same_tool
        yield _WEIGHT, drift * same_regime

    for counter in range(a.wear.shape[1]):
        yield _WEIGHT, np.exp(-3 * pair.gap(a.wear[:, counter], b.wear[:, counter])) * same_tool
        yield _WEIGHT / 2, pair.same(a.cycle[:, counter], b.cycle[:, counter])

    if a.rhythm.shape[1]:
        for kernel in pair.linear_and_near(a.rhythm, b.rhythm):
            yield _WEIGHT, kernel


def of_maintenance(a: Signals, b: Signals, pair: Pairing) -> Floats:
    """It shares the noise's weight, so that a step is allowed for before any has been seen."""
    return np.asarray(_MAINTENANCE_STEP * pair.same(a.era, b.era))


def of_noise(measured: Signals) -> Floats:
    return np.eye(len(measured)) + of_maintenance(measured, measured, Pairing())


def of_sensors(a: Signals, b: Signals, pair: Pairing) -> Kernels:
    """Both sets must have been through the same `Scaling`."""
    weight = _WEIGHT if a.has_graph else _LONE_LAYER_WEIGHT
    for layer in range(a.layers.shape[1]):
        linear, near = pair.linear_and_near(a.layers[:, layer], b.layers[:, layer])
        yield weight, linear
        yield weight, near
        # The sharpest view of the tool's state may act differently in each regime.
        if layer == (1 if a.has_graph else 0):
            yield weight, linear * pair.same(a.regime, b.regime)
            yield weight, near * pair.same(a.tool, b.tool)


@dataclass(frozen=True)
class Scaling:
    """Weighs the features by their relevance, so that every kernel on them has a variance near 1."""

    features: Ints  # those that have any
    centres: Floats  # (layers, features)
    scales: Floats

    @classmethod
    def learn(cls, signals: Signals, relevance: Floats) -> Self:
        features = np.flatnonzero(relevance)
        layers, relevance = signals.layers.take(features, axis=2), relevance[features]
        size = np.sqrt(layers.var(axis=0) @ relevance**2)[:, None]
        return cls(features, layers.mean(axis=0), relevance / np.maximum(size, 1e-6))

    def __call__(self, signals: Signals) -> Signals:
        layers = signals.layers.take(self.features, axis=2)
        layers -= self.centres
        layers *= self.scales
        return replace(signals, layers=layers)
