import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.mixture import GaussianMixture

from vm.learn.classic import ClusterThenLabelRegressor, GaussianMixtureRegressor

EXACT = {"pooling": 1e-9, "ridge": 1e-9, "tol": 1e-10, "max_iter": 300, "random_state": 0}
rng = np.random.default_rng(0)
MODE = np.arange(300) % 2
X = rng.normal(size=(300, 2)) + 2.0 * MODE[:, None]
TRUTH = np.where(MODE, 3 - X[:, 0], X[:, 1]) + rng.normal(0, 0.5, 300)
Y = np.where(np.arange(300) < 40, TRUTH, np.nan)


def test_one_component_is_the_least_squares_line_around_the_mean_of_all_wafers():
    model = GaussianMixtureRegressor(components=1, **EXACT).fit(X, Y)
    np.testing.assert_allclose(model.predict(X), LinearRegression().fit(X[:40], Y[:40]).predict(X), atol=1e-6)
    np.testing.assert_allclose(model.components_[0].mean, X.mean(axis=0))


def test_with_all_measured_it_is_the_usual_joint_mixture():
    joint = np.column_stack([X, TRUTH])
    usual = GaussianMixture(2, tol=1e-10, reg_covar=0, max_iter=300, random_state=0).fit(joint)
    model = GaussianMixtureRegressor(components=2, **EXACT).fit(X, TRUTH)
    assert model.log_likelihoods_[-1] == pytest.approx(usual.score(joint), abs=1e-6)


def test_em_never_lowers_the_likelihood():
    steps = np.diff(GaussianMixtureRegressor(components=2, **EXACT).fit(X, Y).log_likelihoods_)
    assert len(steps) > 5
    assert steps.min() > -1e-8


@pytest.mark.parametrize(
    "model",
    [
        ClusterThenLabelRegressor(clusters=2, random_state=0),
        GaussianMixtureRegressor(components=2, pooling=1e-9, random_state=0),
    ],
)
def test_unmeasured_wafers_put_the_boundary_in_the_gap(model):
    points = np.r_[np.linspace(0, 3, 50), np.linspace(6, 9, 50)][:, None]
    truth = np.repeat([0.0, 1.0], 50)
    measured = [0, 1, 2, 50, 51, 52]
    y = np.where(np.isin(np.arange(100), measured), truth, np.nan)
    points[measured[:3], 0] -= 2  # off centre, so that halfway between the measurements is inside a cluster
    assert model.fit(points[measured], y[measured]).score(points, truth) < 0.8
    assert model.fit(points, y).score(points, truth) > 0.99


def test_a_cluster_without_measurements_gets_the_overall_fit():
    points, y = [[0], [0.1], [5], [5.1], [9], [9.1]], [1, 3, 8, np.nan, np.nan, np.nan]
    model = ClusterThenLabelRegressor(clusters=3, random_state=0).fit(points, y)
    np.testing.assert_allclose(model.predict([[0], [5], [9]]), [2, 8, 4])
