"""Semi-supervised regressors on arrays. NaN in the target marks an unmeasured wafer."""

from vm.learn.cotraining import CoTrainingRegressor
from vm.learn.estimators import VirtualMetrologyRegressor
from vm.learn.views import find_views

__all__ = ["CoTrainingRegressor", "VirtualMetrologyRegressor", "find_views"]
