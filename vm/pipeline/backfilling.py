"""Which cut-offs a backfill has, which series it adds to, and how it goes through them beside other jobs."""

import time
from dataclasses import replace
from datetime import timedelta
from functools import partial

import pandas as pd

from vm.config.settings import settings_of
from vm.errors import VmError
from vm.history.known import History
from vm.history.series import Series
from vm.pipeline.causes import stage_findings
from vm.pipeline.chain import ChainedHistory
from vm.pipeline.cutoff import Advancer
from vm.pipeline.hooks import Hooks
from vm.pipeline.moments import moment
from vm.store.rebasing import differ_in_backfills_alone

COMMIT_EVERY_S = 5  # the most work that an interrupted backfill has to do again
_LULL = timedelta(days=7)  # after so long without news, a backfill skips ahead


class Backfill:
    """A replay of the history from `start` to `end`, on a store that other jobs may commit to meanwhile."""

    def __init__(
        self,
        history: History,
        start: pd.Timestamp | None,
        end: pd.Timestamp | None,
        every: timedelta,
        hooks: Hooks,
        *,
        is_trial: bool = False,
    ) -> None:
        self._history = history
        self._store = history.store
        self._read_at = history.store.head  # the commit that the history is from
        self._hooks = hooks
        self.cutoffs, self.series = _plan(history, start, end, every, is_trial)
        reached = self.series.reached
        self.done_before = int((self.cutoffs <= reached).sum()) if reached else 0
        self.advancer = Advancer(history.config, history.store, self.series, replace(hooks, progress=None))
        self.waiting = 0  # runs whose trace was going on at the last cut-off
        self._is_repeatable = True  # whether the input up to the cut-off reached has stayed as it was
        self._committed_at = time.monotonic()

    def run(self) -> None:
        """Work through the remaining cut-offs in order, committing every few seconds."""
        self._store.commit()  # what was read in, so that no later commit touches more than the series
        total = len(self.cutoffs)
        for number, cutoff in enumerate(self.cutoffs[self.done_before :], self.done_before + 1):
            name = f"Cut-off {number:,} of {total:,}: {_written(cutoff)}"
            self._hooks.run_part(name, partial(self._advance, cutoff, is_last=number == total))
            self._hooks.report("Replaying cut-offs", number, total)

    def _advance(self, cutoff: pd.Timestamp, *, is_last: bool) -> None:
        self._follow_other_jobs()
        known = self._history.at(cutoff)
        self.waiting = known.waiting
        has_worked = self.advancer.advance(self._history, known, has_picks=is_last)
        if is_last:
            stage_findings(self._history, known, self.series)
        if is_last or (has_worked and time.monotonic() - self._committed_at >= COMMIT_EVERY_S):
            self.series.digest = self._history.digest(cutoff) if self._is_repeatable else ""
            self.advancer.reach(cutoff)
            self._store.commit()
            self._committed_at = time.monotonic()

    def _follow_other_jobs(self) -> None:
        """Go on from the newest commit's input, since other jobs soon clear away the files of older ones."""
        self._store.rebase()
        if not differ_in_backfills_alone(self._read_at, self._store.head):
            earlier = self._history
            self._history = ChainedHistory(earlier.config, self._store)
            self._read_at = self._store.head
            if reached := self.series.reached:
                self._is_repeatable &= earlier.digest(reached) == self._history.digest(reached)


def _plan(
    history: History, start: pd.Timestamp | None, end: pd.Timestamp | None, every: timedelta, is_trial: bool
) -> tuple[pd.DatetimeIndex, Series]:
    """Return the multiples of `every` from `start` to `end` or just past all data, and their series."""
    if every < timedelta(minutes=1):
        raise VmError("The time between cut-offs must be at least 1min.")
    if history.versions.empty:
        raise VmError("There is no run to replay. `vm validate` shows what the files hold.")
    ready = history.versions["ready_at"]
    newest = pd.concat([ready, history.measurements["available_at"]]).max().ceil(every)
    since = start or ready.min()
    until = min(newest, moment("now", history.config), end or newest)
    cutoffs = pd.date_range(since.ceil(every), until, freq=every, unit="us")
    asked = " ".join(f"{word} {_written(at)}" for word, at in (("from", start), ("to", end)) if at)
    asked = asked or "up to now"
    if cutoffs.empty and ready.between(since, until).any():
        raise VmError(
            f"No cut-off lies in the range {asked}. Widen it, or shorten the time between cut-offs."
        )
    if len(cutoffs):
        series = _series_to_continue(history, cutoffs[0], every, is_trial)
        if series.reached or ready.between(cutoffs[0] - every, cutoffs[-1], "right").any():
            return _without_lulls(history, cutoffs, max(every, _LULL)), series
    extent = f"from {_written(ready.min())} to {_written(ready.max())}"
    raise VmError(f"There is no run to replay {asked}. The runs go {extent}.")


def _without_lulls(history: History, cutoffs: pd.DatetimeIndex, lull: timedelta) -> pd.DatetimeIndex:
    """Drop the cut-offs in long lulls, or one file with a reset clock would stretch them over decades."""
    times = history.versions["ready_at"], history.measurements["available_at"], history.maintenance["done_at"]
    news = pd.DatetimeIndex(pd.concat(times).dropna()).sort_values()
    has_news = news.searchsorted(cutoffs, "right") > news.searchsorted(cutoffs - lull, "right")
    return cutoffs[has_news | (cutoffs == cutoffs[-1])]


def _written(at: pd.Timestamp) -> str:
    return f"{at:%Y-%m-%d %H:%M} UTC"


def _series_to_continue(history: History, first: pd.Timestamp, every: timedelta, is_trial: bool) -> Series:
    """Return the newest backfill if this one would only repeat or extend it, and else a new series."""
    settings = settings_of(history.config)
    start = first - every
    backfills = [series for series in Series.all(history.store) if series.start]
    for series in backfills[-1:]:
        if (
            (series.settings, series.every_s, series.is_trial) == (settings, every.total_seconds(), is_trial)
            and pd.Timestamp(series.start) <= start <= series.reached
            and series.digest == history.digest(series.reached)
        ):
            return series
    name = f"backfill-{len(backfills) + 1}"
    return Series(name, settings, start.isoformat(), every.total_seconds(), is_trial=is_trial)
