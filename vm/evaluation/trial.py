"""Every method's answers on a sequence of folds."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd

from vm.config import Config
from vm.estimate.challengers import Standardised
from vm.estimate.fitting import Fitted, as_wafers
from vm.estimate.screening import usable_values
from vm.estimate.target import Task, estimate_target
from vm.evaluation.protocols import Fold
from vm.evaluation.rivals import RIVALS, Case
from vm.history.limits import spec_limits
from vm.learn.arrays import Floats
from vm.learn.classic import CLASSIFIERS
from vm.learn.cotraining import CoTrainingRegressor
from vm.learn.wafers import Wafers
from vm.schemas.results import CHANGES

CO_TRAINING = "co-training only"
_COLUMNS = {"vm": "estimate", "baseline": "baseline", "graph only": "graph"}

Predictor = Callable[[Wafers], Floats]


@dataclass(frozen=True)
class Trial:
    """`methods` are tried beside the product. Those on unmeasured wafers are refitted when the product is."""

    config: Config
    target: str
    methods: Sequence[str]

    def answers(self, folds: Iterable[Fold], *, is_in_time: bool) -> Iterator[pd.DataFrame]:
        """For each fold, a row per scored run and a column per method. A classifier answers 0 or 1."""
        # XGBoost releases the interpreter, so the rivals answer one fold while the product is on the next.
        with ThreadPoolExecutor(1) as pool:
            begun = deque[Future[pd.DataFrame]]()
            for rows, case in self._without_rivals(folds, is_in_time):
                begun.append(pool.submit(self._with_rivals, rows, case))
                if len(begun) > 1:
                    yield begun.popleft().result()
            yield from (answer.result() for answer in begun)

    def _without_rivals(
        self, folds: Iterable[Fold], is_in_time: bool
    ) -> Iterator[tuple[pd.DataFrame, Case | None]]:
        fitted, predictors = None, dict[str, Predictor]()
        for fold in folds:
            # The very function that a scheduled run calls.
            result = estimate_target(self._task(fold, fitted if is_in_time else None))
            runs = fold.window.runs.iloc[fold.scored][["run_id", "started_at", "tool", "context"]]
            if result.fitted is None:  # too few measurements for any method
                yield runs.iloc[:0], None
                continue
            y = usable_values(result.screened, len(fold.window.runs))
            case = Case(as_wafers(fold.window, result.fitted.columns), y, fold.scored)
            if result.fitted is not fitted:
                fitted, predictors = result.fitted, self._learn(result.fitted, case, fold.window.runs)
            answers = {name: result.estimates[column].to_numpy() for name, column in _COLUMNS.items()}
            answers |= {name: predict(case.wafers[fold.scored]) for name, predict in predictors.items()}
            yield runs.assign(share=len(case.measured) / len(y), **answers), case

    def _with_rivals(self, rows: pd.DataFrame, case: Case | None) -> pd.DataFrame:
        if case is None:
            return rows
        return rows.assign(**{name: rival(case) for name, rival in RIVALS.items() if name in self.methods})

    def _task(self, fold: Fold, fitted: Fitted | None) -> Task:
        settings = self.config.model.model_copy(update={"method": "vm"})
        return Task(
            config=self.config.model_copy(update={"model": settings}),
            target=self.target,
            window=fold.window,
            asked=fold.scored,
            cutoff=fold.known.cutoff,
            fitted=fitted,
            maintenance=fold.known.maintenance,
            shifts=CHANGES.empty(),
            forecasts={},
            budget=0,
            is_judged=False,
        )

    def _learn(self, fitted: Fitted, case: Case, runs: pd.DataFrame) -> dict[str, Predictor]:
        names = [name for name in self.methods if name not in RIVALS]
        if not names:
            return {}
        data = Standardised.of(fitted, case.wafers, case.y)

        def learn(name: str) -> Predictor:
            if name in CLASSIFIERS:
                spec = spec_limits(self.config, self.target, runs.iloc[data.rows])
                labels = np.where(np.isnan(data.y), np.nan, spec.excludes(case.y[data.rows]))
                classifier = CLASSIFIERS[name]().fit(data.X, labels)
                return lambda wafers: classifier.predict(data.inputs(wafers))
            if name == CO_TRAINING:
                views = fitted.model.views if len(fitted.model.views) > 1 else None
                regressor = CoTrainingRegressor(views=views, rounds=1, random_state=0).fit(data.X, data.y)
            else:
                regressor = data.learn(name)
            return lambda wafers: data.predict(regressor, wafers)

        return {name: learn(name) for name in names}
