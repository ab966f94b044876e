import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from vm.learn import VirtualMetrologyRegressor


def drifting(seed=0, wafers=260, measured=40):
    """A tool state that drifts too fast for the measurements to follow, read by six noisy sensors."""
    rng, time = np.random.default_rng(seed), np.arange(float(wafers))
    truth = np.sin(time / 3.5) + np.sin(time / 8)
    X = truth[:, None] + rng.normal(0, 2, (wafers, 6))
    y = np.full(wafers, np.nan)
    rows = rng.choice(wafers, measured, replace=False)
    y[rows] = truth[rows] + rng.normal(0, 0.2, measured)
    return X, y, time, truth


def fit(X, y, time, **parameters):
    return VirtualMetrologyRegressor(random_state=0, **parameters).fit(X, y, time=time)


@pytest.fixture(scope="module")
def model():
    return fit(*drifting()[:3])


def test_unmeasured_wafers_lower_the_error_where_they_carry_the_tools_state(model):
    X, y, time, truth = drifting()
    is_measured = ~np.isnan(y)
    alone = fit(X[is_measured], y[is_measured], time[is_measured])
    without = alone.predict(X[~is_measured], time=time[~is_measured])
    baseline = fit(X, y, time, part="baseline").transduction_[~is_measured]
    errors = [
        np.mean((got - truth[~is_measured]) ** 2) for got in (model.transduction_[~is_measured], baseline)
    ]
    assert errors[0] < 0.8 * errors[1]
    assert not np.allclose(without, model.transduction_[~is_measured])
    assert alone.n_pseudo_labels_ == 0
    assert 110 <= model.n_pseudo_labels_ <= 230


def test_the_baseline_of_a_wafer_sees_no_other_unmeasured_wafer():
    X, y, time, _ = drifting()
    watched = np.flatnonzero(np.isnan(y))[::2]
    disturbed = X.copy()
    disturbed[np.flatnonzero(np.isnan(y))[1::2]] += 5
    first, second = (fit(given, y, time, part="baseline").transduction_[watched] for given in (X, disturbed))
    np.testing.assert_array_equal(first, second)


def test_new_wafers_after_the_fit_are_predicted():
    X, y, time, truth = drifting(wafers=400, measured=70)
    new = fit(X[:300], y[:300], time[:300]).predict(X[300:], time=time[300:])
    assert np.mean((new - truth[300:]) ** 2) < 0.5 * truth.var()


def test_two_models_built_first_and_fitted_afterwards_agree(model):
    X, y, time, _ = drifting()
    np.random.seed(1)
    np.testing.assert_array_equal(clone(model).fit(X, y, time=time).transduction_, model.transduction_)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_results_scale_with_the_units(model, unit):
    X, y, time, _ = drifting()
    scaled = fit(X * [1, 1e-6, 1e6, 3, 7, 0.1] + 40, unit * (y + 5), time * 60 + 1e9).transduction_
    np.testing.assert_allclose(scaled / unit - 5, model.transduction_, atol=1e-5)


def test_the_order_of_rows_and_columns_does_not_matter(model):
    X, y, time, _ = drifting()
    order = np.random.default_rng(0).permutation(len(y))
    shuffled = fit(X[order, ::-1], y[order], time[order]).transduction_
    np.testing.assert_allclose(shuffled, model.transduction_[order], atol=1e-5)


@pytest.mark.parametrize("value", [0.0, 7.5])
def test_a_constant_target_comes_back(value):
    X, y, time, _ = drifting(wafers=80, measured=12)
    np.testing.assert_allclose(fit(X, y * 0 + value, time).transduction_, value, atol=1e-6)


def test_a_sensor_that_only_jittered_and_then_moves_gives_a_sane_estimate():
    X, y, time, _ = drifting(wafers=120, measured=20)
    X[:, 0] = 100 + 1e-13 * np.random.default_rng(0).normal(size=120)
    model, new = fit(X, y, time), np.array([[100.0, 0, 0, 0, 0, 0], [100.1, 0, 0, 0, 0, 0]])
    usual, moved = (model.predict(row[None], time=[121.0])[0] for row in new)
    assert moved == pytest.approx(usual, abs=0.01)


def test_without_times_similarity_edges_alone_find_a_tools_modes():
    rng = np.random.default_rng(0)
    mode = rng.integers(4, size=500)
    X = rng.normal(0, 1, (4, 30))[mode] + rng.normal(0, 1.3, (500, 30))
    truth = np.array([0.0, 3, -2, 1])[mode]
    y = np.where(np.arange(500) < 30, truth, np.nan)
    estimate, baseline = (
        np.mean((fit(X, y, None, part=p).transduction_ - truth) ** 2) for p in ("estimate", "baseline")
    )
    assert estimate < 0.9 * baseline


def test_a_view_of_pure_noise_does_no_harm():
    errors = np.zeros(2)
    for seed in range(4):
        X, y, time, truth = drifting(seed)
        X[:, 3:] = np.random.default_rng(seed + 100).normal(size=(len(X), 3))
        model = fit(X, y, time, views=[[0, 1, 2], [3, 4, 5]])
        prediction = model.posterior_.predict(np.arange(len(y)))
        errors += [np.mean((got - truth) ** 2) for got in (prediction.estimate, prediction.baseline)]
    assert errors[0] <= 1.02 * errors[1]


def test_too_few_measurements_are_refused():
    with pytest.raises(ValueError, match="4 measurements in 260 samples, and 8 are needed"):
        fit(*drifting(measured=4)[:3])


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(400, 2)), columns=["force", "flow"])
    product, tool = rng.integers(25, size=400), np.arange(400) % 2 + 1
    truth = 3 * X["force"] + rng.normal(0, 5, 25)[product] + 30 * tool + rng.normal(0, 0.5, 400)
    X["product"] = [f"P{number}" for number in product]
    time = pd.Series(pd.date_range("2025-11-01", periods=400, freq="15min", tz="America/Chicago"))
    y = truth.where(np.arange(400) % 3 > 0)[:200]
    model = VirtualMetrologyRegressor(random_state=0).fit(X[:200], y, time=time[:200], tool=tool[:200])
    return model, X[200:], {"time": time[200:], "tool": tool[200:]}, truth[200:].to_numpy()


def test_a_table_with_text_gets_estimates_and_intervals_that_fit_its_errors(table):
    model, X, labels, truth = table
    estimate, std = model.predict(X, **labels, return_std=True)
    lower, upper = model.predict_interval(X, **labels, coverage=0.8).T
    rmse = np.sqrt(np.mean((estimate - truth) ** 2))
    assert rmse < 1
    assert 0.7 * rmse < std.mean() < 1.5 * rmse
    assert 0.7 < np.mean((lower <= truth) & (truth <= upper)) < 0.95
    assert model.score(X, np.where(np.arange(200) % 2, truth, np.nan), **labels) > 0.95


def test_labels_and_times_may_come_in_another_form(table):
    model, X, labels, _ = table
    expected, in_seoul = model.predict(X, **labels), list(labels["time"].dt.tz_convert("Asia/Seoul"))
    for tool in (labels["tool"] * 1.0, pd.Categorical(labels["tool"].astype(str))):
        np.testing.assert_array_equal(model.predict(X, time=in_seoul, tool=tool), expected)


def test_predict_must_have_the_labels_of_the_fit(table):
    model, X, labels, _ = table
    naive = labels["time"].dt.tz_localize(None)
    for name, value in (("tool", None), ("time", None), ("time", naive), ("lot", labels["tool"])):
        with pytest.raises(ValueError, match=f"For {name}, fit was given"):
            model.predict(X, **labels | {name: value})


def test_a_count_stays_within_its_limits():
    X, y, time, _ = drifting()
    counts = np.floor(np.exp(y))
    free, bounded = (fit(X, counts, time, limits=(low, np.inf)) for low in (-np.inf, 0))
    assert free.predict_interval(X, time=time + 260).min() < 0
    assert bounded.predict_interval(X, time=time + 260).min() == 0
    assert bounded.transduction_.min() >= 0
