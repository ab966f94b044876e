"""The wafers that are known, ready to give the inputs of any of them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from vm.learn.arrays import Ints
from vm.learn.excursions import Excursions
from vm.learn.features.inputs import FeatureMap, Inputs, Readings
from vm.learn.wafers import Wafers


@dataclass(frozen=True)
class Graph:
    mapping: FeatureMap
    excursions: Excursions | None
    readings: Readings

    @classmethod
    def of(cls, mapping: FeatureMap, excursions: Excursions | None, wafers: Wafers) -> Self:
        return cls(mapping, excursions, mapping.with_resets(mapping.read(wafers)))

    def joined(self, wafers: Wafers) -> Self:
        """With more wafers. Only they are scaled, and only their neighbourhood is searched for resets."""
        readings = self.readings + self.mapping.read(wafers)
        if readings.wear.size and self.mapping.has_order:
            near = self.mapping.neighbourhood(readings.wafers, np.arange(len(self.readings), len(readings)))
            readings.reset_at[near] = self.mapping.with_resets(readings[near]).reset_at
        return replace(self, readings=readings)

    def inputs(self, rows: Ints) -> Inputs:
        """The work grows with the span of `rows`, not with the number of wafers.

        An excursion is estimated as if it had its neighbours' readings, and then lifted. It moves no other.
        """
        near = self.mapping.neighbourhood(self.readings.wafers, rows)
        readings, rows = self.readings[near], np.searchsorted(near, rows)
        if self.excursions is None:
            return self.mapping.inputs(readings, rows)
        lifts, errors = self.excursions.lifts(self.mapping, readings)
        readings.scores[errors > 0] = np.nan
        lifts, lengths = lifts[rows], np.linalg.norm(lifts[rows], axis=1)
        shared = lifts * (errors[rows] / np.where(lengths > 0, lengths, 1))[:, None]
        return replace(self.mapping.inputs(readings, rows), lift=lifts.sum(axis=1), lift_error=shared)
