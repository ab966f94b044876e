"""The wafers that are known, ready to give the inputs of any of them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from vm.learn.arrays import Ints, Singles
from vm.learn.cotraining.teaching import WINDOW, Teacher, tool_chain
from vm.learn.excursions import Excursions
from vm.learn.features.mapping import FeatureMap
from vm.learn.inputs import Inputs, ScaledWafers
from vm.learn.wafers import Wafers


@dataclass(frozen=True)
class Graph:
    mapping: FeatureMap
    teacher: Teacher | None
    excursions: Excursions | None
    scaled: ScaledWafers  # as the sensors read
    steps: Singles  # (wafers, watched features): the recalibrations that the teacher has found

    @classmethod
    def of(
        cls, mapping: FeatureMap, teacher: Teacher | None, excursions: Excursions | None, scaled: ScaledWafers
    ) -> Self:
        steps = teacher.steps(scaled) if teacher else scaled.z[:, :0]
        return cls(mapping, teacher, excursions, mapping.with_resets(scaled), steps)

    def joined(self, wafers: Wafers) -> Self:
        """Return the graph with more wafers. Only their neighbourhood is searched for resets and steps."""
        scaled = self.scaled + self.mapping.scale(wafers)
        steps = np.pad(self.steps, [(0, len(wafers)), (0, 0)])
        if self.mapping.has_order and (scaled.wear.size or self.teacher):
            near = self.mapping.neighbourhood(scaled.wafers, np.arange(len(self.scaled), len(scaled)))
            nearby = scaled[near]
            scaled.reset_at[near] = self.mapping.with_resets(nearby).reset_at
            if self.teacher:
                chain = tool_chain(nearby)
                is_new = near[:, None] >= len(self.scaled)
                is_affected, is_needed = (chain.nearby_means(is_new, n * WINDOW)[:, 0] > 0 for n in (2, 4))
                steps[near[is_affected]] = self.teacher.steps(nearby[is_needed])[is_affected[is_needed]]
        return replace(self, scaled=scaled, steps=steps)

    def taught(self, rows: Ints) -> ScaledWafers:
        """Return the wafers at the ascending `rows`, with what the other sensors teach a changed one."""
        scaled = self.scaled[rows]
        if not self.teacher:
            return scaled
        offsets = self.teacher.offsets(self.scaled, self.steps)[rows]
        return self.mapping.with_z(scaled, self.teacher.taught(scaled, offsets))

    def inputs(self, rows: Ints) -> Inputs:
        """Return the inputs of `rows`. The work grows with their span, not with the number of wafers.

        An excursion is estimated as if it had its neighbours' readings, and then lifted. It moves no other.
        """
        near = self.mapping.neighbourhood(self.scaled.wafers, rows)
        scaled = self.taught(near)
        places = np.searchsorted(near, rows)
        read = self.scaled.z[rows]
        taught = np.where(np.isnan(read), 0, read - scaled.z[places])
        if self.excursions is None:
            return replace(self.mapping.inputs(scaled, places), taught=taught)
        lifts, errors = self.excursions.lifts(self.mapping, scaled)
        scaled.scores[errors > 0] = np.nan
        lifts = lifts[places]
        lengths = np.linalg.norm(lifts, axis=1)
        shared = lifts * (errors[places] / np.where(lengths > 0, lengths, 1))[:, None]
        return replace(
            self.mapping.inputs(scaled, places), taught=taught, lift=lifts.sum(axis=1), lift_error=shared
        )
