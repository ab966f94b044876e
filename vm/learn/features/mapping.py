"""From wafers to the kernels' inputs: first each wafer's own readings, then layers from the graph."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from vm.learn.architecture import Architecture
from vm.learn.arrays import Floats, Ints, Mask, Singles, evenly, members
from vm.learn.context.family import Context, Scope
from vm.learn.cotraining.teaching import WINDOW, Regression
from vm.learn.features.blocks import find_traces
from vm.learn.features.counters import Counters, is_reset
from vm.learn.features.feedback import follows_measurements
from vm.learn.features.scores import Scores
from vm.learn.features.selection import Selection, select
from vm.learn.features.signals import Expectation, Signals
from vm.learn.gp.kernels import Kernel
from vm.learn.inputs import Inputs, ScaledWafers
from vm.learn.layers.family import OWN_RUN, Edges, LayerFamily
from vm.learn.saved import Saved
from vm.learn.settings import Settings
from vm.learn.wafers import Columns, Wafers, combine

_SAMPLE = 500  # wafers that stand for all, in modes, relevance, components and similarity edges
_SMOOTHING = 1.5  # typical gaps: signals are judged with that much of their noise taken out


@dataclass(frozen=True)
class FeatureMap(Saved):
    """It turns wafers into inputs. Without `has_graph`, no wafer sees another's sensors."""

    settings: Settings
    architecture: Architecture
    has_graph: bool
    gap: float  # the typical one between a tool's runs; 0 if the order is unknown
    signals: Signals
    scores: Scores  # of the signals
    counters: Counters
    selection: Selection
    is_control: Mask  # for each kept feature: whether later runs' values of it would give away a measurement
    lines: list[tuple[Kernel, float]]  # through the signals' blocks, each with its expected variance
    anchors: Singles  # the scores of the wafers that similarity edges lead to
    stand_ins: Regression  # of the inputs on each other, for a missing reading

    @classmethod
    def fit(
        cls,
        wafers: Wafers,
        columns: Columns,
        targets: Floats,
        settings: Settings,
        architecture: Architecture,
        *,
        has_graph: bool,
    ) -> tuple[Self, list[Expectation], ScaledWafers]:
        """Keep what is relevant to any of `targets`, which are standardised or NaN.

        Also return what a process should expect of each of them, and the wafers as they are scaled.
        """
        # The shortest waits between measured runs come closest to those between all runs.
        gap = wafers.tool_chain.typical_gap(0.5 if has_graph else 0.1)
        timed = replace(wafers, time=wafers.time / (gap or 1))
        chain = timed.regime_chain
        sample = chain.order[evenly(len(wafers), _SAMPLE)]

        def scored(X: Floats) -> tuple[Scores, Singles]:
            """Return the columns' scaling, and layers of their own and smoothed normal scores."""
            scores = Scores.fit(X, wafers.regime, chain.order if gap else None)
            normal = scores.transform(X, wafers.regime).astype(np.float32)
            smoothed = chain.means(normal, np.arange(len(X)), [_SMOOTHING]) if has_graph and gap else ()
            return scores, np.stack([normal, *smoothed], axis=1)

        traces = find_traces(wafers[sample], columns)
        signals = Signals.of(columns, traces, settings)
        scores, layers = scored(signals.values(wafers))
        signals, expectations = signals.with_strong_effects(
            timed, timed[sample], columns, traces, scores, layers, targets, settings
        )
        if len(signals.parts):
            of_parts, more = scored(wafers.X[:, signals.parts])
            scores = scores.beside(of_parts)
            layers = np.concatenate([layers, more], axis=2)
        sensor = columns.sensor[signals.origins]
        is_control = columns.is_control[signals.origins]
        if has_graph and gap:
            target = np.fmax.reduce(targets)  # each member's is standardised much alike
            is_control |= follows_measurements(layers[:, 0], timed.tool_chain, target)
        is_control = np.isin(sensor, sensor[is_control])
        selection, expectations = select(
            layers, targets, expectations, is_control, sample, chain, settings, has_graph=has_graph
        )
        plain = replace(wafers, X=wafers.X[:, signals.plain]) if traces else wafers
        counters = Counters.fit(plain if gap else plain[:1], columns.sensor[signals.plain])
        lines = [
            (line, float(np.mean([own.lines[line] for own in expectations])))
            for line in expectations[0].lines
        ]
        mapping = cls(
            settings,
            architecture,
            has_graph,
            gap,
            signals,
            scores,
            counters,
            selection,
            is_control[selection.features],
            lines,
            layers[:0],
            Regression.none(0),
        )
        scaled = mapping.scale(wafers)
        return mapping._completed(scaled, columns, sample), expectations, scaled

    def _completed(self, scaled: ScaledWafers, columns: Columns, sample: Ints) -> Self:
        """Learn the parts that need the wafers as this map scales them."""
        context = tuple(family.fit(scaled, self.scope) for family in self.architecture.context)
        count = len(self.features)
        # A component holds a little of every sensor, so it can stand in for none.
        own = scaled.scores[:, 0] * (np.arange(scaled.scores.shape[2]) < count)
        sensor = np.pad(columns.sensor[self.origins], (0, own.shape[1] - count))
        stand_ins = Regression.fit(own, sensor)
        # A run that was stored without its shapes still has the statistics of the same traces.
        is_shape = np.pad(columns.trace[self.origins] != 0, (0, own.shape[1] - count))
        has_shapes = ~np.isnan(own[:, is_shape]).all(axis=1)
        if has_shapes.any():
            stand_ins = stand_ins.overruled(
                Regression.fit(own[has_shapes], is_shape.astype(np.intp)), is_shape
            )
        return replace(
            self,
            architecture=replace(self.architecture, context=context),
            anchors=np.nan_to_num(scaled.scores[sample]) if self.has_graph else self.anchors,
            stand_ins=stand_ins,
        )

    @property
    def features(self) -> Ints:
        """The signals that are kept."""
        return self.selection.features

    @property
    def origins(self) -> Ints:
        """The wafers' column behind each of the `features`."""
        return self.signals.origins[self.features]

    @property
    def has_order(self) -> bool:
        """Whether there are process-order edges."""
        return self.has_graph and self.gap > 0

    @property
    def scope(self) -> Scope:
        return Scope(has_times=self.gap > 0, has_order=self.has_order, counters=self.counters)

    @property
    def layer_kinds(self) -> list[tuple[str, float]]:
        """The kind of each layer, and the log odds that are expected of its relevance."""
        others = [(family.kind, family.log_odds) for family in self._layers for _ in range(family.count)]
        return [(OWN_RUN, self.settings.own_run_odds), *others]

    def kernels(self, inputs: Inputs) -> dict[Kernel, float]:
        """Return the context kernels for these measured wafers, each with its expected variance."""
        found = (family.kernels(inputs, self.scope) for family in self.architecture.context)
        return {kernel: variance for kernels in found for kernel, variance in kernels.items()} | dict(
            self.lines
        )

    def scale(self, wafers: Wafers) -> ScaledWafers:
        """Scale each wafer by itself. `reset_at` is left for `last_resets` to find."""
        X = self.signals.values(wafers)
        is_wide = self.selection.components.size > 0
        scores = self.scores if is_wide else self.scores.select(self.features)
        z = scores.z(X if is_wide else X[:, self.features], wafers.regime)
        both = scores.normal_and_soft(z)
        if is_wide:
            z = z[:, self.features]
            # In double precision, so that the rounding does not depend on how many are scaled at once.
            components = np.where(np.isnan(both), 0, both) @ self.selection.components.astype(float)
            both = np.concatenate([both[..., self.features], components], axis=2, dtype=np.float32)
        both[1] -= both[0]
        is_missing = np.isnan(both[0])
        is_missing[:, : z.shape[1]] &= ~self.scores.scaler.select(self.features).never_had(wafers.regime)
        wear = self.counters.wear(X)
        return ScaledWafers(
            wafers=replace(wafers, X=wafers.X[:, :0].copy(), time=wafers.time / (self.gap or 1)),
            z=z,
            scores=both.swapaxes(0, 1),
            is_missing=is_missing,
            wear=wear,
            reset_at=np.full_like(wear, np.nan),
            modes=self.signals.coordinates(wafers),
            mode_errors=self.signals.coordinate_errors(wafers),
        )

    def with_z(self, scaled: ScaledWafers, z: Singles) -> ScaledWafers:
        """Return the wafers with other z-scores of their features, where NaN is a missing reading."""
        is_changed = ~((z == scaled.z) | np.isnan(scaled.z))
        if not len(columns := np.flatnonzero(is_changed.any(axis=0))):
            return scaled
        both = self.scores.select(self.features[columns]).normal_and_soft(z[:, columns])
        both[1] -= both[0]
        scores = scaled.scores.copy()
        scores[:, :, columns] = both.swapaxes(0, 1)
        is_missing = scaled.is_missing.copy()
        is_missing[:, : z.shape[1]] |= np.isnan(z) & ~np.isnan(scaled.z)
        return replace(scaled, z=z, scores=scores, is_missing=is_missing)

    def last_resets(self, scaled: ScaledWafers) -> Floats:
        """Return the wafers' `reset_at`. The baseline finds none, since that takes other wafers."""
        if not self.has_order or not scaled.wear.size:
            return scaled.reset_at
        time = scaled.wafers.time
        chain = scaled.wafers.tool_chain
        return chain.latest(np.where(is_reset(chain.steps(scaled.wear)), time[:, None], scaled.reset_at))

    def neighbourhood(self, wafers: Wafers, rows: Ints) -> Ints:
        """Return the wafers that bear on the inputs of `rows`, ascending and with `rows` among them."""
        if not self.has_order:
            return np.unique(rows)
        reach, runs = np.max([(0, 0), *(family.reach for family in self._layers)], axis=0)
        runs = max(int(runs) + self.settings.longest_delay, 4 * WINDOW)
        is_near = np.zeros(len(wafers), bool)
        for strand in (wafers.tool, wafers.regime):
            for label, places in members(strand[rows]).items():
                peers = np.flatnonzero(strand == label)
                asked = wafers.time[rows[places]]
                time = wafers.time[peers]
                start = np.sort(time[time < asked.min()])[-runs:].min(initial=asked.min() - reach)
                end = np.sort(time[time > asked.max()])[:runs].max(initial=asked.max() + reach)
                is_near[peers[(time >= start) & (time <= end)]] = True
        return np.flatnonzero(is_near)

    def inputs(self, scaled: ScaledWafers, rows: Ints) -> Inputs:
        """Return the inputs of `rows`, whose neighbourhood `scaled` must hold."""
        edges = Edges(scaled.wafers.regime_chain, self.anchors)
        both = self.stand_ins.filled(scaled.scores, edges.chain if self.has_order else None)
        if len(delayed := self.selection.delayed):
            earlier = edges.chain.earlier(np.arange(len(both)), delayed[:, 0])
            both = np.concatenate([both, both[earlier, :, delayed[:, 1]].swapaxes(1, 2)], axis=2)
        scores = both.reshape(len(both), -1)
        layers = [
            scores[rows],
            *(layer for family in self._layers for layer in family.apply(edges, scores, rows)),
        ]
        stacked = np.zeros((len(rows), 2, len(layers), both.shape[2]), np.float32)
        for number, layer in enumerate(layers):  # one that is made of the anchors has no delayed inputs
            stacked[:, :, number, : layer.shape[1] // 2] = layer.reshape(len(rows), 2, -1)
        if self.is_control.any():
            ahead = 1 + np.flatnonzero([flag for family in self._layers for flag in family.looks_ahead])
            controls = np.flatnonzero(np.append(self.is_control, False)[self.selection.sources])
            stacked[:, :, ahead[:, None], controls] = stacked[:, :, :1, controls]
        return replace(self.context(scaled, rows), layers=stacked)

    def context(self, scaled: ScaledWafers, rows: Ints) -> Inputs:
        """Return the inputs of `rows` without their layers."""
        asked = scaled.wafers[rows]
        labels = {"tool": asked.tool, "context": asked.context, "regime": asked.regime}
        context = Context(labels | {"era": combine(asked.era, asked.tool)})
        for family in self.architecture.context:
            family.describe(scaled, rows, self.scope, context)
        unknown = scaled.is_missing[rows] * self.stand_ins.unexplained
        return Inputs(
            layers=np.zeros((len(rows), 0), np.float32),
            unknown=np.hstack([unknown, np.zeros((len(rows), len(self.selection.delayed)), np.float32)]),
            coordinates=context.coordinates,
            labels=context.labels,
            modes={name: modes[rows] for name, modes in scaled.modes.items()},
            mode_errors={name: errors[rows] for name, errors in scaled.mode_errors.items()},
            taught=np.zeros((len(rows), len(self.features)), np.float32),
            lift=np.zeros(len(rows)),
            lift_error=np.zeros((len(rows), 0)),
        )

    @property
    def _layers(self) -> list[LayerFamily]:
        families = self.architecture.layers if self.has_graph else ()
        return [family for family in families if self.has_order or not family.needs_order]
