"""The pipeline's small rules, each on a case whose answer is known."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from vm.config import Limits
from vm.estimate.intervals import Calibration
from vm.estimate.picks import choose
from vm.estimate.screening import screen
from vm.history.routes import usual_routes
from vm.history.window import Window
from vm.results.comparison import gain
from vm.schemas.names import SEPARATOR


def test_a_run_that_skips_or_reorders_belongs_to_the_usual_route():
    routes = ["123"] * 30 + ["456"] * 50 + ["45", "465", "13", "4567", "8"]
    found = usual_routes(pd.Series([SEPARATOR.join(route) for route in routes]))
    plain = {route.replace(SEPARATOR, ""): tool.replace(SEPARATOR, "") for route, tool in found.items()}
    assert plain == {
        "123": "123",
        "13": "123",
        "456": "456",
        "45": "456",
        "465": "456",
        "4567": "456",
        "8": "8",
    }


def gross_rows(change):
    """Screen 60 measurements near 100, with a standard deviation of 1, that follow the first sensor."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 20))
    values = 100 + 0.8 * X[:, 0] + rng.normal(0, 0.6, 60)
    change(values, X)
    runs = pd.DataFrame({"tool": [""] * 60, "context": ""})
    measurements = pd.DataFrame({"row": range(60), "target": "t", "value": values, "decision": ""})
    return list(screen(Window(runs, [], X, measurements), "t").query("reason != ''")["row"])


@pytest.mark.parametrize(
    ("rows", "added", "sensor", "gross"),
    [
        ([30], 2600, 0, [30]),  # 27 times the norm
        ([0], 2600, 0, [0]),
        ([30], 2600, 9, [30]),  # odd sensors do not explain that much
        ([30, 31, 32], 2600, 0, [30, 31, 32]),
        ([30], 12, 0, [30]),
        ([30], 12, 12, []),  # the sensors bear it out
        ([30, 31], 12, 0, []),  # a neighbour does
        ([0, 1], 12, 0, []),
        (range(50, 60), 3, 0, []),  # a lasting shift
        (range(54, 60), 2600, 0, []),  # a lasting change of level, however large
    ],
)
def test_gross_measurements_are_told_from_real_excursions(rows, added, sensor, gross):
    def change(values, X):
        values[list(rows)] += added
        X[list(rows), 0] += sensor

    assert gross_rows(change) == gross


def calibrated(errors):
    return Calibration.learn(errors, np.zeros(len(errors), dtype=int))


def test_intervals_keep_their_promise_on_heavy_tails_in_each_regime():
    rng, regime = np.random.default_rng(0), np.arange(120) % 2
    covered = []
    for _ in range(100):
        past, new = rng.standard_t(3, size=(2, 120)) * (1 + regime)
        calibration = Calibration.learn(past, regime)
        covered.append(np.abs(new) <= calibration.stretch(0.9) * calibration.widened(np.ones(120), regime))
    assert np.mean(covered) == pytest.approx(0.9, abs=0.015)
    np.testing.assert_allclose(np.reshape(covered, (-1, 2)).mean(axis=0), 0.9, atol=0.035)


def test_six_residuals_promise_nothing():
    assert np.isnan(calibrated(np.ones(6)).stretch(0.95))


def test_the_risk_of_being_out_of_spec_matches_the_normal_answer():
    calibration = calibrated(norm.ppf(np.linspace(0.002, 0.998, 250)))
    risk = calibration.out_of_spec(np.array([10.0, 12, 14]), np.full(3, 2.0), Limits(lower=8, upper=14))
    np.testing.assert_allclose(risk, norm.cdf([-1, -2, -3]) + norm.sf([2, 1, 0]), atol=0.01)


def test_the_first_pick_removes_most_variance_and_the_others_spread_out():
    place = np.array([0, 0.1, 0.2, 0.3, 5, 5.1, 5.2, 9])
    doubt = np.exp(-np.abs(place[:, None] - place)) + 0.1 * np.eye(8)

    def left_after(pick):
        rest = np.delete(np.arange(8), pick)
        return np.sum(np.diag(doubt)[rest] - doubt[pick, rest] ** 2 / doubt[pick, pick]) + doubt[pick, pick]

    picks = choose(doubt, np.array([0.9, 0, 0, 0, 0, 0, 0, 0]), -np.arange(8), 4)
    assert left_after(picks[0][0]) == pytest.approx(min(map(left_after, range(7))))
    assert picks[1:] == [(7, "routine"), (0, "at risk"), (5, "informative")]
    assert all(a != b for (a, _), (b, _) in combinations(choose(doubt, np.zeros(8), np.arange(8), 20), 2))


def test_the_verdict_needs_more_than_chance():
    rng, truth = np.random.default_rng(0), pd.Series(np.zeros(200))

    def verdict(ratio):
        return gain(truth, truth + rng.normal(0, ratio, 200), truth + rng.normal(0, 1, 200)).verdict

    assert (verdict(0.6), verdict(1.6)) == ("helps", "hurts")
    assert [verdict(1) for _ in range(100)].count("no clear difference") >= 88


def test_without_any_sensor_a_lone_far_measurement_is_gross():
    values = np.append(np.random.default_rng(0).normal(100, 1, 29), 120)
    measured = pd.DataFrame({"target": "t", "row": range(30), "value": values, "decision": ""})
    window = Window(pd.DataFrame({"tool": [""] * 30, "context": ""}), [], np.zeros((30, 0)), measured)
    assert np.flatnonzero(screen(window, "t")["reason"] != "").tolist() == [29]
