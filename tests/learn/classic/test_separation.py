import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.stats import entropy
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from vm.learn.classic import EntropyLogisticClassifier, SemiSupervisedSVM

KINDS = [EntropyLogisticClassifier, SemiSupervisedSVM]
rng = np.random.default_rng(0)
X = rng.normal(size=(120, 3))
Y = np.where(np.arange(120) < 60, X[:, 0] + rng.normal(size=120) > 1, np.nan)


@pytest.mark.parametrize(
    ("kind", "supervised"),
    [
        (EntropyLogisticClassifier, LogisticRegression(class_weight="balanced", tol=1e-8)),
        (SemiSupervisedSVM, LinearSVC(class_weight="balanced", intercept_scaling=100, tol=1e-10)),
    ],
)
def test_at_weight_zero_it_is_the_supervised_classifier(kind, supervised):
    expected = supervised.fit(X[:60], Y[:60]).decision_function(X)
    np.testing.assert_allclose(kind(weight=0).fit(X, Y).decision_function(X), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("kind", "misfit", "indecision"),
    [
        (EntropyLogisticClassifier, lambda m: np.log1p(np.exp(-m)), lambda s: entropy([np.exp(s), s**0])),
        (SemiSupervisedSVM, lambda m: np.clip(1 - m, 0, None) ** 2, lambda s: np.exp(-3 * s**2)),
    ],
)
def test_the_fit_is_a_stationary_point_of_the_stated_loss(kind, misfit, indecision):
    model = kind(weight=0.5).fit(X, Y)

    def loss(coef):
        scores = (X - X.mean(axis=0)) @ coef + model.decision_function(X).mean()
        measured = 30 * (misfit(scores[Y == 1]).mean() + misfit(-scores[Y == 0]).mean())
        return coef @ coef / 2 + measured + 0.5 * indecision(scores[60:]).sum()

    np.testing.assert_allclose(approx_fprime(model.coef_, loss), 0, atol=0.01)


@pytest.mark.parametrize("kind", KINDS)
def test_the_boundary_moves_into_the_gap(kind):
    rng = np.random.default_rng(0)
    truth = np.arange(200) % 2
    points = np.column_stack([rng.normal(2 * truth - 1, 0.15), rng.uniform(-1.6, 1.6, 200)])
    points[:2, 1] = -1, 1  # the two measurements suggest a diagonal
    y = np.where(np.arange(200) < 2, truth, np.nan)
    assert kind(alpha=0.1, weight=0).fit(points, y).score(points, truth) < 0.87
    assert kind(alpha=0.1, weight=2).fit(points, y).score(points, truth) == 1


@pytest.mark.parametrize("kind", KINDS)
def test_with_no_wafer_out_of_spec_none_is_flagged(kind):
    assert (kind().fit(X, 0 * Y).decision_function(X) < 0).all()


def test_probabilities_agree_with_decisions():
    model = EntropyLogisticClassifier().fit(X, Y)
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    np.testing.assert_array_equal(model.predict_proba(X).argmax(axis=1), model.predict(X))


def test_minus_one_does_not_mean_unmeasured():
    with pytest.raises(ValueError, match="0, 1 and NaN"):
        SemiSupervisedSVM().fit(X, np.nan_to_num(Y, nan=-1))
