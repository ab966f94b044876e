"""The ways in which two wafers can be alike. The measurements decide how much each one counts."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from vm.learn.arrays import Floats, Ints, Mask
from vm.learn.signals import Signals

_DRIFT_SCALES = (4.0, 50.0, 500.0)  # typical gaps between runs
_SPARSE_DRIFT_SCALES = (0.5, 6.0, 60.0)  # the baseline knows only the gaps between measured runs
_WEIGHT = 0.04  # the share of the target's variance that a kernel is expected to explain
_LONE_LAYER_WEIGHT = 0.15


@dataclass(frozen=True)
class Pairing:
    """Pairs each wafer of one set with each of another, or, if `is_diagonal`, with itself alone."""

    is_diagonal: bool = False

    def same(self, a: Ints, b: Ints) -> Mask:
        return np.asarray(self._spread(a) == b)

    def gap(self, a: Floats, b: Floats) -> Floats:
        return np.asarray(np.abs(self._spread(a) - b))

    def product(self, a: Floats, b: Floats) -> Floats:
        return np.asarray(self._spread(a) * b)

    def linear_and_near(self, a: Floats, b: Floats) -> tuple[Floats, Floats]:
        """The inner product of points, and the exponential kernel of their distance."""
        squares = np.einsum("ij,ij->i", a, a)
        if self.is_diagonal:
            return squares, np.ones(len(a))
        inner = a @ b.T
        near = (squares / 2)[:, None] + np.einsum("ij,ij->i", b, b) / 2
        near -= inner
        np.sqrt(near.clip(0, out=near), out=near)
        return inner, np.exp(np.negative(near, out=near), out=near)

    def _spread(self, a: np.ndarray) -> np.ndarray:
        return a if self.is_diagonal else a[:, None]


@dataclass(frozen=True)
class Kernels:
    """Scales the signals so that every kernel has a variance near 1."""

    centres: Floats  # (layers, features)
    scales: Floats
    rhythm_centre: Floats
    rhythm_scale: Floats

    @classmethod
    def learn(cls, signals: Signals, relevance: Floats) -> Self:
        """`relevance` is each feature's weight in products and distances."""
        size = np.sqrt(signals.layers.var(axis=0) @ relevance**2)[:, None]
        spread = signals.rhythm.std(axis=0) * np.sqrt(signals.rhythm.shape[1])
        return cls(
            signals.layers.mean(axis=0),
            relevance / np.maximum(size, 1e-6),
            signals.rhythm.mean(axis=0),
            1 / np.maximum(spread, 0.1),
        )

    def between(self, a: Signals, b: Signals, pair: Pairing) -> Iterator[tuple[float, Floats | Mask]]:
        """Each kernel, after the weight that it is expected to have."""
        same_tool, same_regime = pair.same(a.tool, b.tool), pair.same(a.regime, b.regime)
        has_graph = len(self.scales) > 1
        yield _WEIGHT / 2, pair.same(a.lot, b.lot)

        gap = pair.gap(a.time, b.time)
        for scale in _DRIFT_SCALES if has_graph else _SPARSE_DRIFT_SCALES:
            drift = np.exp(gap / -scale)
            yield _WEIGHT, drift * same_tool
            yield _WEIGHT, drift * same_regime

        for counter in range(a.wear.shape[1]):
            yield _WEIGHT, np.exp(-3 * pair.gap(a.wear[:, counter], b.wear[:, counter])) * same_tool
            yield _WEIGHT / 2, pair.same(a.cycle[:, counter], b.cycle[:, counter])

        if len(self.rhythm_scale):
            for kernel in pair.linear_and_near(
                *((s.rhythm - self.rhythm_centre) * self.rhythm_scale for s in (a, b))
            ):
                yield _WEIGHT, kernel

        for layer, (centre, scale) in enumerate(zip(self.centres, self.scales, strict=True)):
            linear, near = pair.linear_and_near(*((s.layers[:, layer] - centre) * scale for s in (a, b)))
            weight = _WEIGHT if has_graph else _LONE_LAYER_WEIGHT
            yield weight, linear
            yield weight, near
            # The sharpest view of the tool's state may act differently in each regime.
            if layer == (1 if has_graph else 0):
                yield weight, linear * same_regime
                yield weight, near * same_tool
