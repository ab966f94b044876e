"""From wafers to the kernels' inputs: first each wafer's own readings, then layers from the graph."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from vm.learn.arrays import Floats, Ints, Mask, Rows, Singles, evenly
from vm.learn.features.chain import Chain
from vm.learn.features.scores import Scores
from vm.learn.features.selection import best, delays, principal_components, relevance
from vm.learn.features.wear import Counters, is_reset
from vm.learn.settings import Settings
from vm.learn.wafers import Columns, Wafers, combine, members

OWN_RUN, SMOOTHED, LAGGED = range(3)  # the kinds of layer
_SAMPLE = 500  # wafers that stand for all, in relevance, components and similarity edges
_FADED = 16.0  # reaches, beyond which an edge's weight is lost in rounding


@dataclass(frozen=True)
class Readings(Rows):
    """What is known of each wafer before any smoothing."""

    wafers: Wafers  # without X, and with time in typical gaps
    z: Singles  # of the kept features
    scores: Singles  # (wafers, 2, inputs): normal scores, and what soft scores add to them; NaN if missing
    is_missing: Mask  # although its regime has such readings
    wear: Floats
    reset_at: Floats  # when each counter was last reset; NaN if never


@dataclass(frozen=True)
class Inputs(Rows):
    """What the kernels and the trees take."""

    layers: Singles  # (wafers, 2, layers, inputs): the readings' `scores`, then smoothed and lagged copies
    is_missing: Mask
    coordinates: dict[str, Floats]  # each (wafers, dimensions)
    labels: dict[str, Ints]
    lift: Floats  # what an excursion adds to the target
    lift_error: Floats  # (wafers, sensors): its standard error, shared out among the sensors behind it


@dataclass(frozen=True)
class FeatureMap:
    """Without `has_graph`, no wafer sees another's sensors."""

    settings: Settings
    has_graph: bool
    gap: float  # the typical one between a tool's runs; 0 if the order is unknown
    scores: Scores
    counters: Counters
    features: Ints  # the columns that are kept. The inputs are these, the components, and the delayed
    components: Singles  # (columns, components)
    delayed: Ints  # (pairs, 2): a number of runs, and the feature that acts so much later
    anchors: Singles  # the scores of the wafers that similarity edges lead to
    usual_rhythm: Floats  # its means and scales

    @classmethod
    def fit(
        cls, wafers: Wafers, columns: Columns, targets: Floats, settings: Settings, *, has_graph: bool
    ) -> tuple[Self, Floats]:
        """Keep the features that are relevant to any of `targets`, which are standardised or NaN.

        Also gives each input's relevance to each target, which is 0 where it is not among that one's best.
        """
        # The shortest waits between measured runs come closest to those between all runs.
        gap = Chain(wafers.time, wafers.tool).typical_gap(0.5 if has_graph else 0.1)
        time = wafers.time / (gap or 1)
        chain, everyone = Chain(time, wafers.regime), np.arange(len(wafers))
        scores = Scores.fit(wafers.X, wafers.regime, chain.order if gap else None)
        sample = chain.order[evenly(len(wafers), _SAMPLE)]
        normal = scores.transform(wafers.X, wafers.regime).astype(np.float32)
        reaches = settings.smoothing[:1] if has_graph and gap else ()
        layers = np.stack([normal, *chain.means(normal, everyone, reaches)], axis=1)

        count = np.count_nonzero(~np.isnan(targets).all(axis=0))
        most = int(np.clip(count // settings.measurements_per_feature, *settings.features))
        ranks, found = np.zeros((len(targets), normal.shape[1])), []
        others = layers[sample[: _SAMPLE * has_graph]]
        for rank, target in zip(ranks, targets, strict=True):
            known = np.flatnonzero(~np.isnan(target))
            known = known[evenly(len(known), 2 * _SAMPLE)]
            rank[:] = best(relevance(layers[known], others, target[known]), others[:, 0], most)
            rank[0] += not rank.any()
            found.append(set[tuple[int, int]]())
            if reaches:
                kept, earlier = np.flatnonzero(rank), chain.earlier(known, 1 + np.arange(max(settings.lags)))
                innovations = (layers[:, 0, kept] - layers[:, 1, kept])[earlier]
                pairs = delays(normal[np.ix_(known, kept)], innovations, target[known]).tolist()
                found[-1] |= {(delay, int(kept[place])) for delay, place in pairs}
        # In order of relevance, so that the order of the columns changes nothing.
        features = np.argsort(-ranks.sum(axis=0), kind="stable")[: ranks.any(axis=0).sum()]
        places = {column: place for place, column in enumerate(features.tolist())}
        delayed = sorted({(delay, places[column]) for pairs in found for delay, column in pairs})
        components = np.zeros((normal.shape[1], 0), np.float32)
        if np.count_nonzero(np.ptp(normal, axis=0)) > most:
            components = principal_components(normal[sample], settings.components)
        is_used = [
            [True] * components.shape[1] + [(delay, features[place]) in pairs for delay, place in delayed]
            for pairs in found
        ]
        ranks = np.hstack([ranks[:, features], ranks.max(axis=1, keepdims=True) * is_used])

        counters = Counters.fit(wafers if gap else wafers[:1], columns.sensor)
        rhythm = _rhythm(replace(wafers, time=time))
        usual = np.array([rhythm.mean(axis=0), np.maximum(rhythm.std(axis=0) * rhythm.shape[1] ** 0.5, 1)])
        fitted = cls(
            settings,
            has_graph,
            gap,
            scores,
            counters,
            features,
            components,
            np.array(delayed, np.intp).reshape(-1, 2),
            normal[:0],
            usual,
        )
        anchors = np.nan_to_num(fitted.read(wafers[sample]).scores) if has_graph else normal[:0]
        return replace(fitted, anchors=anchors), ranks

    @property
    def has_order(self) -> bool:
        """Whether there are process-order edges."""
        return self.has_graph and self.gap > 0

    @property
    def sources(self) -> Ints:
        """For each input, its place among the features; -1 for a component."""
        return np.concatenate(
            [np.arange(len(self.features)), np.full(self.components.shape[1], -1), self.delayed[:, 1]]
        )

    @property
    def layer_kinds(self) -> Ints:
        settings = self.settings
        smoothed = len(settings.smoothing + settings.memory) * self.has_order + self.has_graph
        return np.repeat([OWN_RUN, SMOOTHED, LAGGED], [1, smoothed, len(settings.lags) * self.has_order])

    def read(self, wafers: Wafers) -> Readings:
        """Each wafer by itself. `with_resets` fills in `reset_at`."""
        is_wide = self.components.size > 0
        scores = self.scores if is_wide else self.scores.select(self.features)
        z = scores.z(wafers.X if is_wide else wafers.X[:, self.features], wafers.regime)
        both = scores.normal_and_soft(z)
        if is_wide:
            z = z[:, self.features]
            # In double precision, so that the rounding does not depend on how many are read at once.
            components = np.where(np.isnan(both), 0, both) @ self.components.astype(float)
            both = np.concatenate([both[..., self.features], components], axis=2, dtype=np.float32)
        both[1] -= both[0]
        is_missing = np.isnan(both[0])
        is_missing[:, : z.shape[1]] &= ~self.scores.scaler.select(self.features).never_had(wafers.regime)
        wear, bare = self.counters.wear(wafers.X), wafers.X[:, :0].copy()
        bare_wafers = replace(wafers, X=bare, time=wafers.time / (self.gap or 1))
        return Readings(bare_wafers, z, both.swapaxes(0, 1), is_missing, wear, np.full_like(wear, np.nan))

    def with_resets(self, readings: Readings) -> Readings:
        """Without the graph, a reset would be seen through the other wafers that are being estimated."""
        if not self.has_order or not readings.wear.size:
            return readings
        time = readings.wafers.time
        chain = Chain(time, readings.wafers.tool)
        resets = np.where(is_reset(chain.steps(readings.wear)), time[:, None], readings.reset_at)
        return replace(readings, reset_at=chain.latest(resets))

    def neighbourhood(self, wafers: Wafers, rows: Ints) -> Ints:
        """The wafers that bear on the inputs of `rows`, ascending and with `rows` among them."""
        if not self.has_order:
            return np.unique(rows)
        is_near, reach = np.zeros(len(wafers), bool), _FADED * max(self.settings.smoothing)
        for strand in (wafers.tool, wafers.regime):
            for label, places in members(strand[rows]).items():
                peers, times = np.flatnonzero(strand == label), wafers.time[rows[places]]
                time = wafers.time[peers]
                earlier = np.sort(time[time < times.min()])[-2 * max(self.settings.lags) :]
                start = earlier.min(initial=times.min() - reach)
                is_near[peers[(time >= start) & (time <= times.max() + reach)]] = True
        return np.flatnonzero(is_near)

    def inputs(self, readings: Readings, rows: Ints) -> Inputs:
        """Those of `rows`, whose neighbourhood `readings` must hold."""
        settings, values = self.settings, readings.scores.reshape(len(readings), -1)
        if self.has_order:
            chain = Chain(readings.wafers.time, readings.wafers.regime)
            values = chain.filled(values)
            similar = self._similar(values[rows])
            if len(self.delayed):
                earlier = chain.earlier(np.arange(len(values)), self.delayed[:, 0])
                both = values.reshape(len(values), 2, -1)
                shifted = both[earlier, :, self.delayed[:, 1]].swapaxes(1, 2)
                values = np.concatenate([both, shifted], axis=2).reshape(len(values), -1)
                similar = np.pad(similar.reshape(len(rows), 2, -1), [(0, 0), (0, 0), (0, len(self.delayed))])
            layers = [values[rows], *chain.means(values, rows, settings.smoothing, settings.memory)]
            layers += [similar, *chain.lagged(values, rows, settings.lags)]
        else:
            layers = [np.nan_to_num(values[rows])]
            layers += [self._similar(layers[0])] if self.has_graph else []
        stacked = np.stack([layer.reshape(len(rows), 2, -1) for layer in layers], axis=2)
        return replace(self.context(readings, rows), layers=stacked)

    def context(self, readings: Readings, rows: Ints) -> Inputs:
        """As `inputs`, without the layers."""
        wafers, asked, wear = readings.wafers, readings.wafers[rows], readings.wear.astype(np.float32)
        coordinates, labels = {"time": asked.time[:, None]}, _labels(asked)
        if self.has_order:
            wear, rhythm = Chain(wafers.time, wafers.tool).filled(wear), _rhythm(wafers)[rows]
            coordinates["rhythm"] = (rhythm - self.usual_rhythm[0]) / self.usual_rhythm[1]
            labels["first of lot"] = (rhythm[:, -1] == 0).astype(np.intp)
        for number, reset_at in enumerate(np.nan_to_num(readings.reset_at[rows]).T):
            coordinates[f"wear {number}"] = np.nan_to_num(wear[rows, number, None]).astype(float)
            labels[f"life {number}"] = combine(reset_at.copy().view(np.intp), asked.tool)
            if self.counters.is_long_lived[number]:  # replacing such a part counts as maintenance
                labels["era"] = combine(labels["era"], labels[f"life {number}"])
        layers, lift = np.zeros((len(rows), 0), np.float32), np.zeros(len(rows))
        is_missing = np.hstack([readings.is_missing[rows], np.zeros((len(rows), len(self.delayed)), bool)])
        return Inputs(layers, is_missing, coordinates, labels, lift, np.zeros((len(rows), 0)))

    def _similar(self, values: Singles) -> Singles:
        """The mean over each wafer's nearest anchors, by their normal scores."""
        points, count = self.anchors[:, 0], min(self.settings.neighbours, len(self.anchors))
        distances = np.einsum("ij,ij->i", points, points) / 2 - values[:, : points.shape[1]] @ points.T
        edges = distances <= np.partition(distances, count - 1, axis=1)[:, count - 1, None]
        total = edges.astype(np.float32) @ self.anchors.reshape(len(points), -1)
        return np.asarray(total / edges.sum(axis=1, keepdims=True, dtype=np.float32))


def _labels(wafers: Wafers) -> dict[str, Ints]:
    return {
        "tool": wafers.tool,
        "context": wafers.context,
        "regime": wafers.regime,
        "lot": combine(wafers.lot, wafers.regime),
        "era": combine(wafers.era, wafers.tool),
    } | {f"category {number}": column for number, column in enumerate(wafers.categories.T)}


def _rhythm(wafers: Wafers) -> Floats:
    return np.hstack(
        [Chain(wafers.time, strand).rhythm(wafers.lot) for strand in (wafers.regime, wafers.tool)]
    )
