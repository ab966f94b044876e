"""A fitted model, and what it says once it is given wafers and measurements."""

from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from vm.learn import drivers
from vm.learn.arrays import Floats, Ints, Mask, Rows, Singles
from vm.learn.cotraining.teaching import Regression
from vm.learn.cotraining.trees import ViewTrees
from vm.learn.ensemble import Ensemble, EnsemblePosterior
from vm.learn.folds import find_groups
from vm.learn.inputs import Inputs
from vm.learn.link import Base, Link
from vm.learn.saved import Saved
from vm.learn.settings import Settings
from vm.learn.threads import without_library_threads
from vm.learn.wafers import Wafers

PARTS = ("graph", "co-training", "baseline")


@dataclass(frozen=True)
class Prediction(Rows):
    """Estimates. A measured wafer's is made without the measurements of its group, its own included."""

    estimate: Floats
    std: Floats  # of the error, before calibration
    parts: Floats  # (wafers, PARTS)
    effects: Floats  # (wafers, Model.features): roughly what each adds
    is_extrapolated: Mask
    taught: Singles  # (wafers, kept features): what was taken off a recalibrated one; NaN if unsound

    @property
    def graph(self) -> Floats:
        return self.parts[:, 0]

    @property
    def baseline(self) -> Floats:
        return self.parts[:, 2]


@dataclass(frozen=True)
class Model(Saved):
    """What is learned. It holds no measurement: `condition` takes whichever are known."""

    link: Link
    graph: Ensemble
    baseline: Ensemble
    trees: list[ViewTrees]  # one for each member on the graph
    views: list[Ints]
    weights: Floats  # of PARTS
    slopes: drivers.Slopes  # for the effects

    @property
    def settings(self) -> Settings:
        return self.graph.mapping.settings

    @property
    def features(self) -> Ints:
        """The column behind each effect: the kept features, and then what leads each block."""
        return np.concatenate([self.graph.mapping.origins, self.slopes.leading_columns])

    @property
    def counters(self) -> Ints:
        """The columns that are wear counters."""
        mapping = self.graph.mapping
        return mapping.signals.plain[mapping.counters.columns]

    @property
    def pseudo_labels(self) -> int:
        return max(trees.pseudo_labels for trees in self.trees)

    def scores(self, wafers: Wafers) -> Floats:
        """Return the normal scores of all columns but the parts of traces, with 0 for a missing reading."""
        plain = self.graph.mapping.signals.plain
        return self.graph.mapping.scores.select(np.arange(len(plain))).transform(
            wafers.X[:, plain], wafers.regime
        )

    def without_cotraining(self) -> "Model":
        """Return the model with only the graph in its blend, and no sensor that teaches another."""
        mapping = self.graph.mapping
        mapping = replace(mapping, stand_ins=Regression.none(len(mapping.stand_ins.slopes)))
        return replace(
            self, graph=replace(self.graph, teacher=None, mapping=mapping), weights=np.eye(len(PARTS))[0]
        )

    @without_library_threads
    def condition(self, wafers: Wafers, y: Floats) -> "Posterior":
        """Give the model wafers and `y`, which is NaN where unmeasured. Both may have come after the fit."""
        base = self.link.base(wafers)
        y = self.link.forward(y, base.level)
        graph, baseline = (part.condition(part.graph_of(wafers), y) for part in (self.graph, self.baseline))
        return Posterior(self, graph, baseline, y, base)


class Posterior:
    """A model given wafers and their measurements. A wafer's row is its place in the order of joining.

    A measured wafer keeps the inputs that it had when it was given, so after many wafers have joined, `given`
    smooths them a little further.
    """

    def __init__(
        self, model: Model, graph: EnsemblePosterior, baseline: EnsemblePosterior, y: Floats, base: Base
    ) -> None:
        self.model = model
        self._base = base
        self._parts = (graph, baseline)
        self._y = y  # on the model's scale, up to the last wafer that it was given
        self._measured = np.flatnonzero(~np.isnan(y))
        self._held_out: Prediction | None = None

    def __len__(self) -> int:
        return len(self.wafers)

    @without_library_threads
    def given(self, y: Floats) -> "Posterior":
        """Condition on other measurements, without scaling any run again. Wafers beyond `y` are dropped."""
        base = Base(*(values[: len(y)] for values in self._base))
        y = self.model.link.forward(y, base.level)
        graph, baseline = (part.ensemble.condition(part.graph.until(len(y)), y) for part in self._parts)
        return Posterior(self.model, graph, baseline, y, base)

    @without_library_threads
    def without_cotraining(self) -> "Posterior":
        """Condition `Model.without_cotraining` on the same wafers, which are scaled already."""
        model = self.model.without_cotraining()
        taught, baseline = self._parts
        y = np.append(self._y, np.full(len(self) - len(self._y), np.nan))
        graph = replace(taught.graph, mapping=model.graph.mapping, teacher=None)
        return Posterior(model, model.graph.condition(graph, y), baseline, y, self._base)

    def predict(self, rows: Ints) -> Prediction:
        """Estimate the wafers at `rows`, in the target's units."""
        link = self.model.link
        linked = self.on_model_scale(rows)
        level, error = (values[rows] for values in self._base)
        estimate = link.backward(linked.estimate, level)
        slope = link.slope(estimate)
        return replace(
            linked,
            estimate=estimate,
            std=slope * np.hypot(linked.std, error),
            parts=link.backward(linked.parts, level[:, None]),
            effects=slope[:, None] * linked.effects,
        )

    @without_library_threads
    def on_model_scale(self, rows: Ints) -> Prediction:
        """Estimate the wafers at `rows`, on the scale that the model's link leads to."""
        places = np.full(len(self), -1)
        places[self._measured] = np.arange(len(self._measured))
        is_measured = places[rows] >= 0
        if is_measured.all():
            return self._all_held_out()[places[rows]]
        unmeasured = self._unmeasured(rows[~is_measured])
        if not is_measured.any():
            return unmeasured
        both = unmeasured + self._all_held_out()[places[rows[is_measured]]]
        return both[np.argsort(np.argsort(is_measured, kind="stable"))]

    @without_library_threads
    def joined(self, wafers: Wafers) -> "Posterior":
        """Return a copy with more unmeasured wafers. Nothing is factorised."""
        joined = copy(self)
        joined._parts = (copy(self._parts[0]), copy(self._parts[1]))
        joined._base = Base(*map(np.append, self._base, self.model.link.base(wafers)))
        for part in joined._parts:
            part.graph = part.graph.joined(wafers)
        return joined

    def predict_new(self, wafers: Wafers) -> Prediction:
        """Estimate wafers that join the graph for this call only."""
        return self.joined(wafers).predict(len(self) + np.arange(len(wafers)))

    @property
    def wafers(self) -> Wafers:
        """The wafers without their readings, and with time in typical gaps."""
        return self._parts[0].graph.wafers

    def inputs(self, rows: Ints) -> Inputs:
        """Return what the kernels on the graph take of these wafers."""
        return self._parts[0].graph.inputs(rows)

    def overhauls(self) -> dict[int, Mask]:
        """Return, for the column of each long-lived counter, the wafers at which it was reset."""
        counters = self.model.graph.mapping.counters
        resets = self._parts[0].graph.reset_at == self.wafers.time[:, None]
        return {int(self.model.counters[n]): resets[:, n] for n in np.flatnonzero(counters.is_long_lived)}

    @without_library_threads
    def correlation(self, rows: Ints) -> Floats:
        """Return the correlation among the errors of a few unmeasured wafers."""
        return self._parts[0].processes.correlation(self.inputs(rows))

    @without_library_threads
    def prior_covariance(self, a: Inputs, b: Inputs) -> Floats:
        """Return how alike the model takes the wafers with these inputs to be."""
        return self._parts[0].processes.prior_covariance(a, b)

    def _unmeasured(self, rows: Ints) -> Prediction:
        graph, baseline = self._parts
        inputs = graph.graph.inputs(rows)
        labeled_only = baseline.processes.predict(baseline.graph.inputs(rows), has_variances=False)
        moments = [graph.processes.predict(inputs), labeled_only]
        return self._blended(inputs, moments, shares=np.array(1 / len(self.model.trees)))

    def _all_held_out(self) -> Prediction:
        if self._held_out is None:
            graph = self._parts[0]
            groups = find_groups(self.wafers, np.isin(np.arange(len(self)), self._measured))
            moments = [part.processes.held_out(groups) for part in self._parts]
            self._held_out = self._blended(graph.processes.inputs, moments, shares=graph.shares())
        return self._held_out

    def _blended(self, inputs: Inputs, moments: list[Floats], shares: Floats) -> Prediction:
        """Blend the parts, given the members' means, variances and news, and their shares in each wafer."""
        model = self.model
        ((means, variances, news), labeled_only) = moments
        members = zip(model.trees, model.graph.members, means - news, strict=True)
        # Trees learn only at a refit, so they take over what the processes have learned since.
        trees = news + [trees.predict(member, inputs, mean) for trees, member, mean in members]
        parts = (shares * np.array([means, trees, labeled_only[0]])).sum(axis=1).T
        is_extrapolated = inputs.lift != 0
        # Measured wafers alone seldom show what is far out, or that a sensor has changed. So the baseline
        # has no say in either.
        is_beyond_baseline = is_extrapolated | (inputs.taught != 0).any(axis=1)
        return Prediction(
            estimate=np.where(is_beyond_baseline, parts[:, 0], parts @ model.weights),
            std=np.sqrt((shares * (variances + (means - parts[:, 0]) ** 2)).sum(axis=0)),
            parts=parts,
            effects=drivers.effects(model.graph, model.slopes, inputs),
            is_extrapolated=is_extrapolated,
            taught=inputs.taught,
        )
