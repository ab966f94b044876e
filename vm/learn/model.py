"""The whole model: an ensemble on the graph, co-trained trees, a labeled-only ensemble, and their blend."""

from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from vm.learn import drivers
from vm.learn.arrays import Floats, Ints, Mask, Rows, Singles, evenly
from vm.learn.blend import blend_weights
from vm.learn.cotraining.trees import ViewTrees
from vm.learn.ensemble import Ensemble, EnsemblePosterior
from vm.learn.features.chain import Chain
from vm.learn.features.inputs import Inputs
from vm.learn.features.wear import is_reset
from vm.learn.folds import find_folds, find_groups
from vm.learn.settings import Settings
from vm.learn.threads import without_library_threads
from vm.learn.views import find_views
from vm.learn.wafers import Columns, Wafers

FEWEST_MEASUREMENTS = 8
PARTS = ("graph", "co-training", "baseline")
_SAMPLE = 400  # unmeasured wafers that may get a pseudo-label


@dataclass(frozen=True)
class Prediction(Rows):
    """A measured wafer's is made without its own measurement, or that of any wafer in its group."""

    estimate: Floats
    std: Floats  # of the error, before calibration
    parts: Floats  # (wafers, PARTS)
    effects: Floats  # (wafers, Model.features): roughly what each adds
    is_extrapolated: Mask

    @property
    def graph(self) -> Floats:
        return self.parts[:, 0]

    @property
    def baseline(self) -> Floats:
        return self.parts[:, 2]


@dataclass(frozen=True)
class Model:
    """What is learned. It holds no measurement: `condition` takes whichever are known."""

    graph: Ensemble
    baseline: Ensemble
    trees: list[ViewTrees]  # one for each member on the graph
    views: list[Ints]
    weights: Floats  # of PARTS
    slopes: Singles  # for the effects

    @property
    def settings(self) -> Settings:
        return self.graph.mapping.settings

    @property
    def features(self) -> Ints:
        """The columns that were found relevant."""
        return self.graph.mapping.features

    @property
    def counters(self) -> Ints:
        """The columns that are wear counters."""
        return self.graph.mapping.counters.columns

    @property
    def pseudo_labels(self) -> int:
        return max(trees.pseudo_labels for trees in self.trees)

    def overhauls(self, wafers: Wafers) -> dict[int, Mask]:
        """For the column of each long-lived counter, the wafers at which it was reset."""
        counters = self.graph.mapping.counters
        resets = is_reset(Chain(wafers.time, wafers.tool).steps(counters.wear(wafers.X)))
        return {int(counters.columns[n]): resets[:, n] for n in np.flatnonzero(counters.is_long_lived)}

    def scores(self, wafers: Wafers) -> Floats:
        """The normal scores of all columns, with 0 for a missing reading."""
        return self.graph.mapping.scores.transform(wafers.X, wafers.regime)

    def condition(self, wafers: Wafers, y: Floats) -> "Posterior":
        """`y` is NaN where unmeasured. The wafers and measurements may have come after the fit."""
        return Posterior(self, wafers, y)


class Posterior:
    """A model given wafers and their measurements, which is kept and added to. It is not thread-safe.

    A wafer's row is its place in the order of adding. A measured wafer keeps the inputs that it had when its
    measurement was added, so after many additions a fresh `Model.condition` smooths them a little further.
    """

    @without_library_threads
    def __init__(self, model: Model, wafers: Wafers, y: Floats) -> None:
        self.model, self._measured = model, np.flatnonzero(~np.isnan(y))
        self._graph, self._baseline = (
            EnsemblePosterior(part, wafers, y) for part in (model.graph, model.baseline)
        )
        self._held_out: list[Floats] | None = None

    def __len__(self) -> int:
        return len(self._graph.readings)

    @without_library_threads
    def add_wafers(self, wafers: Wafers) -> Ints:
        """Join unmeasured wafers to the graph, and give their rows. Nothing is factorised."""
        for part in (self._graph, self._baseline):
            part.add_wafers(wafers)
        return np.arange(len(self) - len(wafers), len(self))

    @without_library_threads
    def add_measurement(self, row: int, value: float) -> None:
        """A rank-one extension. To correct or withdraw a measurement, condition afresh."""
        if row in self._measured or not 0 <= row < len(self) or not np.isfinite(value):
            raise ValueError(f"Row {row} must be an unmeasured wafer, and its value {value} finite")
        for part in (self._graph, self._baseline):
            part.processes.add(part.inputs(np.array([row])), value)
        self._measured, self._held_out = np.append(self._measured, row), None

    @without_library_threads
    def predict(self, rows: Ints) -> Prediction:
        return self._predict(rows, self._graph.inputs(rows))

    def predict_new(self, wafers: Wafers) -> Prediction:
        """For wafers that join the graph for this call only."""
        joined = copy(self)
        joined._graph, joined._baseline = copy(self._graph), copy(self._baseline)
        return joined.predict(joined.add_wafers(wafers))

    @without_library_threads
    def correlation(self, rows: Ints) -> Floats:
        """Among the errors of a few unmeasured wafers."""
        return self._graph.processes.correlation(self._graph.inputs(rows))

    def _predict(self, rows: Ints, inputs: Inputs) -> Prediction:
        model, votes = self.model, self._graph.votes(rows)
        shares = votes / votes.sum(axis=0)
        means, variances = self._moments(0, rows, inputs)
        graph = (shares * means).sum(axis=0)
        baseline = (shares * self._moments(1, rows, self._baseline.inputs(rows))[0]).sum(axis=0)
        pairs = zip(model.trees, model.graph.members, means, strict=True)
        trees = (shares * [trees.predict(member, inputs, mean) for trees, member, mean in pairs]).sum(axis=0)
        parts, is_extrapolated = np.column_stack([graph, trees, baseline]), inputs.lift != 0
        return Prediction(
            # Measured wafers alone seldom show what is far out, so the baseline has no say in an excursion.
            estimate=np.where(is_extrapolated, graph, parts @ model.weights),
            std=np.sqrt((shares * (variances + (means - graph) ** 2)).sum(axis=0)),
            parts=parts,
            effects=drivers.effects(model.graph, model.slopes, inputs),
            is_extrapolated=is_extrapolated,
        )

    def _moments(self, part: int, rows: Ints, inputs: Inputs) -> Floats:
        """Each member's means and variances, from the graph (0) or the baseline (1)."""
        place = np.full(len(self), -1)
        place[self._measured] = np.arange(len(self._measured))
        is_new, moments = place[rows] < 0, np.empty((2, len(self.model.trees), len(rows)))
        processes = (self._graph, self._baseline)[part].processes
        moments[..., is_new] = processes.predict(inputs if is_new.all() else inputs[is_new])
        if not is_new.all():
            if self._held_out is None:
                groups = find_groups(self._graph.readings.wafers, place >= 0)[
                    np.argsort(np.argsort(self._measured))
                ]
                self._held_out = [each.processes.held_out(groups) for each in (self._graph, self._baseline)]
            moments[..., ~is_new] = self._held_out[part][..., place[rows[~is_new]]]
        return moments


@without_library_threads
def fit_model(
    wafers: Wafers,
    y: Floats,
    columns: Columns,
    views: list[Ints] | None = None,
    *,
    rounds: int = 1,
    seed: int = 0,
    settings: Settings | None = None,
) -> Posterior:
    """Learn from `y`, which is NaN where unmeasured. The result's `model` is what is worth saving."""
    settings = settings or Settings()
    measured, unmeasured = np.flatnonzero(~np.isnan(y)), np.flatnonzero(np.isnan(y))
    folds = find_folds(wafers, ~np.isnan(y), settings.folds)
    graph = Ensemble.fit(wafers, y, columns, folds, settings, has_graph=True)
    baseline = Ensemble.fit(wafers[measured], y[measured], columns, folds, settings, has_graph=False)
    prior, features = np.array(settings.blend_prior), graph.mapping.features
    posterior = Posterior(Model(graph, baseline, [], [], prior, np.zeros(0, np.float32)), wafers, y)

    if views is None:
        sample = wafers[evenly(len(wafers), 1000)]
        scores = graph.mapping.scores.select(features).transform(sample.X[:, features], sample.regime)
        views = [np.sort(features[view]) for view in find_views(scores, columns.sensor[features].tolist())]
    kept_views = [
        np.flatnonzero(np.isin(graph.mapping.sources, np.flatnonzero(np.isin(features, view))))
        for view in views
    ]

    rows = np.concatenate([measured, unmeasured[evenly(len(unmeasured), _SAMPLE)]])
    inputs, left_out = (
        posterior._graph.inputs(rows),
        [np.flatnonzero(folds == n) for n in range(folds.max() + 1)],
    )
    teachers = np.tile(y[rows], (len(left_out), 1))
    if len(unmeasured):
        teachers[:, len(measured) :] = [
            *posterior._graph.processes.means_without(inputs[len(measured) :], left_out)
        ]
    trees = []
    for member, teacher, blind in zip(graph.members, teachers, left_out, strict=True):
        seen = np.delete(np.arange(len(rows)), blind)
        trees.append(
            ViewTrees.fit(
                member, inputs[seen], y[rows[seen]], teacher[seen], kept_views, rounds=rounds, seed=seed
            )
        )
    some = evenly(len(rows), _SAMPLE)
    values = graph.members[0].levels.standardise(teachers.mean(axis=0) - inputs.lift, wafers.regime[rows])
    slopes = drivers.fit_slopes(graph, inputs[some], values[some])
    posterior.model = replace(posterior.model, trees=trees, views=views, slopes=slopes)

    held_out = posterior._predict(measured, inputs[: len(measured)])
    weights = blend_weights(held_out.parts - y[measured, None], held_out.std, settings)
    posterior.model = replace(posterior.model, weights=weights)
    return posterior
