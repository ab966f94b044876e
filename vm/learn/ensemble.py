"""Gaussian processes that each learn without one fold of the measurements, and are then given them all.

Their mean averages over the hyperparameters, and every measured wafer has a member that is blind to it.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from vm.learn.arrays import Floats, Ints
from vm.learn.excursions import Excursions
from vm.learn.features.inputs import FeatureMap, Inputs
from vm.learn.gp.kernels import Kernel, context_kernels, is_drift
from vm.learn.gp.levels import Levels
from vm.learn.gp.likelihood import fit_process
from vm.learn.gp.posterior import ProcessPosteriors
from vm.learn.gp.process import Process
from vm.learn.graph import Graph
from vm.learn.settings import Settings
from vm.learn.threads import in_threads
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

    def graph_of(self, wafers: Wafers) -> Graph:
        return Graph.of(self.mapping, self.excursions, wafers)

    def condition(self, graph: Graph, y: Floats) -> "EnsemblePosterior":
        measured = np.flatnonzero(~np.isnan(y))
        return EnsemblePosterior(self, graph, measured, graph.inputs(measured), y[measured])


class EnsemblePosterior:
    """An ensemble given a graph of wafers, and the measurements of those at the rows `measured`."""

    def __init__(self, ensemble: Ensemble, graph: Graph, measured: Ints, inputs: Inputs, y: Floats) -> None:
        self.ensemble, self.graph = ensemble, graph
        places = pd.Index(ensemble.names).get_indexer(graph.readings.wafers.name[measured])
        self._folds = np.where(places < 0, -1, ensemble.folds[places])
        factors = np.where(places < 0, 1, ensemble.noise_factors[places])
        self.processes = ProcessPosteriors(ensemble.members, ensemble.kernels, inputs, y, factors)

    def add_measurement(self, row: int, value: float) -> None:
        self.processes.add(self.graph.inputs(np.array([row])), value)
        self._folds = np.append(self._folds, -1)

    def shares(self) -> Floats:
        """For each member and measured wafer, its say: none if it learned from that measurement."""
        is_blind = (self._folds < 0) | (self._folds == np.arange(len(self.ensemble.members))[:, None])
        return np.asarray(is_blind / is_blind.sum(axis=0))


def fit_ensemble(
    wafers: Wafers, y: Floats, columns: Columns, folds: Ints, settings: Settings, *, has_graph: bool
) -> EnsemblePosterior:
    """Without `has_graph`, nothing is learned from an unmeasured wafer."""
    measured = np.flatnonzero(~np.isnan(y))
    seen = np.arange(len(y)) if has_graph else measured
    training = [np.flatnonzero(folds != fold) for fold in range(folds.max() + 1)]
    targets = np.full((len(training), len(y)), np.nan)
    for target, rows in zip(targets, (measured[places] for places in training), strict=True):
        target[rows] = Levels.fit(y[rows], wafers.regime[rows]).standardise(y[rows], wafers.regime[rows])
    # Few wafers say little of a sensor's range, so without the others a line is followed less readily.
    settings = (
        settings if has_graph else replace(settings, linear_variance=settings.labeled_only_linear_variance)
    )
    learned_from = wafers if has_graph else wafers[seen]
    mapping, relevance = FeatureMap.fit(
        learned_from, columns, targets[:, seen], settings, has_graph=has_graph
    )
    graph = Graph.of(mapping, None, wafers)
    graph = replace(graph, excursions=Excursions.fit(mapping, graph.readings[seen], y[seen], columns))

    inputs, y = graph.inputs(measured), y[measured]
    kernels = context_kernels(inputs, settings, has_time=mapping.gap > 0)
    levels = Levels.fit(y - inputs.lift, wafers.regime[measured])
    factors = np.full((len(training), len(y)), np.nan)
    # Among many relevances, some drift passes for the sensors' effect, and too little of it is learned.
    extra = settings.drift_allowance * min(len(mapping.features) / settings.features[0], 1)
    allowance = np.array([1 + extra * is_drift(kernel) for kernel in kernels], np.float32)

    def fit_member(number: int) -> Process:
        places = training[number]
        member, factors[number, places] = fit_process(
            inputs[places], y[places], levels, relevance[number], mapping.layer_kinds, kernels, settings
        )
        return replace(member, hyper=replace(member.hyper, context=member.hyper.context * allowance))

    members = in_threads(fit_member, range(len(training)), is_large=len(y) > settings.batch / 2)
    names, factors = wafers.name[measured], np.nanmean(factors, axis=0)
    ensemble = Ensemble(mapping, graph.excursions, list(kernels), members, names, folds, factors)
    return EnsemblePosterior(ensemble, graph, measured, inputs, y)
