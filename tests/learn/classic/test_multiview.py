import numpy as np
from sklearn.linear_model import LinearRegression

from vm.learn.classic import MultiViewRegressor

VIEWS = [list(view) for view in np.arange(36).reshape(3, 12)]


def redundant_views(seed):
    """Each view has one good sensor among eleven useless ones, and few measurements to tell which."""
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=400)
    X = rng.normal(size=(400, 36))
    X[:, ::12] = truth[:, None] + 0.4 * X[:, ::12]
    return X, np.where(np.arange(400) < 24, truth + rng.normal(0, 0.5, 400), np.nan), truth


def fit(X, y, **options):
    return MultiViewRegressor(LinearRegression(), views=VIEWS, random_state=0, **options).fit(X, y)


def test_independent_sufficient_views_beat_their_supervised_form():
    errors = [
        [1 - fit(X, y, rounds=rounds, weight=0.1).score(X, truth) for rounds in (0, 1)]
        for X, y, truth in map(redundant_views, range(5))
    ]
    alone, taught = np.mean(errors, axis=0)
    assert taught < 0.9 * alone


def test_a_view_of_noise_is_outvoted():
    X, y, truth = redundant_views(0)
    X[:, 24] = np.random.default_rng(1).normal(size=400)
    model = fit(X, y, rounds=0)
    plain_mean = np.mean([e.predict(X[:, view]) for e, view in zip(model.estimators_, VIEWS, strict=True)], 0)
    assert model.view_errors_.argmax() == 2
    assert np.mean((model.predict(X) - truth) ** 2) < 0.9 * np.mean((plain_mean - truth) ** 2)


def test_a_view_is_not_heeded_on_a_wafer_outside_its_experience():
    X, y, _ = redundant_views(0)
    model = fit(X, y, rounds=0)
    broken = X[-1:].copy()
    broken[0, 0] = 1000
    assert abs(model.estimators_[0].predict(broken[:, :12])[0]) > 100
    assert abs(model.predict(broken)[0] - model.predict(X[-1:])[0]) < 1
