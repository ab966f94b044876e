"""The wear of a tool's parts: a curve over each counter, and an offset for each life of a part."""

from dataclasses import dataclass

import numpy as np

from vm.learn.arrays import Ints
from vm.learn.context.family import Context, ContextFamily, Scope
from vm.learn.gp.kernels import Kernel, Matern, Same
from vm.learn.inputs import Inputs, ScaledWafers
from vm.learn.wafers import combine


@dataclass(frozen=True)
class Wear(ContextFamily):
    length: float = 1 / 3  # of a counter's usual range
    variance: float = 0.012

    def describe(self, scaled: ScaledWafers, rows: Ints, scope: Scope, context: Context) -> None:
        wear = scaled.wear.astype(np.float32)
        if scope.has_order:
            wear = scaled.wafers.tool_chain.filled(wear)
        for number, reset_at in enumerate(np.nan_to_num(scaled.reset_at[rows]).T):
            life = combine(reset_at.copy().view(np.intp), context.labels["tool"])
            context.coordinates[f"wear {number}"] = np.nan_to_num(wear[rows, number, None]).astype(float)
            context.labels[f"life {number}"] = life
            if scope.counters.is_long_lived[number]:  # replacing such a part counts as maintenance
                context.labels["era"] = combine(context.labels["era"], life)

    def kernels(self, inputs: Inputs, scope: Scope) -> dict[Kernel, float]:
        numbers = range(len(scope.counters.columns))
        curves = [Matern(f"wear {number}", self.length) * Same("tool") for number in numbers]
        return dict.fromkeys([*curves, *(Same(f"life {number}") for number in numbers)], self.variance)
