"""Kernels of variance 1 on a wafer's context: when it ran, on what, and how worn the parts were."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist

from vm.learn.arrays import Floats, Ints, Singles
from vm.learn.inputs import Inputs
from vm.learn.saved import Saved


class Pairs:
    """Each wafer of `a` with each of `b`. It keeps what several kernels share."""

    def __init__(self, a: Inputs, b: Inputs) -> None:
        self.a = a
        self.b = b
        self._values: dict[Kernel | str, Singles] = {}

    def __getitem__(self, kernel: "Kernel") -> Singles:
        if kernel not in self._values:
            self._values[kernel] = kernel.evaluate(self)
        return self._values[kernel]

    def distance(self, coordinate: str) -> Singles:
        if coordinate not in self._values:
            a = self.a.coordinates[coordinate]
            b = self.b.coordinates[coordinate]
            self._values[coordinate] = (np.abs(a - b.T) if a.shape[1] == 1 else cdist(a, b)).astype(
                np.float32
            )
        return self._values[coordinate]

    def stack(self, kernels: Sequence["Kernel"]) -> Singles:
        """Return a flat row for each kernel."""
        return np.array([self[kernel].ravel() for kernel in kernels])

    @cached_property
    def shared_levels(self) -> tuple[Ints, Ints, Ints]:
        """The first row of each regime in `a`, each row's regime, and how many levels each shares with `b`.

        The levels are the overall one, the tool's, the context's and the regime's.
        """
        a, b = self.a.labels, self.b.labels
        _, first, place = np.unique(a["regime"], return_index=True, return_inverse=True)
        shared = sum(a[key][first, None] == b[key] for key in ("tool", "context", "regime"))
        return first, place, np.asarray(1 + shared)


@dataclass(frozen=True)
class Kernel(Saved):
    """Kernels multiply with `*`. A process adds them up, with the variances that it has learned."""

    def evaluate(self, pairs: Pairs) -> Singles:
        raise NotImplementedError

    def diagonal(self, inputs: Inputs) -> Floats:
        """Return the kernel between each wafer and itself."""
        return np.ones(len(inputs))

    def unknown(self, inputs: Inputs) -> Floats:
        """Return the variance that each wafer's missing or uncertain coordinates add to its noise."""
        return np.zeros(len(inputs))

    def __mul__(self, other: "Kernel") -> "Kernel":
        return Product(self, other)


def diagonals(kernels: Sequence[Kernel], inputs: Inputs) -> Floats:
    """Return each kernel's `diagonal`, and then each one's `unknown`: (2, kernels, wafers)."""
    return np.array([(kernel.diagonal(inputs), kernel.unknown(inputs)) for kernel in kernels]).swapaxes(0, 1)


@dataclass(frozen=True)
class Product(Kernel):
    left: Kernel
    right: Kernel

    def evaluate(self, pairs: Pairs) -> Singles:
        return pairs[self.left] * pairs[self.right]


@dataclass(frozen=True)
class Same(Kernel):
    """A random effect for each value of a label."""

    label: str

    def evaluate(self, pairs: Pairs) -> Singles:
        return np.asarray(pairs.a.labels[self.label][:, None] == pairs.b.labels[self.label], np.float32)


@dataclass(frozen=True)
class Dot(Kernel):
    """A straight line through a block's modes, each with its weight. It never levels off."""

    coordinate: str
    weights: tuple[float, ...]

    def points(self, values: Floats) -> Floats:
        return np.asarray(np.where(np.isnan(values), 0, values) * np.sqrt(self.weights))

    def evaluate(self, pairs: Pairs) -> Singles:
        a, b = (self.points(side.modes[self.coordinate]) for side in (pairs.a, pairs.b))
        return np.asarray(a @ b.T, np.float32)

    def diagonal(self, inputs: Inputs) -> Floats:
        return np.asarray((self.points(inputs.modes[self.coordinate]) ** 2).sum(axis=1))

    def unknown(self, inputs: Inputs) -> Floats:
        variances = inputs.mode_errors.get(self.coordinate, 0.0) ** 2
        return np.asarray(
            np.where(np.isnan(inputs.modes[self.coordinate]), 1, variances) @ np.array(self.weights)
        )


@dataclass(frozen=True)
class Matern(Kernel):
    """The Matérn kernel of order 3/2 if `is_smooth`, and else of order 1/2: the exponential kernel."""

    coordinate: str
    length: float
    is_smooth: bool = False

    def evaluate(self, pairs: Pairs) -> Singles:
        exponent = pairs.distance(self.coordinate) * (-(3**0.5 if self.is_smooth else 1) / self.length)
        np.maximum(exponent, -25, out=exponent)  # subnormal numbers are slow to work with
        return np.asarray(np.exp(exponent) * (1 - exponent) if self.is_smooth else np.exp(exponent))
