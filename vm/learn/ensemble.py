"""Gaussian processes that each learn without one fold of the measurements, and are then given them all.

Their mean averages over the hyperparameters, and every measured wafer has a member that is blind to it.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from vm.learn.arrays import Floats, Ints, Mask
from vm.learn.excursions import Excursions
from vm.learn.features.inputs import FeatureMap, Inputs, Readings
from vm.learn.gp.kernels import Kernel, context_kernels
from vm.learn.gp.levels import Levels
from vm.learn.gp.likelihood import fit_process
from vm.learn.gp.posterior import ProcessPosteriors
from vm.learn.gp.process import Process
from vm.learn.settings import Settings
from vm.learn.wafers import Columns, Wafers


@dataclass(frozen=True)
class Ensemble:
    """On the graph, or without it as the labeled-only baseline."""

    mapping: FeatureMap
    excursions: Excursions | None
    kernels: list[Kernel]
    members: list[Process]
    names: Ints  # of the measured wafers at the fit
    folds: Ints  # for each of them, the member that did not learn from it
    noise_factors: Floats

    @classmethod
    def fit(
        cls, wafers: Wafers, y: Floats, columns: Columns, folds: Ints, settings: Settings, *, has_graph: bool
    ) -> Self:
        measured = np.flatnonzero(~np.isnan(y))
        training = [np.flatnonzero(folds != fold) for fold in range(folds.max() + 1)]
        targets = [np.full(len(y), np.nan) for _ in training]
        for target, rows in zip(targets, (measured[places] for places in training), strict=True):
            target[rows] = Levels.fit(y[rows], wafers.regime[rows]).standardise(y[rows], wafers.regime[rows])
        mapping, relevance = FeatureMap.fit(wafers, columns, targets, settings, has_graph=has_graph)
        readings = mapping.with_resets(mapping.read(wafers))
        excursions = Excursions.fit(mapping, readings, y, columns)
        inputs = _inputs(mapping, excursions, readings, measured)
        kernels = context_kernels(inputs, settings, has_time=mapping.gap > 0)

        levels = Levels.fit(y[measured] - inputs.lift, wafers.regime[measured])
        members, factors = [], np.full((len(training), len(measured)), np.nan)
        for number, places in enumerate(training):
            member, factors[number, places] = fit_process(
                inputs[places],
                y[measured[places]],
                levels,
                relevance[number],
                mapping.layer_kinds,
                kernels,
                settings,
            )
            members.append(member)
        names = wafers.name[measured]
        return cls(mapping, excursions, list(kernels), members, names, folds, np.nanmean(factors, axis=0))

    def places(self, names: Ints) -> Ints:
        """Where each wafer was among the measured at the fit, or -1."""
        return np.asarray(pd.Index(self.names).get_indexer(names))


class EnsemblePosterior:
    """An ensemble given wafers and measurements, to both of which more can be added."""

    def __init__(self, ensemble: Ensemble, wafers: Wafers, y: Floats) -> None:
        self._ensemble, mapping = ensemble, ensemble.mapping
        self.readings = mapping.with_resets(mapping.read(wafers))
        measured = np.flatnonzero(~np.isnan(y))
        places = ensemble.places(wafers.name[measured])
        factors = np.where(places < 0, 1, ensemble.noise_factors[places])
        inputs = self.inputs(measured)
        self.processes = ProcessPosteriors(ensemble.members, ensemble.kernels, inputs, y[measured], factors)

    def add_wafers(self, wafers: Wafers) -> None:
        mapping, count = self._ensemble.mapping, len(self.readings)
        self.readings += mapping.read(wafers)
        if self.readings.wear.size:
            near = mapping.neighbourhood(self.readings.wafers, np.arange(count, len(self.readings)))
            self.readings.reset_at[near] = mapping.with_resets(self.readings[near]).reset_at

    def inputs(self, rows: Ints) -> Inputs:
        """The work grows with the span of `rows`, not with the number of wafers."""
        mapping = self._ensemble.mapping
        near = mapping.neighbourhood(self.readings.wafers, rows)
        return _inputs(mapping, self._ensemble.excursions, self.readings[near], np.searchsorted(near, rows))

    def votes(self, rows: Ints) -> Mask:
        """For each member and wafer, whether the member did not learn from that wafer's measurement."""
        places = self._ensemble.places(self.readings.wafers.name[rows])
        numbers = np.arange(len(self._ensemble.members))[:, None]
        return np.asarray((places < 0) | (self._ensemble.folds[places] == numbers))


def _inputs(mapping: FeatureMap, excursions: Excursions | None, readings: Readings, rows: Ints) -> Inputs:
    """An excursion is estimated as if it had its neighbours' readings, and then lifted. It moves no other."""
    if excursions is None:
        return mapping.inputs(readings, rows)
    lifts, errors = excursions.lifts(mapping, readings)
    if errors.any():
        readings = replace(readings, scores=np.where(errors[:, None, None] > 0, np.nan, readings.scores))
    lifts, lengths = lifts[rows], np.linalg.norm(lifts[rows], axis=1)
    shared = lifts * (errors[rows] / np.where(lengths > 0, lengths, 1))[:, None]
    return replace(mapping.inputs(readings, rows), lift=lifts.sum(axis=1), lift_error=shared)
