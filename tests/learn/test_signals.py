"""What the model takes from spectra, traces, other sensors, products and controls, on simulated plants."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import RidgeCV

from vm.learn.model import fit_model
from vm.learn.wafers import Columns, Wafers

RUN = np.arange(500)
IS_LATE = RUN >= 400


def fitted(X, y, labels=None, **kinds):
    columns = Columns(np.arange(X.shape[1]), np.ones(X.shape[1], bool))
    return fit_model(Wafers.of(X, np.arange(len(X)), **labels or {}), y, replace(columns, **kinds))


def rmse(estimate, truth):
    return np.sqrt(np.mean((estimate - truth) ** 2))


def plant(seed=0):
    """The noise is 1, and the spread 5.5."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(500, 6))
    return rng, X, 200 + X[:, :3] @ [4, -3, 2] + rng.normal(size=500)


def test_a_faint_band_under_a_large_baseline_is_learned_as_well_as_by_ridge_regression():
    rng, axis = np.random.default_rng(1), np.linspace(-1, 1, 200)
    amounts = rng.normal(size=(150, 5))
    bands = np.exp(-(((axis - np.linspace(-0.6, 0.6, 5)[:, None]) / 0.3) ** 2))
    X = (
        rng.normal(size=(150, 2)) @ [np.ones(200), axis]
        + 0.01 * amounts @ bands
        + rng.normal(0, 1e-4, (150, 200))
    )
    truth = amounts[:, 2] + rng.normal(0, 0.1, 150)
    known = np.arange(150) % 3 == 0
    rival = RidgeCV(np.logspace(-8, 2, 20)).fit(X[known], truth[known]).predict(X)
    X[1, 7], X[2, 9] = np.nan, 1e6  # neither spoils its spectrum
    estimate = fitted(X, np.where(known, truth, np.nan)).predict(np.arange(150)).estimate
    assert rmse(estimate, truth) < 1.3 * rmse(rival[~known], truth[~known]) < 0.2
    np.testing.assert_allclose(estimate[1:3], truth[1:3], atol=0.4)


def test_traces_whose_shape_does_not_matter_cost_nothing():
    rng, X, truth = plant()
    y = np.where(RUN % 8 == 0, truth, np.nan)
    trace = np.repeat(np.arange(9), [6, *[16] * 8])
    with_parts = fitted(np.c_[X, rng.normal(size=(500, 128))], y, trace=trace)
    assert rmse(with_parts.predict(RUN).estimate, truth) < 1.02 * rmse(
        fitted(X, y).predict(RUN).estimate, truth
    )


def redundant_plant():
    """The last three sensors see what the first does, with noise."""
    rng, X, truth = plant(2)
    X[:, 3:] = X[:, :1] + rng.normal(0, 0.3, (500, 3))
    return X, truth, np.where((RUN % 4 == 0) & ~IS_LATE, truth, np.nan)


@pytest.mark.parametrize(
    ("change", "most"),
    [
        (lambda x: x - 2.5, 1.25),
        (lambda x: 2.5 * x, 1.7),
        (lambda x: 0 * x + 0.5, 1.7),
        (lambda x: x * np.nan, 1.5),
    ],
    ids=["recalibrated", "rescaled", "stuck", "lost"],
)
def test_the_other_sensors_teach_one_that_has_changed(change, most):
    X, truth, y = redundant_plant()
    X[IS_LATE, 0] = change(X[IS_LATE, 0])
    posterior = fitted(X, y)
    prediction = posterior.predict(RUN[IS_LATE])
    assert rmse(prediction.estimate, truth[IS_LATE]) < most
    untaught = posterior.model.without_cotraining().condition(Wafers.of(X, RUN), y).predict(RUN[IS_LATE])
    np.testing.assert_allclose(
        posterior.without_cotraining().predict(RUN[IS_LATE]).estimate, untaught.estimate
    )
    assert rmse(untaught.estimate, truth[IS_LATE]) > 1.3 * most
    named = posterior.model.features[np.flatnonzero((prediction.taught != 0).mean(axis=0) > 0.5)]
    assert named.tolist() == ([] if np.isnan(X[-1, 0]) else [0])


def test_a_recalibration_after_the_fit_is_found_as_the_wafers_join():
    X, truth, y = redundant_plant()
    X[420:, 0] += 2.5
    wafers = Wafers.of(X, RUN)
    kept = fitted(X[:400], y[:400])
    for start in range(400, 500, 20):
        kept = kept.joined(wafers[start : start + 20])
    at_once = kept.model.condition(wafers[:400], y[:400]).joined(wafers[400:])
    np.testing.assert_allclose(
        kept.predict(RUN[400:]).estimate, at_once.predict(RUN[400:]).estimate, atol=1e-3
    )
    assert rmse(kept.predict(RUN[400:]).estimate, truth[400:]) < 1.25


def test_a_move_that_takes_a_few_runs_to_settle_is_the_process_and_moves_the_estimate():
    X, truth, y = redundant_plant()
    move = -3.5 * (1 - 0.35 ** np.arange(1, 101))
    X[IS_LATE, 0] += move
    prediction = fitted(X, y).predict(RUN[IS_LATE])
    assert not prediction.taught.any()
    assert np.mean(prediction.estimate - truth[IS_LATE]) < 0.5 * 4 * move.mean()


def test_a_step_that_fades_is_not_corrected_for_good():
    X, truth, y = redundant_plant()
    X[400:, 0] += 3 * np.clip((45 - np.arange(100)) / 20, 0, 1)
    posterior = fitted(X, y)
    assert posterior.predict(RUN[400:405]).taught.any(axis=1).all()
    assert rmse(posterior.predict(RUN[450:]).estimate, truth[450:]) < 1.5


@pytest.mark.parametrize(
    ("columns", "effect"), [([0, 3, 4, 5], 4), ([1], -3)], ids=["seen by all", "seen by one"]
)
def test_a_real_step_still_moves_the_estimate(columns, effect):
    X, truth, y = redundant_plant()
    X[400:, columns] += 1.5
    truth[400:] += 1.5 * effect
    prediction = fitted(X, y).predict(RUN[400:])
    assert not prediction.taught.any()
    assert abs((prediction.estimate - truth[400:]).mean()) < 0.25 * abs(1.5 * effect)


def test_a_declared_law_holds_far_beyond_the_measured_range():
    rng = np.random.default_rng(3)
    pressure, speed = rng.normal(10, 0.3, (2, 500))
    pressure[IS_LATE] += 4
    truth = 3 * pressure * speed + rng.normal(size=500)
    X, y = np.c_[pressure, speed, pressure * speed], np.where((RUN % 5 == 0) & ~IS_LATE, truth, np.nan)
    estimate = fitted(X, y, is_linear=np.array([False, False, True])).predict(RUN[IS_LATE]).estimate
    assert rmse(estimate, truth[IS_LATE]) < 0.05 * 120


@pytest.mark.parametrize("told_by", ["nominal", "time", "time with an overhead", "two settings"])
def test_forty_products_share_one_model(told_by):
    rng, X, plain = plant(4)
    product = rng.integers(40, size=100).repeat(5)
    time, rate = np.exp(rng.uniform([[3], [0]], [[5], [1]], (2, 40)))[:, product]
    level = time * rate if told_by == "two settings" else time
    truth = level * plain / 200
    settings = [time + 15 * (told_by == "time with an overhead"), rate]
    y = np.where(rng.random(500) < 0.2, truth, np.nan)
    posterior = fitted(
        np.c_[X, *settings], y, {"context": product}, nominal=6 if told_by == "nominal" else None
    )
    prediction = posterior.predict(RUN)
    assert rmse(prediction.estimate / truth, 1) < 1.8 / 200
    assert np.corrcoef(prediction.std, level)[0, 1] > 0.8


def test_a_product_that_came_after_the_fit_starts_from_the_others():
    _, X, plain = plant(5)
    product = np.where(IS_LATE, 99, RUN // 10 % 8)
    nominal = 100.0 + 40 * (product % 11)
    truth = nominal * plain / 200
    X = np.c_[X, nominal]
    posterior = fitted(
        X[:400], np.where(RUN % 4 == 0, truth, np.nan)[:400], {"context": product[:400]}, nominal=6
    )
    new = Wafers.of(X, RUN, context=product)[400:]
    assert rmse(posterior.predict_new(new).estimate / truth[400:], 1) < 1.6 / 200


@pytest.mark.parametrize(("lag", "is_declared"), [(3, False), (12, False), (3, True)])
def test_a_controllers_next_move_teaches_nothing(lag, is_declared):
    rng, X, truth = plant(6)
    truth += np.cumsum(rng.normal(0, 0.2, 500))
    known, knob = RUN % 6 == 0, np.zeros(500)
    for n in RUN:
        knob[n] = knob[n - 1] - 0.2 * (truth[n - lag] - 200) * (n >= lag and known[n - lag])
        truth[n] += 2 * knob[n]
    flags = (np.arange(7) == 6) & is_declared
    errors = (
        fitted(np.c_[X, knob], np.where(known, truth, np.nan), is_control=flags, is_linear=flags)
        .predict(RUN)
        .estimate
        - truth
    )
    assert rmse(errors[~known], 0) < min(1.7, 1.3 * rmse(errors[known], 0))
