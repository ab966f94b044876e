"""What every challenger must do."""

import tracemalloc

import numpy as np
import pytest
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from vm.learn import classic
from vm.learn.classic import CLASSIFIERS, REGRESSORS

VIEWS = [np.array([0, 1]), np.array([2, 3]), np.array([4, 5])]
CLASSES = [
    member
    for member in vars(classic).values()
    if isinstance(member, type) and issubclass(member, BaseEstimator) and hasattr(member, "predict")
]


def wafers(count, seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=count)
    return truth[:, None] + rng.normal(0, 0.4, (count, 6)), truth


X, TRUTH = wafers(150)
NEW, NEW_TRUTH = wafers(80, seed=1)


@pytest.fixture(params=[*REGRESSORS, *CLASSIFIERS])
def model(request):
    return (REGRESSORS | CLASSIFIERS)[request.param](views=VIEWS)


def target(model, measured, truth=TRUTH):
    return np.where(np.arange(len(truth)) < measured, truth > 1 if is_classifier(model) else truth, np.nan)


def answers(model, X):
    return model.decision_function(X) if is_classifier(model) else model.predict(X)


@pytest.mark.parametrize("measured", [50, 150])
def test_it_learns_seen_and_new_wafers_with_or_without_unmeasured_ones(model, measured):
    model.fit(X, target(model, measured))
    for points, truth in ((X, TRUTH), (NEW, NEW_TRUTH)):
        if is_regressor(model):
            assert model.score(points, truth) > 0.6
        else:
            assert roc_auc_score(truth > 1, model.decision_function(points)) > 0.9


def test_a_clone_in_a_pipeline_gives_the_same_answers_and_alters_no_input(model):
    scaled, y = StandardScaler().fit_transform(X), target(model, 50)
    scaled.flags.writeable = y.flags.writeable = False
    piped = make_pipeline(StandardScaler(), clone(model)).fit(X, y)
    np.testing.assert_array_equal(answers(piped, X), answers(model.fit(scaled, y), scaled))


def test_an_answer_does_not_depend_on_the_rest_of_the_batch(model):
    model.fit(X, target(model, 50))
    batch = np.vstack([X[-1:], NEW])
    singly = [answers(model, batch[[row]])[0] for row in range(2)]
    np.testing.assert_allclose(singly, answers(model, batch)[:2], atol=1e-6)


@pytest.mark.parametrize("measured", [1, 3])
def test_nearly_all_unmeasured_gives_sane_answers(model, measured):
    assert np.abs(answers(model.fit(X, target(model, measured)), np.vstack([X, NEW]))).max() < 10


def test_a_constant_target_comes_back(model):
    y = np.where(np.arange(len(X)) < 20, 1.0, np.nan)
    np.testing.assert_allclose(model.fit(X, y).predict(NEW), 1, atol=1e-6)


@pytest.mark.parametrize("points", [np.zeros((30, 6)), X[:1]], ids=["identical wafers", "one wafer"])
def test_sensors_that_say_nothing_give_finite_answers(model, points):
    assert np.isfinite(answers(model.fit(points, target(model, 10)[: len(points)]), NEW)).all()


@pytest.mark.parametrize("name", [n for n in REGRESSORS if not n.startswith(("self-training", "multi-view"))])
def test_no_distance_method_holds_a_wafers_by_wafers_array(name):
    points, truth = wafers(3000)
    model = REGRESSORS[name](views=VIEWS)
    tracemalloc.start()
    model.fit(points, target(model, 2500, truth)).predict(points)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * 3000**2 / 2


@pytest.mark.parametrize("kind", CLASSES)
def test_defaults_work_and_mistakes_are_refused(kind):
    model = clone(kind())
    with pytest.raises(NotFittedError):
        model.predict(X)
    with pytest.raises(ValueError, match="at least one measurement"):
        model.fit(X, target(model, 0))
    assert model.fit(X, target(model, 30)) is model
    assert model.predict(NEW).shape == (len(NEW),)
    with pytest.raises(ValueError, match="features"):
        model.predict(X[:, :3])
