"""The model and its parts as scikit-learn estimators."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from vm.learn.arrays import Floats
from vm.learn.model import FEWEST_MEASUREMENTS, PARTS, Answer, Model
from vm.learn.pseudolabels import validate_wafers
from vm.learn.views import Views, resolve_views
from vm.learn.wafers import Columns, Wafers, code

__all__ = ["VirtualMetrologyRegressor"]


class VirtualMetrologyRegressor(RegressorMixin, BaseEstimator):
    """Graph smoothing and co-training, blended with a labeled-only baseline.

    Sensors are smoothed along process order and over their nearest neighbours, unmeasured wafers
    included. A Gaussian process (Rasmussen and Williams 2006) smooths the measurements over the same
    graph, and teaches one XGBoost per sensor view (Blum and Mitchell 1998).

    Parameters
    ----------
    part : {"estimate", "graph", "baseline"}
        What is predicted: the blend, the graph's part alone, or the labeled-only baseline.
    views : list of two or more lists of column indices, optional
        By default found from the data.
    sensors : sequence of length n_features, optional
        The sensor behind each column, so that its features share a view. By default each is its own.
    rounds : int
        Exchanges of pseudo-labels between the views.
    random_state : int, optional

    Attributes
    ----------
    transduction_ : array of shape (n_wafers,)
        The estimates for the wafers of the fit, each made without that wafer's measurement.
    weights_ : dict
        The blend. The baseline has it all where unmeasured wafers did not help.
    n_pseudo_labels_ : int

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> time = np.arange(400.0)
    >>> truth = np.sin(time / 5)
    >>> X = truth[:, None] + rng.normal(0, 1.0, (400, 4))
    >>> y = np.where(rng.random(400) < 0.1, truth, np.nan)
    >>> model = VirtualMetrologyRegressor(random_state=0).fit(X[:350], y[:350], time=time[:350])
    >>> bool(np.mean((model.transduction_ - truth[:350]) ** 2) < 0.1)
    True
    >>> model.predict(X[350:], time=time[350:]).shape
    (50,)
    """

    def __init__(
        self,
        *,
        part: str = "estimate",
        views: Views | None = None,
        sensors: Sequence[Hashable] | None = None,
        rounds: int = 1,
        random_state: int | None = None,
    ) -> None:
        self.part = part
        self.views = views
        self.sensors = sensors
        self.rounds = rounds
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        time: ArrayLike | None = None,
        tool: ArrayLike | None = None,
        context: ArrayLike | None = None,
        lot: ArrayLike | None = None,
    ) -> Self:
        """Learn from `X` (n_wafers, n_features), which may hold NaN, and `y`, which is NaN where unmeasured.

        `time` holds numbers in any unit, or naive datetimes. Without it the graph has similarity edges only.
        """
        X, y = validate_wafers(self, X, y, allow_nan=True)
        if self.part not in ("estimate", "graph", "baseline"):
            raise ValueError(f'part is {self.part!r}, but must be "estimate", "graph" or "baseline"')
        if (count := np.count_nonzero(~np.isnan(y))) < FEWEST_MEASUREMENTS:
            raise ValueError(f"y has {count} measurements, and {FEWEST_MEASUREMENTS} are needed")
        wafers = Wafers.of(X, time, tool=tool, context=context, lot=lot)
        order = np.lexsort((np.nansum(X, axis=1), wafers.time))
        self.wafers_, self.y_ = wafers[order], y[order]
        sensor = code(np.arange(X.shape[1]) if self.sensors is None else np.array(self.sensors))
        self.model_ = Model.learn(
            self.wafers_,
            self.y_,
            Columns(sensor, np.ones(len(sensor), dtype=bool)),
            None if self.views is None else resolve_views(self.views, X),
            rounds=self.rounds,
            seed=check_random_state(self.random_state).randint(2**30),
        )
        self.transduction_ = self._part(self.model_.answer(self.wafers_, self.y_, np.argsort(order)))
        self.weights_ = dict(zip(PARTS, self.model_.weights.tolist(), strict=True))
        self.n_pseudo_labels_ = self.model_.pseudo_labels
        return self

    def predict(
        self,
        X: ArrayLike,
        *,
        time: ArrayLike | None = None,
        tool: ArrayLike | None = None,
        context: ArrayLike | None = None,
        lot: ArrayLike | None = None,
    ) -> Floats:
        """Estimate new wafers, which join the graph of the fit. Give the same labels as to `fit`."""
        check_is_fitted(self)
        X = np.asarray(validate_data(self, X, reset=False, dtype=float, ensure_all_finite="allow-nan"))
        if time is None and self.model_.semi_supervised.preparation.gap:
            raise ValueError("the fit had times, so predict needs them too")
        asked = len(self.y_) + np.arange(len(X))
        new = replace(Wafers.of(X, time, tool=tool, context=context, lot=lot), name=code(asked))
        y = np.concatenate([self.y_, np.full(len(X), np.nan)])
        return self._part(self.model_.answer(self.wafers_ + new, y, asked))

    def _part(self, answer: Answer) -> Floats:
        return np.asarray(getattr(answer, self.part))
