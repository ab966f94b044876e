"""What the sensors say about each wafer: its own readings, and those smoothed over the graph."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from vm.learn.arrays import Floats, Ints, Mask, evenly
from vm.learn.chain import Chain
from vm.learn.scores import NormalScores
from vm.learn.similarity import SimilarityGraph, neighbour_mean
from vm.learn.wafers import Wafers, combine
from vm.learn.wear import Counters, is_reset

NEARBY = 6.0  # typical gaps between runs
_REACHES = ((1.5, False), (NEARBY, False), (60.0, False), (4.0, True))  # and whether of the past only
_ANCHORS = 1500  # wafers that similarity edges may lead to


@dataclass(frozen=True)
class Signals:
    """Row-aligned inputs of the kernels and the trees."""

    layers: Floats  # (wafers, layers, features): own scores, then any smoothed ones, nearest first
    rhythm: Floats  # standardised
    wear: Floats
    cycle: Ints  # for each counter, which life of its part
    era: Ints  # which stretch between maintenance on its tool
    time: Floats  # in typical gaps
    tool: Ints
    context: Ints
    regime: Ints
    lot: Ints

    @property
    def has_graph(self) -> bool:
        return bool(self.layers.shape[1] > 1)

    @property
    def surroundings(self) -> Floats:
        """The scores of the runs around each wafer; 0 without process-order edges."""
        return self.layers[:, 2] if self.layers.shape[1] > 2 else np.zeros_like(self.layers[:, 0])

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: Ints | Mask | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))


@dataclass(frozen=True)
class Preparation:
    """All that is learned from sensors alone. Without `has_graph`, no wafer sees another's sensors."""

    scores: NormalScores
    counters: Counters
    gap: float
    has_graph: bool
    features: Ints  # those that go into the layers
    usual_rhythm: Floats  # its means and scales

    @classmethod
    def learn(cls, wafers: Wafers, sensors: Ints, *, has_graph: bool) -> Self:
        gap = Chain(wafers.time, wafers.tool).typical_gap()
        counters = Counters.find(wafers if gap else wafers[np.arange(1)], sensors)
        scores = NormalScores.learn(wafers.X, wafers.regime)
        rhythm = _rhythm(wafers, gap * has_graph)
        usual = np.array(
            [rhythm.mean(axis=0), np.maximum(rhythm.std(axis=0) * np.sqrt(rhythm.shape[1]), 0.1)]
        )
        return cls(scores, counters, gap, has_graph, np.arange(len(sensors)), usual)

    def without_readings(self, wafers: Wafers, rows: Ints) -> Wafers:
        """So that their neighbours' readings stand in for those of `rows`. Their wear stays."""
        if not len(rows):
            return wafers
        X = wafers.X.copy()
        X[np.ix_(rows, np.setdiff1d(self.features, self.counters.columns))] = np.nan
        return replace(wafers, X=X)

    def signals(self, wafers: Wafers, rows: Ints) -> Signals:
        """The signals of the wafers at `rows`."""
        if not self.has_graph:
            wafers, rows = wafers[rows], np.arange(len(rows))
        time = wafers.time / (self.gap or 1)
        by_tool, by_regime = Chain(time, wafers.tool), Chain(time, wafers.regime)
        own, _ = self.scores.of(self.features)(wafers.X.take(self.features, axis=1), wafers.regime)
        wear = self.counters.wear(wafers.X)
        # Without the graph, a reset would be seen through the other wafers that are being estimated.
        resets = is_reset(by_tool.steps(wear)) & self.has_graph
        if self.has_graph and self.gap:
            own, wear = _filled(own, by_regime), _filled(wear, by_tool)
            layers = [own[rows], *by_regime.means(own, rows, _REACHES)]
        else:
            own, wear = np.nan_to_num(own), np.nan_to_num(wear)
            layers = [own[rows]]
        if self.has_graph:
            anchors = own[by_regime.order[evenly(len(own), _ANCHORS)]]
            graph = SimilarityGraph(anchors, width=np.sqrt(anchors.var(axis=0).sum()) or 1.0)
            layers.append(neighbour_mean(graph.edges(own[rows]), anchors, 0.0))
        overhauls = by_tool.stretches(resets @ self.counters.is_long_lived[:, None])
        return Signals(
            layers=np.stack(layers, axis=1),
            rhythm=(_rhythm(wafers, self.gap * self.has_graph)[rows] - self.usual_rhythm[0])
            / self.usual_rhythm[1],
            wear=wear[rows],
            cycle=by_tool.stretches(resets)[rows],
            era=combine(wafers.era, overhauls[:, 0])[rows],
            time=time[rows],
            tool=wafers.tool[rows],
            context=wafers.context[rows],
            regime=wafers.regime[rows],
            lot=combine(wafers.lot, wafers.regime)[rows],
        )


def _rhythm(wafers: Wafers, gap: float) -> Floats:
    chains = [Chain(wafers.time / gap, strand) for strand in (wafers.regime, wafers.tool)] if gap else []
    return np.column_stack([np.zeros((len(wafers), 0)), *(chain.rhythm() for chain in chains)])


def _filled(values: Floats, chain: Chain) -> Floats:
    """Replace NaN by the mean over its neighbours in time, or by 0 where none has a reading."""
    is_missing = np.isnan(values)
    gappy = np.flatnonzero(is_missing.any(axis=0))
    values = np.where(is_missing, 0.0, values)
    if len(gappy):
        total, weight = np.hsplit(
            chain.total(np.hstack([values[:, gappy], ~is_missing[:, gappy]]), NEARBY), 2
        )
        values[:, gappy] += is_missing[:, gappy] * total / (weight + 1e-6)
    return values
