import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.datasets import make_moons
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from vm.learn.classic import HarmonicRegressor, LaplacianRegressor, RbfBasis, RelevanceEmbedding

rng = np.random.default_rng(0)
X = rng.uniform(size=(60, 2))
Y = np.where(np.arange(60) < 12, np.sin(4 * X[:, 0]) + X[:, 1], np.nan)
WIDTH = 0.2


def dense_laplacian(neighbours=None, radius=None):
    distances = cdist(X, X) + np.diag(np.full(60, np.inf))
    is_linked = distances <= (radius or np.sort(distances)[:, [neighbours - 1]])
    weights = np.exp(-0.5 * (distances / WIDTH) ** 2) * (is_linked | is_linked.T)
    return np.diag(weights.sum(axis=1)) - weights


@pytest.mark.parametrize("graph", [{"neighbours": 6}, {"radius": 0.3}])
def test_the_harmonic_solution_matches_the_closed_form(graph):
    L = dense_laplacian(**graph)
    expected = np.r_[Y[:12], np.linalg.solve(L[12:, 12:], -L[12:, :12] @ Y[:12])]
    np.testing.assert_allclose(
        HarmonicRegressor(width=WIDTH, **graph).fit(X, Y).predict(X), expected, atol=1e-7
    )


def test_wafers_cut_off_from_every_measurement_get_the_mean():
    points, y = [[0], [1], [2], [50], [51], [90]], [1, 3, np.nan, np.nan, np.nan, np.nan]
    model = HarmonicRegressor(radius=1.5).fit(points, y)
    np.testing.assert_allclose(model.predict([*points, [50.5], [200]]), [1, 3, 3, 2, 2, 2, 2, 2])


def test_the_laplacian_regressor_minimises_its_stated_loss():
    model = LaplacianRegressor(FunctionTransformer(), alpha=0.1, smoothness=2, neighbours=6, width=WIDTH)
    L, design = dense_laplacian(neighbours=6), np.column_stack([X, np.ones(60)])
    penalty = np.diag([0.1, 0.1, 0]) + 2 * 12 * design.T @ L @ design / (np.trace(L) / 2)
    line = np.linalg.solve(design[:12].T @ design[:12] + penalty, design[:12].T @ Y[:12])
    assert model.fit(X, Y).predict([[2, 3]]) == pytest.approx(line @ [2, 3, 1])


@pytest.mark.parametrize(
    "model",
    [
        HarmonicRegressor(neighbours=7),
        LaplacianRegressor(RbfBasis(width=0.3, random_state=0), alpha=1e-4, smoothness=30, neighbours=7),
    ],
)
def test_two_measurements_label_two_moons_and_new_wafers_on_them(model):
    points, truth = make_moons(200, noise=0.04, shuffle=False, random_state=0)
    new, new_truth = make_moons(100, noise=0.04, random_state=1)
    y = np.full(200, np.nan)
    y[[0, 100]] = truth[[0, 100]]
    alone = clone(model).fit(points[[0, 100]], y[[0, 100]])
    assert np.mean((alone.predict(new) > 0.5) == new_truth) < 0.8
    assert np.mean((model.fit(points, y).predict(new) > 0.5) == new_truth) > 0.98


def test_the_embedding_rescues_a_graph_from_irrelevant_sensors_whatever_their_units():
    points = np.random.default_rng(0).normal(size=(300, 40))
    y = np.where(np.arange(300) < 80, points[:, 0], np.nan)
    assert HarmonicRegressor().fit(points, y).score(points[80:], points[80:, 0]) < 0.4
    model = make_pipeline(RelevanceEmbedding(components=3), HarmonicRegressor())
    estimates = model.fit(points, y).predict(points)
    assert model.score(points[80:], points[80:, 0]) > 0.75
    rescaled = points * np.logspace(-6, 6, 40)
    np.testing.assert_allclose(model.fit(rescaled, y).predict(rescaled), estimates, atol=1e-6)
