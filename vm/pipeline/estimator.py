"""Puts a series' stored models and past to `estimate_target`, for the jobs and the service alike."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from vm.config import Config
from vm.estimate.related import frequent_first
from vm.estimate.state import TargetState
from vm.estimate.target import Result, estimate_target
from vm.estimate.task import FORECAST_COLUMNS, Past, Task
from vm.history.known import History, Known
from vm.history.window import Window, load_window, spans
from vm.ingest.metrology.maps import SiteReadings
from vm.pipeline.hooks import Hooks
from vm.pipeline.weights import load_weights
from vm.schemas.results import CHANGES, FIRST_ESTIMATES
from vm.store import Store
from vm.store.lookup import as_indexer

Estimate = Callable[[Task, TargetState], Result]


@dataclass(frozen=True)
class Estimated:
    """Every target's result for the runs that one window answers for."""

    cutoff: pd.Timestamp
    window: Window
    asked: np.ndarray  # rows of the window
    positions: np.ndarray  # of the same runs among the known ones
    is_newest: bool  # whether the window ends with the newest run
    results: dict[str, Result]

    def rows(self) -> pd.DataFrame:
        """Return the estimates, target after target, beside their runs' columns."""
        runs = self.window.runs.iloc[as_indexer(np.tile(self.asked, len(self.results)))].reset_index(
            drop=True
        )
        estimates = pd.concat([result.estimates for result in self.results.values()], ignore_index=True)
        labels = pd.DataFrame(
            {"target": np.repeat(list(self.results), len(self.asked)), "known_at": self.cutoff}
        )
        return pd.concat([runs.rename(columns={"ended_at": "processed_at"}), estimates, labels], axis=1)


class Estimator:
    """Estimates the runs of one series, and keeps each target's state from one call to the next.

    `estimate` is `estimate_target`, or a variant of it.
    """

    def __init__(self, config: Config, store: Store, series: str, estimate: Estimate, hooks: Hooks) -> None:
        self._config = config
        self._store = store
        self._series = series
        self._estimate = estimate
        self._hooks = hooks
        self._sites = SiteReadings(config, store)
        self._newest: Window | None = None
        targets = config.metrology.all_targets
        self.states = {target: TargetState(load_weights(store, series, target)) for target in targets}

    def estimate(
        self, history: History, known: Known, due: np.ndarray, *, budget: int = 0
    ) -> Iterator[Estimated]:
        """Estimate the known runs at the positions `due`, window by window from the newest back.

        The states and the `budget` of picks are the newest window's. An older one fits its own models.
        """
        for span, asked in spans(known, due, self._config.model.window):
            window = load_window(history, known, span, self._newest)
            is_newest = span.stop == len(known.runs)
            tasks = list(self._tasks(known, window, asked, budget if is_newest else 0))
            results = frequent_first(tasks, partial(self._results, self.states if is_newest else {}))
            if is_newest:
                self._newest = window
                self.states = {target: result.state for target, result in results.items()}
            yield Estimated(known.cutoff, window, asked, span.start + asked, is_newest, results)

    def _tasks(self, known: Known, window: Window, asked: np.ndarray, budget: int) -> Iterator[Task]:
        since, until = window.runs["started_at"].array[[0, -1]]
        columns = ["target", "started_at", *FORECAST_COLUMNS]
        first = self._store.read(
            FIRST_ESTIMATES, series=self._series, since=since, until=until, columns=columns
        )
        changes = self._store.read(CHANGES, series=self._series)
        for target in self.states:
            is_shift = (changes["kind"].array == "shift") & (changes["subject"].array == target)
            past = Past(changes[is_shift], first[first["target"].array == target])
            sites = self._sites.of(window.measurements, target)
            yield Task(
                self._config, target, window, asked, known.cutoff, known.maintenance, past, sites, budget
            )

    def _results(self, states: dict[str, TargetState], tasks: list[Task]) -> list[Result]:
        """Estimate the tasks. Where the step has several targets, each is a named part of the job."""
        pairs = [(task, states.get(task.target, TargetState())) for task in tasks]
        results = iter((self._hooks.map_work or map)(partial(_estimate_target, self._estimate), pairs))
        if len(self.states) == 1:
            return list(results)
        return [self._hooks.run_part(f"Estimate {task.target}", partial(next, results)) for task in tasks]


def estimate_keeping_only_the_model(task: Task, state: TargetState) -> Result:
    """Estimate a target and drop the rest of its state, which is too large to hold in vain or to send."""
    result = estimate_target(task, state)
    return replace(result, state=TargetState(result.state.fitted))


def _estimate_target(estimate: Estimate, pair: tuple[Task, TargetState]) -> Result:
    return estimate(*pair)
