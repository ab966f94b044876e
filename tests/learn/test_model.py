from dataclasses import dataclass, replace

import numpy as np
import pytest

from vm.learn import saving
from vm.learn.architecture import Architecture
from vm.learn.context.family import ContextFamily
from vm.learn.gp import posterior as solver
from vm.learn.gp.kernels import Same
from vm.learn.layers.family import LayerFamily
from vm.learn.model import fit_model
from vm.learn.wafers import Columns, Wafers

RUN = np.arange(600)


def fitted(wafers, y):
    return fit_model(wafers, y, Columns(np.arange(wafers.X.shape[1]), np.ones(wafers.X.shape[1], bool)))


def plant(seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(600, 6))
    return X, 500 + X[:, :3] @ [4, -3, 2] + rng.normal(size=600)


def rmse(estimate, truth):
    return np.sqrt(np.mean((estimate - truth) ** 2))


@pytest.fixture(scope="module")
def history():
    """Two tools with a wear counter, of which the first 500 runs are known at the fit."""
    X, truth = plant()
    X[:, 5] = RUN // 2 % 130
    wafers, truth = Wafers.of(X, RUN, tool=RUN % 2), truth + X[:, 5] / 20
    y = np.where(RUN % 5 == 0, truth, np.nan)
    return fitted(wafers[:500], y[:500]), wafers, y, truth


@dataclass(frozen=True)
class Weekly(ContextFamily):
    """A family that the package does not know."""

    def describe(self, scaled, rows, scope, context):
        context.labels["weekday"] = (scaled.wafers.time[rows] % 7).astype(int)

    def kernels(self, inputs, scope):
        return {Same("weekday"): 0.1}


@dataclass(frozen=True)
class NextRun(LayerFamily):
    kind = "next"
    count = 1
    reach = (2.0, 0)

    def apply(self, edges, scores, rows):
        return [scores[edges.chain.order[np.minimum(edges.chain.place[rows] + 1, len(scores) - 1)]]]


@pytest.mark.parametrize("part", ["context", "layers"])
def test_a_family_that_is_passed_in_is_learned_and_saved(part):
    X, truth = plant()
    truth += 6 * (np.sin(RUN % 7 * 5) if part == "context" else np.roll(X[:, 4], -1))
    wafers, y = Wafers.of(X, RUN), np.where(RUN % 5 == 0, truth, np.nan)
    parts = {"context": (*Architecture.context, Weekly()), "layers": (NextRun(),)}
    columns = Columns(np.arange(6), np.ones(6, bool))
    model = fit_model(wafers, y, columns, architecture=Architecture(**{part: parts[part]})).model
    assert rmse(saving.loads(saving.dumps(model)).condition(wafers, y).predict(RUN).estimate, truth) < 2
    assert rmse(fitted(wafers, y).predict(RUN).estimate, truth) > 3


def test_a_saved_model_answers_alike(history):
    posterior, wafers, y, _ = history
    restored = saving.loads(saving.dumps(posterior.model)).condition(wafers[:500], y[:500])
    np.testing.assert_array_equal(restored.predict(RUN[:500]).estimate, posterior.predict(RUN[:500]).estimate)


def test_wafers_are_joined_without_a_new_factorisation(history, monkeypatch):
    posterior, wafers, y, truth = history
    kept = posterior.model.condition(wafers[:500], y[:500])
    fresh = posterior.model.condition(wafers[:541], np.where(RUN < 500, y, np.nan)[:541])
    monkeypatch.delattr(solver, "inverse_factor")
    for row in range(500, 541):  # both counters are reset meanwhile
        kept = kept.joined(wafers[[row]])
    expected, got = (each.predict(RUN[490:541]) for each in (fresh, kept))
    np.testing.assert_allclose(got.estimate, expected.estimate, atol=0.1)
    np.testing.assert_allclose(got.std, expected.std, rtol=0.03)
    assert rmse(got.estimate, truth[490:541]) < 1.5


def test_other_measurements_on_a_kept_graph_equal_a_fresh_start(history):
    posterior, wafers, y, _ = history
    y = np.where(RUN % 15 == 0, np.nan, y)
    kept, fresh = posterior.joined(wafers[500:]).given(y), posterior.model.condition(wafers, y)
    np.testing.assert_array_equal(kept.predict(RUN).estimate, fresh.predict(RUN).estimate)


def test_wafers_beyond_the_measurements_leave_no_trace_on_a_kept_graph(history):
    posterior, wafers, y, _ = history
    kept, fresh = posterior.given(y[:300]), posterior.model.condition(wafers[:300], y[:300])
    np.testing.assert_array_equal(kept.predict(RUN[:300]).estimate, fresh.predict(RUN[:300]).estimate)


def busy_line(count, idle_at=()):
    """Runs without lots, whose sensors all follow two states of the tool. The target drifts besides."""
    rng = np.random.default_rng(0)
    run = np.arange(count)
    states = rng.normal(size=(count, 2))
    X = states.repeat(3, axis=1) + 0.2 * rng.normal(size=(count, 6))
    truth = states @ [3, -2] + 5 * np.log1p(run) + 0.3 * rng.normal(size=count)
    return X, run + 5000 * np.isin(run, idle_at).cumsum(), np.where(run % 25 == 0, truth, np.nan)


def assert_alike_alone_and_with_all(posterior, rows):
    alone, with_all = posterior.predict(rows), posterior.predict(np.arange(len(posterior)))[rows]
    np.testing.assert_allclose(alone.parts, with_all.parts, atol=0.01)
    np.testing.assert_allclose(alone.std, with_all.std, rtol=0.01)


def test_late_runs_of_a_tool_that_never_idles_are_estimated_alike_alone_and_with_all():
    X, time, y = busy_line(3000)
    assert_alike_alone_and_with_all(fitted(Wafers.of(X, time), y), np.arange(2951, 2970))


def test_a_sensor_that_sticks_just_before_a_long_idle_is_judged_alike_alone_and_with_all():
    X, time, y = busy_line(1000, idle_at=[810])
    X[800:860, 0] = 0
    posterior = fitted(Wafers.of(X, time), y)
    assert np.isnan(posterior.predict(np.arange(801, 810)).taught).any()
    assert_alike_alone_and_with_all(posterior, np.arange(801, 810))


def test_a_measured_wafer_is_estimated_without_its_measurement(history):
    posterior, wafers, y, _ = history
    rows, altered = np.array([250, 252]), y[:500] + 5 * (RUN[:500] == 250)
    change = (
        posterior.model.condition(wafers[:500], altered).predict(rows).estimate
        - posterior.predict(rows).estimate
    )
    assert abs(change[0]) < 0.01 < abs(change[1])


@pytest.mark.parametrize(("sensor", "least", "most"), [(0, 3, 6), (4, 1, 1.7)])
def test_a_missing_sensor_widens_the_error_as_far_as_it_matters(history, sensor, least, most):
    posterior, wafers, _, _ = history
    X = wafers.X[500:].copy()
    X[:, sensor] = np.nan
    assert least < np.median(posterior.predict_new(replace(wafers[500:], X=X)).std) < most


def test_a_sensor_that_acts_six_runs_later_is_found_and_named():
    X, truth = plant()
    truth[6:] += 5 * X[:-6, 4]
    posterior = fitted(Wafers.of(X, RUN), np.where(RUN % 5 == 0, truth, np.nan))
    prediction = posterior.predict(RUN)
    assert rmse(prediction.estimate, truth) < 2.5
    assert posterior.model.features[prediction.effects.std(axis=0).argmax()] == 4


def test_a_ramp_in_an_idle_sensor_beyond_all_measurements_does_no_harm():
    X, truth = plant()
    X[400:, 3] += np.arange(200) / 10
    posterior = fitted(Wafers.of(X, RUN), np.where((RUN % 5 == 0) & (RUN < 400), truth, np.nan))
    assert rmse(posterior.predict(RUN[400:]).estimate, truth[400:]) < 2


def test_a_large_step_at_a_known_break_leaves_earlier_wafers_alone():
    X, truth = plant()
    truth += 60 * (RUN >= 560)
    posterior = fitted(Wafers.of(X, RUN, era=RUN >= 560), np.where(RUN % 5 == 0, truth, np.nan))
    assert rmse(posterior.predict(RUN[520:]).estimate, truth[520:]) < 2


def test_held_out_errors_tell_the_truth_where_a_few_lots_are_measured():
    claimed, true = np.zeros(2)
    for seed in range(3):
        X, truth = plant(seed)
        rng = np.random.default_rng(seed + 100)
        truth += rng.normal(0, 4, 120)[RUN // 5]  # of each lot, which no label names
        is_measured = np.isin(RUN // 5, rng.choice(120, 20, replace=False))
        errors = fitted(Wafers.of(X, RUN), np.where(is_measured, truth, np.nan)).predict(RUN).estimate - truth
        claimed, true = claimed + np.mean(errors[is_measured] ** 2), true + np.mean(errors[~is_measured] ** 2)
    assert 0.7 < claimed / true < 1.4
