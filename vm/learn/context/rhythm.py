"""A tool's rhythm: how long it idled, how busy it was, and a wafer's place in its lot."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from vm.learn.arrays import Floats, Ints
from vm.learn.context.family import Context, ContextFamily, Scope
from vm.learn.gp.kernels import Kernel, Matern, Same
from vm.learn.inputs import Inputs, ScaledWafers
from vm.learn.wafers import Wafers


@dataclass(frozen=True)
class Rhythm(ContextFamily):
    rough_length: float = 1.4
    smooth_length: float = 2.5
    variance: float = 0.04
    means: tuple[float, ...] = ()
    scales: tuple[float, ...] = ()

    def fit(self, scaled: ScaledWafers, scope: Scope) -> Self:
        rhythm = _rhythm(scaled.wafers)
        scales = np.maximum(rhythm.std(axis=0) * rhythm.shape[1] ** 0.5, 1)
        return replace(self, means=tuple(rhythm.mean(axis=0).tolist()), scales=tuple(scales.tolist()))

    def describe(self, scaled: ScaledWafers, rows: Ints, scope: Scope, context: Context) -> None:
        if scope.has_order:
            rhythm = _rhythm(scaled.wafers)[rows]
            # On a steady line the load varies only by rounding errors, on which the trees would split.
            context.coordinates["rhythm"] = ((rhythm - self.means) / self.scales).round(3)
            context.labels["first of lot"] = (rhythm[:, -1] == 0).astype(np.intp)

    def kernels(self, inputs: Inputs, scope: Scope) -> dict[Kernel, float]:
        kernels = [
            Same("first of lot"),
            Matern("rhythm", self.rough_length),
            Matern("rhythm", self.smooth_length, is_smooth=True),
        ]
        return dict.fromkeys(kernels, self.variance) if scope.has_order else {}


def _rhythm(wafers: Wafers) -> Floats:
    return np.hstack([chain.rhythm(wafers.lot) for chain in (wafers.regime_chain, wafers.tool_chain)])
