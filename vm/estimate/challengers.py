"""The classic methods on the same wafers as the product, to be ranked or served."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator

from vm.errors import ConfigError
from vm.estimate.fitting import Fitted, sensors_of
from vm.learn.arrays import Floats, Ints, evenly
from vm.learn.levels import Levels
from vm.learn.model import Answer
from vm.learn.views import find_views
from vm.learn.wafers import Wafers

_FOLDS = 4
_MOST_UNMEASURED = 3000


@dataclass(frozen=True)
class Standardised:
    """What a general-purpose method is given: features and target standardised within each regime."""

    fitted: Fitted
    levels: Levels
    rows: Ints  # the wafers that are learned from
    X: Floats
    y: Floats
    views: list[Ints]

    @classmethod
    def of(cls, fitted: Fitted, wafers: Wafers, y: Floats) -> Self:
        measured, unmeasured = np.flatnonzero(~np.isnan(y)), np.flatnonzero(np.isnan(y))
        rows = np.union1d(measured, unmeasured[evenly(len(unmeasured), _MOST_UNMEASURED)])
        levels, X = Levels.learn(y[measured], wafers.regime[measured]), _scores(fitted, wafers[rows])
        views = find_views(X, sensors_of(fitted.columns).tolist(), 3)
        return cls(fitted, levels, rows, X, levels.standardise(y[rows], wafers.regime[rows]), views)

    def learn(self, method: str) -> BaseEstimator:
        from vm.learn.classic import REGRESSORS  # the default path does not load them

        return REGRESSORS[method](views=self.views if len(self.views) > 1 else None).fit(self.X, self.y)

    def inputs(self, wafers: Wafers) -> Floats:
        return _scores(self.fitted, wafers)

    def predict(self, regressor: BaseEstimator, wafers: Wafers) -> Floats:
        standardised = regressor.predict(self.inputs(wafers)).ravel()
        return np.asarray(self.levels.mean(wafers.regime) + self.levels.scale(wafers.regime) * standardised)


def check_method(method: str) -> None:
    if method not in ("vm", "baseline"):
        from vm.learn.classic import REGRESSORS

        if method not in REGRESSORS:
            raise ConfigError(f"model.method: {method!r} is not one of vm, baseline, {', '.join(REGRESSORS)}")


def served_instead(
    method: str, fitted: Fitted, wafers: Wafers, y: Floats, rows: Ints, answer: Answer
) -> Floats:
    """The estimates of the configured method. A challenger is fitted afresh, blind to its runs."""
    if method in ("vm", "baseline"):
        return answer.estimate if method == "vm" else answer.baseline
    estimate, is_measured = np.empty(len(rows)), ~np.isnan(y[rows])
    fold = np.where(is_measured, np.cumsum(is_measured) % _FOLDS, -1)
    for number in np.unique(fold):
        own, seen = rows[fold == number], y.copy()
        seen[own] = np.nan
        data = Standardised.of(fitted, wafers, seen)
        estimate[fold == number] = data.predict(data.learn(method), wafers[own])
    return estimate


def _scores(fitted: Fitted, wafers: Wafers) -> Floats:
    return np.nan_to_num(fitted.model.semi_supervised.preparation.scores(wafers.X, wafers.regime)[0])
