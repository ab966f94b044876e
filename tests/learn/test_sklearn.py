"""scikit-learn's own checks of an estimator."""

import pytest
from sklearn.base import BaseEstimator
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.estimator_checks import check_estimator

from vm.learn import CoTrainingRegressor, VirtualMetrologyRegressor, classic

WRAPPERS = (CoTrainingRegressor, classic.MultiViewRegressor, classic.SelfTrainingRegressor)
OTHERS = [
    member
    for member in vars(classic).values()
    if isinstance(member, type) and issubclass(member, BaseEstimator) and member not in WRAPPERS
]
EXCEPTIONS = {
    VirtualMetrologyRegressor: {
        "check_methods_subset_invariance": "Kernels in single precision round differently in another batch.",
    },
    classic.ClusterThenLabelRegressor: {
        "check_regressors_train": "By default it gives each cluster's mean, which cannot follow a line.",
    },
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [
        VirtualMetrologyRegressor(),
        *(kind(DecisionTreeRegressor(random_state=0)) for kind in WRAPPERS),
        *(kind() for kind in OTHERS),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_it_passes_the_estimator_checks(estimator):
    check_estimator(estimator, expected_failed_checks=EXCEPTIONS.get(type(estimator)))
