"""While a backfill works through the cut-offs of one model, a second process fits the next.

It supposes that no shift will be found on the way. If one is, or the process fails, the backfill does that
fit itself. So the results are the same with it and without.
"""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING

import pandas as pd

from vm.config import Config
from vm.history.known import History, Known
from vm.history.window import bare_window, latest_window, newest_span
from vm.ingest.metrology.maps import SiteReadings
from vm.processes import cores, process_pool
from vm.runtime import import_quickly
from vm.store import Store

if TYPE_CHECKING:
    from vm.estimate.target import Refit, Task

FEWEST_CUTOFFS = 60  # a shorter backfill would be over before the process was of use


class Lookahead:
    def __init__(self, pool: Executor, cutoffs: pd.DatetimeIndex) -> None:
        self._pool, self._cutoffs = pool, cutoffs
        self._started = pool.submit(import_quickly, "vm.estimate.target")
        self._next: dict[str, tuple[str, Future[Refit | None]]] = {}  # by target: after which model, and what

    def offered(self, task: Task) -> Task:
        """The task, with the way to its model's successor. The store must hold all inputs, committed."""
        if not task.fitted or not self._started.done():
            return task
        model, refit = self._next.get(task.target, ("", None))
        if refit and model == task.fitted.name:
            return replace(task, refit_ahead=partial(_unless_failed, refit))
        bare = replace(task, window=task.window[:0], forecasts={}, sites=None, basis=None, earlier=None)
        with suppress(BrokenExecutor):
            refit = self._pool.submit(_next_refit, bare, self._cutoffs[self._cutoffs >= task.cutoff])
            self._next[task.target] = task.fitted.name, refit
        return task


@contextmanager
def looking_ahead(cutoffs: pd.DatetimeIndex) -> Iterator[Lookahead | None]:
    """None where it would not pay."""
    if len(cutoffs) < FEWEST_CUTOFFS or cores() < 2:
        yield None
    else:
        with process_pool(1) as pool:
            yield Lookahead(pool, cutoffs)


def _unless_failed(refit: Future[Refit | None]) -> Refit | None:
    return None if refit.exception() else refit.result()


def _next_refit(task: Task, cutoffs: pd.DatetimeIndex) -> Refit | None:
    from vm.estimate.target import refit_if_due

    history, sites = _inputs(task.config)
    for before, known in pairwise(map(history.at, cutoffs)):
        if _has_news(before, known) and _may_be_due(task, known):
            window = latest_window(history, known)
            news = {"maintenance": known.maintenance, "sites": sites.of(window.measurements, task.target)}
            if refit := refit_if_due(replace(task, window=window, cutoff=known.cutoff, **news)):
                return refit
    return None


def _has_news(before: Known, known: Known) -> bool:
    return not (known.runs.index.equals(before.runs.index) and known.measurements.equals(before.measurements))


def _may_be_due(task: Task, known: Known) -> bool:
    """Going by the unscreened measurements, which spares laying out the sensors."""
    from vm.estimate.fitting import as_wafers

    window = bare_window(known, newest_span(known, task.config.model.window))
    values = window.measurements[window.measurements["target"] == task.target].set_index("row")["value"]
    y = values.reindex(window.runs.index).to_numpy()
    return bool(task.fitted and task.fitted.is_due(task.config, as_wafers(window, []), y, known.cutoff))


_opened: list[tuple[History, SiteReadings]] = []


def _inputs(config: Config) -> tuple[History, SiteReadings]:
    """The process serves one backfill, and so one config."""
    if not _opened:
        store = Store(config.store)
        _opened.append((History(config, store), SiteReadings(config, store)))
    return _opened[0]
