"""The wafers that are known, ready to give the inputs of any of them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from vm.learn.arrays import Floats, Ints, Singles
from vm.learn.cotraining.teaching import WINDOW, Teacher
from vm.learn.excursions import Excursions
from vm.learn.features.mapping import FeatureMap
from vm.learn.inputs import Inputs, ScaledWafers
from vm.learn.wafers import Wafers


@dataclass(frozen=True)
class Graph:
    mapping: FeatureMap
    teacher: Teacher | None
    excursions: Excursions | None
    first: ScaledWafers  # the wafers that it was made of
    later: ScaledWafers  # those that have joined. They are kept apart, so that joining copies few readings.
    # Of all the wafers:
    wafers: Wafers
    reset_at: Floats  # (wafers, counters)
    steps: Singles  # (wafers, watched features): the recalibrations that the teacher has found

    @classmethod
    def of(
        cls, mapping: FeatureMap, teacher: Teacher | None, excursions: Excursions | None, scaled: ScaledWafers
    ) -> Self:
        steps = teacher.steps(scaled) if teacher else scaled.z[:, :0]
        reset_at = mapping.last_resets(scaled)
        return cls(mapping, teacher, excursions, scaled, scaled[:0], scaled.wafers, reset_at, steps)

    def joined(self, wafers: Wafers) -> Self:
        """Return the graph with more wafers. Only their neighbourhood is searched for resets and steps."""
        new = self.mapping.scale(wafers)
        steps = np.concatenate([self.steps, np.zeros((len(new), self.steps.shape[1]), np.float32)])
        reset_at = np.concatenate([self.reset_at, new.reset_at])
        graph = replace(
            self, later=self.later + new, wafers=self.wafers + new.wafers, reset_at=reset_at, steps=steps
        )
        if self.mapping.has_order and (reset_at.size or self.teacher):
            near = self.mapping.neighbourhood(graph.wafers, np.arange(len(self.wafers), len(graph.wafers)))
            nearby = graph.scaled(near)
            reset_at[near] = self.mapping.last_resets(nearby)
            if self.teacher:
                chain = nearby.wafers.tool_chain
                is_new = near[:, None] >= len(self.wafers)
                is_affected, is_needed = (chain.nearby_means(is_new, n * WINDOW)[:, 0] > 0 for n in (2, 4))
                steps[near[is_affected]] = self.teacher.steps(nearby[is_needed])[is_affected[is_needed]]
        return graph

    def until(self, count: int) -> Self:
        """Return the graph of the first `count` wafers, as if the others had never come."""
        if count == len(self.wafers):
            return self
        return self.of(self.mapping, self.teacher, self.excursions, (self.first + self.later)[:count])

    def scaled(self, rows: Ints) -> ScaledWafers:
        """Return the wafers at the ascending `rows`, as the sensors read."""
        count = len(self.first)
        scaled = self.first[rows[rows < count]]
        if len(later := rows[rows >= count]):
            scaled += self.later[later - count]
        return replace(scaled, reset_at=self.reset_at[rows])

    def taught(self, scaled: ScaledWafers, rows: Ints) -> ScaledWafers:
        """Return the `scaled` wafers at `rows`, with what the other sensors teach a changed one."""
        if not self.teacher:
            return scaled
        offsets = self.teacher.offsets(self.wafers, (self.first.z, self.later.z), self.steps, rows)
        return self.mapping.with_z(scaled, self.teacher.taught(scaled, offsets))

    def inputs(self, rows: Ints) -> Inputs:
        """Return the inputs of `rows`. The work grows with their span, not with the number of wafers.

        An excursion is estimated as if it had its neighbours' readings, and then lifted. It moves no other.
        """
        near = self.mapping.neighbourhood(self.wafers, rows)
        places = np.searchsorted(near, rows)
        scaled = self.scaled(near)
        read = scaled.z[places]
        scaled = self.taught(scaled, near)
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
