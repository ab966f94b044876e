import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor

from vm.learn.classic import SelfTrainingRegressor
from vm.learn.classic.jackknife import Jackknife

rng = np.random.default_rng(0)
X = np.r_[rng.normal(size=20), np.linspace(-10, 10, 100)][:, None]
Y = np.r_[2 * X[:20, 0] + rng.normal(size=20), np.full(100, np.nan)]


def self_trained_line(selection, **options):
    return SelfTrainingRegressor(LinearRegression(), selection=selection, random_state=0, **options).fit(X, Y)


@pytest.mark.parametrize("selection", ["confident", "all", "weighted"])
def test_known_failure_a_least_squares_line_learns_nothing_from_itself(selection):
    model = self_trained_line(selection)
    assert model.pseudo_weights_.any()
    np.testing.assert_allclose(model.predict(X), LinearRegression().fit(X[:20], Y[:20]).predict(X))


def test_a_line_is_most_confident_among_its_measurements():
    chosen = self_trained_line("confident", rounds=2, batch=0.05).pseudo_weights_ > 0
    assert chosen.sum() == 10
    assert np.abs(X[chosen]).max() < 3
    weights = self_trained_line("weighted", rounds=1).pseudo_weights_[20:]
    assert weights[50] > 2 * max(weights[0], weights[-1])


def test_labelling_all_is_a_refit_on_its_own_estimates():
    learner = KNeighborsRegressor(3)
    labels = np.where(np.isnan(Y), learner.fit(X[:20], Y[:20]).predict(X), Y)
    model = SelfTrainingRegressor(learner, selection="all", rounds=1).fit(X, Y)
    np.testing.assert_allclose(model.predict(X), learner.fit(X, labels).predict(X))


def test_a_jackknife_on_a_mean_gives_the_textbook_jackknife():
    y = Y[:20]
    jackknife = Jackknife(LinearRegression(), 0 * X, Y, seed=0, folds=20)
    np.testing.assert_allclose(jackknife.variance(0 * X), y.var(ddof=1) / 20)
    np.testing.assert_allclose(jackknife.errors, (y.sum() - y) / 19 - y)


def test_an_unknown_selection_is_refused():
    with pytest.raises(ValueError, match="'best'"):
        self_trained_line("best")
