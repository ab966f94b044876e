"""Every method's answers on a sequence of folds."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd

from vm.config import Config
from vm.estimate.challengers import Standardised
from vm.estimate.changes import eras
from vm.estimate.fitting import Fitted, as_wafers
from vm.estimate.screening import usable_values
from vm.estimate.state import Conditioned
from vm.evaluation.protocols import Fold
from vm.evaluation.rivals import RIVALS, Case
from vm.evaluation.schedule import Schedule, with_main_model
from vm.history.limits import spec_limits
from vm.learn.arrays import Floats
from vm.learn.classic import CLASSIFIERS
from vm.learn.cotraining.regressor import CoTrainingRegressor
from vm.learn.wafers import Wafers

CO_TRAINING = "co-training only"
_COLUMNS = {"vm": "estimate", "baseline": "baseline"}

Predictor = Callable[[Wafers], Floats]


@dataclass(frozen=True)
class Trial:
    """A trial of `methods` beside the product. The semi-supervised ones are refitted when the product is."""

    config: Config
    target: str
    methods: Sequence[str]

    def answers(self, folds: Iterable[Fold], *, is_in_time: bool) -> Iterator[pd.DataFrame]:
        """Yield, for each fold, a row per scored run and a column per method. A classifier answers 0 or 1."""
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
        """Yield each fold's answers by the product and the challengers, and the case to put to the rivals."""
        config = with_main_model(self.config)
        schedule = Schedule(config, self.target)
        predictors: dict[str, Predictor] = {}
        for fold in folds:
            if not is_in_time:  # what another fold found may rest on this one's hidden measurements
                schedule = Schedule(config, self.target)
            result = schedule.estimate(fold.window, fold.scored, fold.known.cutoff, fold.known.maintenance)
            runs = fold.window.runs.iloc[fold.scored][["run_id", "started_at", "tool", "context"]]
            fitted = result.state.fitted
            if fitted is None or (result.estimates["model"] == "").any():  # too few measurements for a model
                yield runs.iloc[:0], None
                continue
            y = usable_values(result.screened, len(fold.window.runs))
            case = Case(as_wafers(fold.window, fitted.columns, steps=fitted.revised_steps), y, fold.scored)
            if result.record:
                predictors = self._learn(fitted, case, fold.window.runs)
            answers = {name: result.estimates[column].to_numpy() for name, column in _COLUMNS.items()}
            era = eras(
                fold.window.runs, [change for change in result.changes if change.kind != "counter-reset"]
            )
            model = Conditioned.of(fitted, fold.window, y, era, result.state.conditioned)
            untaught = model.joined(fold.window, era).without_cotraining()
            answers["graph only"] = untaught.predict(fold.scored).estimate
            answers |= {name: predict(case.wafers[fold.scored]) for name, predict in predictors.items()}
            yield runs.assign(share=len(case.measured) / len(y), **answers), case

    def _with_rivals(self, rows: pd.DataFrame, case: Case | None) -> pd.DataFrame:
        if case is None:
            return rows
        return rows.assign(**{name: rival(case) for name, rival in RIVALS.items() if name in self.methods})

    def _learn(self, fitted: Fitted, case: Case, runs: pd.DataFrame) -> dict[str, Predictor]:
        """Fit the methods that are no rivals."""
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
