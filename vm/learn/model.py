"""The whole model: an ensemble on the graph, a labeled-only one, co-trained trees, and their blend."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from vm.learn import drivers
from vm.learn.architecture import Architecture
from vm.learn.arrays import Floats, Ints, evenly
from vm.learn.cotraining.trees import ViewTrees
from vm.learn.ensemble import EnsemblePosterior, fit_ensemble
from vm.learn.features.mapping import FeatureMap
from vm.learn.folds import find_folds
from vm.learn.link import Link
from vm.learn.posterior import PARTS, Model, Posterior, Prediction
from vm.learn.settings import Settings
from vm.learn.threads import in_threads, without_library_threads
from vm.learn.views import find_views
from vm.learn.wafers import Columns, Wafers

__all__ = ["FEWEST_MEASUREMENTS", "PARTS", "Model", "Posterior", "Prediction", "fit_model"]

FEWEST_MEASUREMENTS = 8
_SAMPLE = 300  # unmeasured wafers that may get a pseudo-label
_ENOUGH_TO_TELL = 50  # measurements; with fewer, a verdict against the blend is mostly chance
_USUAL_STD = 0.75  # the quantile beyond which an error counts less for having been expected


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
    architecture: Architecture | None = None,
) -> Posterior:
    """Learn from `y`, which is NaN where unmeasured. The result's `model` is what is worth saving."""
    settings = settings or Settings()
    architecture = architecture or Architecture()
    measured = np.flatnonzero(~np.isnan(y))
    unmeasured = np.flatnonzero(np.isnan(y))
    folds = find_folds(wafers, ~np.isnan(y), settings.folds)
    link = Link.fit(wafers[measured], y[measured], columns)
    base = link.base(wafers)
    y = link.forward(y, base.level)

    def fit_part(has_graph: bool) -> EnsemblePosterior:
        is_taught = has_graph and rounds > 0
        return fit_ensemble(
            wafers, y, columns, folds, settings, architecture, has_graph=has_graph, is_taught=is_taught
        )

    graph, baseline = in_threads(fit_part, (True, False), is_large=True)
    mapping = graph.ensemble.mapping
    members = graph.ensemble.members
    views = views or _found_views(mapping, wafers, columns)

    # Each member labels a sample of the unmeasured wafers, blind to its fold, as its trees must be.
    sample = unmeasured[evenly(len(unmeasured), _SAMPLE)]
    left_out = [np.flatnonzero(folds == n) for n in range(len(members))]
    inputs = graph.processes.inputs
    values = y[np.concatenate([measured, sample])]
    teachers = np.tile(values, (len(members), 1))
    if len(sample):
        inputs += graph.graph.inputs(sample)
        teachers[:, len(measured) :] = [*graph.processes.means_without(inputs[len(measured) :], left_out)]
    by_input = [
        np.flatnonzero(np.isin(mapping.selection.sources, np.flatnonzero(np.isin(mapping.origins, view))))
        for view in views
    ]

    def fit_trees(number: int) -> ViewTrees:
        seen = np.delete(np.arange(len(values)), left_out[number])
        given = inputs[seen], values[seen], teachers[number, seen]
        return ViewTrees.fit(members[number], *given, by_input, rounds=rounds, seed=seed)

    trees = in_threads(fit_trees, range(len(members)), is_large=True)  # XGBoost releases the interpreter

    some = evenly(len(values), 2 * _SAMPLE)
    slopes = drivers.fit_slopes(graph.ensemble, inputs[some], teachers.mean(axis=0)[some])
    plain = [own for view in views if len(own := view[columns.trace[view] == 0])]
    model = Model(
        link, graph.ensemble, baseline.ensemble, trees, plain, np.array(settings.blend_prior), slopes
    )
    held_out = Posterior(model, graph, baseline, y, base).on_model_scale(measured)
    weights = blend_weights(held_out.parts - y[measured, None], held_out.std, settings)
    return Posterior(replace(model, weights=weights), graph, baseline, y, base)


def blend_weights(errors: Floats, std: Floats, settings: Settings) -> Floats:
    """Weigh the parts by their held-out `errors` (wafers, parts): Bayesian model averaging, tempered.

    The last part is the baseline, which has all the weight if the blend is a standard error worse.
    """
    # A regime's only measurement has a huge error, which must not decide.
    errors = (errors / np.maximum(std, np.quantile(std, _USUAL_STD))[:, None]).round(6)
    mse = np.mean(errors**2, axis=0)
    weights: Floats = softmax(np.log(settings.blend_prior) - np.sqrt(len(errors)) * np.log(mse + 1e-12))
    excess = (errors @ weights) ** 2 - errors[:, -1] ** 2
    if len(errors) >= _ENOUGH_TO_TELL and excess.mean() >= excess.std() / np.sqrt(len(errors)):
        return np.eye(1, len(weights), len(weights) - 1).ravel()
    return weights


def _found_views(mapping: FeatureMap, wafers: Wafers, columns: Columns) -> list[Ints]:
    """Split the kept features into views."""
    sample = wafers[evenly(len(wafers), 1000)]
    features = mapping.features
    scores = mapping.scores.select(features).transform(
        mapping.signals.values(sample)[:, features], sample.regime
    )
    return [
        np.unique(mapping.origins[view])
        for view in find_views(scores, columns.sensor[mapping.origins].tolist())
    ]
