"""The two jobs that write: a run, and a backfill. The flows call their stages one by one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import pandas as pd

from vm.config import Config
from vm.errors import VmError
from vm.estimate.fitting import settings_of
from vm.history.known import History
from vm.history.series import Series
from vm.ingest import Intake, take_in
from vm.pipeline.cutoff import Advancer, Progress, Tally
from vm.pipeline.moments import moment, span
from vm.pipeline.updating import update
from vm.results.comparison import Comparison, comparisons
from vm.store import Store
from vm.store.identity import adopt_step, check_step

__all__ = ["Outcome", "backfill", "estimate", "ingest", "replay", "run"]

Map = Callable[[Callable[[Any], Any], list[Any]], Iterable[Any]]
When = datetime | str | None


@dataclass(frozen=True)
class Outcome:
    """What a job did."""

    series: str
    cutoff: pd.Timestamp | None
    cutoffs: int  # how many were worked through
    intake: Intake
    tally: Tally
    waiting: int  # runs whose trace may still go on
    comparisons: list[Comparison]

    def __repr__(self) -> str:
        counts = {"read": self.read, "quarantined": self.quarantined} | vars(self.tally)
        shown = [
            f"{name}={counts[name]:,}"
            for name in ("read", "estimated", "refused", "quarantined", "revised", "refits")
        ]
        reached = f" to {self.cutoff:%Y-%m-%d %H:%M} UTC" if self.cutoff else ""
        return f"<Outcome of {self.series}{reached}: {' '.join(shown)}>"

    @property
    def quarantined(self) -> int:
        return self.intake.lost_runs

    @property
    def read(self) -> int:
        """Runs that were new or changed: each was estimated, refused or quarantined."""
        return self.tally.taken + self.quarantined


def run(config: Config, *, as_of: When = None, progress: Progress | None = None) -> Outcome:
    """Take in what has arrived, estimate the new runs and revise recent ones."""

    def work(store: Store) -> Outcome:
        return estimate(
            config, store, ingest(config, store, progress=progress), as_of=as_of, progress=progress
        )

    return update(config, work)


def backfill(
    config: Config,
    *,
    start: When = None,
    end: When = None,
    every: timedelta | str = timedelta(hours=6),
    progress: Progress | None = None,
) -> Outcome:
    """Replay history as a schedule would have met it. By default all of it."""
    interval = span(every, "every")

    def work(store: Store) -> Outcome:
        intake = ingest(config, store, progress=progress)
        return replay(config, store, intake, start=start, end=end, every=interval, progress=progress)

    return update(config, work)


def ingest(
    config: Config, store: Store, *, progress: Progress | None = None, map_work: Map | None = None
) -> Intake:
    """Stage what is new in the files. It is committed with the first estimates."""
    check_step(store, config)
    adopt_step(store, config)
    options: dict[str, Any] = {"map_files": map_work} if map_work else {}
    if progress:
        options["progress"] = lambda done, total: progress("Reading files", done, total)
    return take_in(config, store, now=pd.Timestamp.now("UTC"), **options)


def estimate(
    config: Config,
    store: Store,
    intake: Intake,
    *,
    as_of: When = None,
    progress: Progress | None = None,
    map_work: Map | None = None,
) -> Outcome:
    """Bring the live series up to `as_of`, or to now, and commit."""
    series, now = Series.live(store), moment("now", config)
    cutoff = max(now, series.reached or now) if as_of is None else moment(as_of, config)
    if cutoff > max(now, series.reached or now):
        raise VmError(f"--as-of {cutoff} lies in the future. Leave it out to use all that is known.")
    if series.reached and cutoff < series.reached:
        raise VmError(
            f"The live estimates already know {series.reached}. To replay {cutoff}, use `vm backfill`."
        )
    history = History(config, store)
    known = history.at(cutoff, has_all_files=as_of is None)
    advancer = Advancer(history, series, map_work or map)
    advancer.advance(known, progress=progress)
    store.commit()
    return Outcome(
        series.name, cutoff, 1, intake, advancer.tally, known.waiting, comparisons(config, store, series)
    )


def replay(
    config: Config,
    store: Store,
    intake: Intake,
    *,
    start: When = None,
    end: When = None,
    every: timedelta = timedelta(hours=6),
    progress: Progress | None = None,
    map_work: Map | None = None,
) -> Outcome:
    """Work through the cut-offs in order, committing each."""
    history = History(config, store)
    cutoffs = _cutoffs(history, start, end, every)
    series = _series_to_continue(history, cutoffs[0], every)
    advancer, waiting = Advancer(history, series, map_work or map), 0
    due = cutoffs[cutoffs > series.reached] if series.reached else cutoffs
    for number, cutoff in enumerate(due, 1):
        known, is_last = history.at(cutoff), number == len(due)
        if advancer.advance(known, has_picks=is_last) or is_last:
            series.cutoff, series.digest, waiting = cutoff.isoformat(), history.digest(cutoff), known.waiting
            series.save(store)
            store.commit()
        if progress:
            progress("Replaying cut-offs", number, len(due))
    store.commit()
    compared = comparisons(config, store, series)
    return Outcome(series.name, series.reached, len(due), intake, advancer.tally, waiting, compared)


def _cutoffs(history: History, start: When, end: When, every: timedelta) -> pd.DatetimeIndex:
    """The multiples of `every` from `start` to `end`. The defaults reach just past all that is stored."""
    if every < timedelta(minutes=1):
        raise VmError("--every must be at least 1min.")
    if history.versions.empty:
        raise VmError("There is no run to replay. `vm validate` shows what the files hold.")
    ready, config = history.versions["ready_at"], history.config
    first = (ready.min() if start is None else moment(start, config)).ceil(every)
    newest = pd.concat([ready, history.measurements["available_at"]]).max().ceil(every)
    last = min(newest, moment("now", config), newest if end is None else moment(end, config))
    cutoffs = pd.date_range(first, last, freq=every, unit="us")
    if cutoffs.empty:
        raise VmError(
            f"No multiple of --every lies between {first} and {last}. "
            f"The runs go from {ready.min():%Y-%m-%d %H:%M} to {ready.max():%Y-%m-%d %H:%M} UTC."
        )
    return cutoffs


def _series_to_continue(history: History, first: pd.Timestamp, every: timedelta) -> Series:
    """The newest backfill, if this one would only repeat or extend it. Otherwise a new series beside it."""
    settings, start = settings_of(history.config), first - every
    backfills = [series for series in Series.all(history.store) if series.start]
    for series in backfills[-1:]:
        if (
            (series.settings, series.every_s) == (settings, every.total_seconds())
            and pd.Timestamp(series.start) <= start <= series.reached
            and series.digest == history.digest(series.reached)
        ):
            return series
    return Series(f"backfill-{len(backfills) + 1}", settings, start.isoformat(), every.total_seconds())
