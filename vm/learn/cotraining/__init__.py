"""Learners on separate sensor views that teach each other on the unmeasured wafers."""

from vm.learn.cotraining.regressor import CoTrainingRegressor, shallow_trees

__all__ = ["CoTrainingRegressor", "shallow_trees"]
