"""Gaussian processes that each learn without one fold of the measurements, and are then given them all.

Their mean averages over the hyperparameters, and every measured wafer has a member that is blind to it.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from vm.learn.architecture import Architecture
from vm.learn.arrays import Floats, Ints
from vm.learn.context.drift import is_drift
from vm.learn.cotraining.teaching import Teacher
from vm.learn.excursions import Excursions
from vm.learn.features.mapping import FeatureMap
from vm.learn.gp.kernels import Kernel, Same
from vm.learn.gp.levels import Levels
from vm.learn.gp.likelihood import fit_process
from vm.learn.gp.posterior import ProcessPosteriors
from vm.learn.gp.process import Process
from vm.learn.graph import Graph
from vm.learn.inputs import Inputs
from vm.learn.saved import Saved
from vm.learn.settings import Settings
from vm.learn.threads import in_threads
from vm.learn.wafers import Columns, Wafers

_LEAST_BETWEEN = 0.02  # of the standard deviation within a regime


@dataclass(frozen=True)
class Ensemble(Saved):
    """Processes that use the graph, or that do not and so make the labeled-only baseline."""

    mapping: FeatureMap
    teacher: Teacher | None
    excursions: Excursions | None
    kernels: list[Kernel]
    members: list[Process]
    names: Ints  # of the measured wafers at the fit
    folds: Ints  # for each of them, the member that did not learn from it
    noise_factors: Floats

    def graph_of(self, wafers: Wafers) -> Graph:
        return Graph.of(self.mapping, self.teacher, self.excursions, self.mapping.scale(wafers))

    def condition(self, graph: Graph, y: Floats) -> "EnsemblePosterior":
        measured = np.flatnonzero(~np.isnan(y))
        return EnsemblePosterior(self, graph, measured, graph.inputs(measured), y[measured])


class EnsemblePosterior:
    """An ensemble given a graph of wafers, and the measurements of those at the rows `measured`."""

    def __init__(self, ensemble: Ensemble, graph: Graph, measured: Ints, inputs: Inputs, y: Floats) -> None:
        self.ensemble = ensemble
        self.graph = graph
        places = pd.Index(ensemble.names).get_indexer(graph.wafers.name[measured])
        self._folds = np.where(places < 0, -1, ensemble.folds[places])
        factors = np.where(places < 0, 1, ensemble.noise_factors[places])
        self.processes = ProcessPosteriors(
            ensemble.members, ensemble.kernels, inputs, y, factors, ensemble.mapping.settings, self._folds
        )

    def shares(self) -> Floats:
        """Return each member's share in each held-out estimate: none if it learned from that measurement."""
        is_blind = (self._folds < 0) | (self._folds == np.arange(len(self.ensemble.members))[:, None])
        return np.asarray(is_blind / is_blind.sum(axis=0))


def fit_ensemble(
    wafers: Wafers,
    y: Floats,
    columns: Columns,
    folds: Ints,
    settings: Settings,
    architecture: Architecture,
    *,
    has_graph: bool,
    is_taught: bool = False,
) -> EnsemblePosterior:
    """Fit a member for each fold. Without `has_graph`, nothing is learned from an unmeasured wafer."""
    measured = np.flatnonzero(~np.isnan(y))
    seen = np.arange(len(y)) if has_graph else measured
    training = [np.flatnonzero(folds != fold) for fold in range(folds.max() + 1)]
    targets = np.full((len(training), len(y)), np.nan)
    for target, rows in zip(targets, (measured[places] for places in training), strict=True):
        target[rows] = Levels.fit(y[rows], wafers.regime[rows]).standardise(y[rows], wafers.regime[rows])
    sensors = architecture.sensors
    if not has_graph:
        sensors = tuple(replace(kernel, variance=kernel.labeled_only_variance) for kernel in sensors)
    learned_from = wafers if has_graph else wafers[seen]
    mapping, expectations, scaled = FeatureMap.fit(
        learned_from, columns, targets[:, seen], settings, architecture, has_graph=has_graph
    )
    scaled = scaled if has_graph else mapping.scale(wafers)
    teacher = None
    if is_taught and mapping.has_order:
        sensor = columns.sensor[mapping.origins]
        # A counter steps when its part is replaced, and a control when it is set.
        is_watched = ~np.isin(sensor, columns.sensor[mapping.signals.plain[mapping.counters.columns]])
        is_watched &= ~columns.is_linear[mapping.origins] & ~mapping.is_control
        teacher = Teacher.fit(scaled, y, sensor, is_watched, settings)
    graph = Graph.of(mapping, teacher, None, scaled)
    taught = graph.taught(graph.scaled(seen), seen)
    graph = replace(graph, excursions=Excursions.fit(mapping, taught, y[seen], columns))

    inputs = graph.inputs(measured)
    y = y[measured]
    kernels = mapping.kernels(inputs)
    levels = Levels.fit(y - inputs.lift, wafers.regime[measured])
    if levels.are_close:  # then the likelihood can tell how much they differ, which their means hardly can
        kernels |= dict.fromkeys(
            map(Same, ("tool", "context", "regime")), (levels.between / levels.within) ** 2 / 4
        )
        levels = replace(levels, between=_LEAST_BETWEEN * levels.within)
    factors = np.full((len(training), len(y)), np.nan)
    # Among many relevances, some drift passes for the sensors' effect, and too little of it is learned.
    extra = settings.drift_allowance * min(len(mapping.features) / settings.features[0], 1)
    allowance = np.array([1 + extra * is_drift(kernel) for kernel in kernels], np.float32)

    def fit_member(number: int) -> Process:
        places = training[number]
        expected = expectations[number]
        shrinkage = expected.shrinkage
        member, factors[number, places] = fit_process(
            inputs[places],
            y[places],
            levels,
            expected.relevance,
            mapping.layer_kinds,
            {kernel: variance * shrinkage.drift for kernel, variance in kernels.items()} | expected.lines,
            replace(settings, noise_variance=settings.noise_variance * shrinkage.noise),
            [replace(kernel, variance=kernel.variance * shrinkage.sensors) for kernel in sensors],
            expected.slopes,
        )
        return replace(member, hyper=replace(member.hyper, context=member.hyper.context * allowance))

    members = in_threads(fit_member, range(len(training)), is_large=len(y) > settings.batch / 2)
    names = wafers.name[measured]
    factors = np.nanmean(factors, axis=0)
    ensemble = Ensemble(mapping, teacher, graph.excursions, list(kernels), members, names, folds, factors)
    return EnsemblePosterior(ensemble, graph, measured, inputs, y)
