"""The two jobs that write: a run, and a backfill."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any

import pandas as pd

from vm.config import Config
from vm.config.settings import reads_inputs_alike, settings_of
from vm.errors import VmError
from vm.history.production import Production, check_not_a_trial, in_force, unapproved
from vm.history.series import Series
from vm.ingest import Intake, take_in
from vm.pipeline.audit import stage_answers
from vm.pipeline.backfilling import Backfill
from vm.pipeline.causes import stage_findings
from vm.pipeline.chain import ChainedHistory
from vm.pipeline.cutoff import Advancer, Tally
from vm.pipeline.hooks import Hooks, Map, Progress, RunPart, run_directly
from vm.pipeline.moments import EVERY, moment, period, span
from vm.pipeline.settings import stage_effect, stage_settings
from vm.pipeline.updating import update
from vm.results.comparison import Comparison, comparisons
from vm.results.estimates import current_series, read_estimates, verdicts
from vm.store import Store
from vm.store.identity import adopt_step, check_step, original_of
from vm.store.inbox import Inbox

__all__ = ["Outcome", "backfill", "ingest", "run"]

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
    earlier_cutoffs: int = 0  # of those asked for, how many an earlier backfill had done
    on_settings: tuple[str, ...] = ()  # what changed in them, or why the file's were not used
    on_upstream: tuple[str, ...] = ()  # why an upstream step gave next to nothing

    def __repr__(self) -> str:
        counts = {"read": self.read, "quarantined": self.quarantined} | vars(self.tally)
        shown = [
            f"{name}={counts[name]:,}"
            for name in ("read", "estimated", "refused", "quarantined", "revised", "refits")
        ]
        reached = f" to {self.cutoff:%Y-%m-%d %H:%M} UTC" if self.cutoff else ""
        return f"<Outcome of {self.series}{reached}: {' '.join(shown)}>"

    @property
    def notes(self) -> list[str]:
        """What the counts do not tell."""
        if not self.earlier_cutoffs:
            return [*self.on_settings, *self.on_upstream, *self.intake.notes]
        which = f"the first {self.earlier_cutoffs:,}" if self.cutoffs else f"all {self.earlier_cutoffs:,}"
        note = (
            f"The series {self.series} already held {which} of these cut-offs, from the same data and "
            "settings, so they were not replayed. Their results stand, and count in the figures."
        )
        return [note, *self.on_settings, *self.on_upstream, *self.intake.notes]

    @property
    def quarantined(self) -> int:
        """The number of runs that were set aside."""
        return self.intake.lost_runs

    @property
    def read(self) -> int:
        """The number of runs that were new or changed: each was estimated, refused or quarantined."""
        return self.tally.taken + self.quarantined


def run(
    config: Config,
    *,
    as_of: When = None,
    progress: Progress | None = None,
    map_work: Map | None = None,
    run_part: RunPart = run_directly,
) -> Outcome:
    """Take in what has arrived, estimate the new runs and revise recent ones, all in one commit."""
    hooks = Hooks(progress, map_work, run_part)

    def work(store: Store) -> Outcome:
        used, notes = _settings_to_use(config, store)
        stage_settings(used, store)
        intake = _read_new_files(used, store, hooks)
        outcome: Outcome = run_part(
            "Estimate new runs", partial(_advance_live, used, store, intake, as_of, hooks)
        )
        return replace(outcome, on_settings=(*outcome.on_settings, *notes))

    return update(config, work)


def backfill(
    config: Config,
    *,
    start: When = None,
    end: When = None,
    every: timedelta | str = EVERY,
    progress: Progress | None = None,
    map_work: Map | None = None,
    run_part: RunPart = run_directly,
) -> Outcome:
    """Replay history as a schedule would have met it, by default all of it.

    The store is locked only for each commit, so the step's runs go on meanwhile.
    """
    hooks = Hooks(progress, map_work, run_part)
    interval = span(every, "every")
    since, until = period(start, end, config)

    def work(store: Store) -> Outcome:
        used, notes = _settings_to_use(config, store)
        if is_trial := _is_trial(used, store):
            notes.append(
                "No `vm run` has put these settings into effect, so exports leave this backfill out."
            )
        else:
            stage_settings(used, store)
        intake = _read_new_files(used, store, hooks)
        history = ChainedHistory(used, store)
        replay = Backfill(history, since, until, interval, hooks, is_trial=is_trial)
        replay.run()
        # The quarantine follows the live series, which may judge a measurement otherwise.
        in_quarantine = verdicts(store).loc[lambda reasons: reasons != ""].index
        gross = len(replay.advancer.gross_ids.intersection(in_quarantine))
        return Outcome(
            series=replay.series.name,
            cutoff=replay.series.reached,
            cutoffs=len(replay.cutoffs) - replay.done_before,
            intake=intake,
            tally=replace(replay.advancer.tally, gross=gross),
            waiting=replay.waiting,
            comparisons=comparisons(used, store, replay.series),
            earlier_cutoffs=replay.done_before,
            on_settings=tuple(notes),
            on_upstream=tuple(history.notes(replay.series.reached)),
        )

    return update(config, work, holds_lock=False)


def ingest(
    config: Config,
    store: Store,
    *,
    progress: Progress | None = None,
    map_work: Map | None = None,
    is_offline: bool = False,
) -> Intake:
    """Stage what is new in the files and the inbox. Nothing is committed."""
    check_step(store, config)
    if not original_of(store, config):
        adopt_step(store, config)
    options: dict[str, Any] = {"map_files": map_work} if map_work else {}
    if progress:
        options["progress"] = lambda done, total: progress("Reading files", done, total)
    intake = take_in(config, store, now=pd.Timestamp.now("UTC"), is_offline=is_offline, **options)
    stage_answers(store, intake.posts)
    return replace(intake, posts=())  # a flow passes it from task to task


def _settings_to_use(config: Config, store: Store) -> tuple[Config, list[str]]:
    """Return the config with the settings in force, and a note if the file has others."""
    check_not_a_trial(config, store)
    waiting = "; ".join(unapproved(config, store))
    return in_force(config, store), [f"Not in force until `vm approve`: {waiting}."] if waiting else []


def _is_trial(config: Config, store: Store) -> bool:
    """Return whether a backfill would try an edit. Refuse one that would change what production reads."""
    production = Production.load(store).settings
    if not Series.live(store).cutoff or settings_of(config) == production:
        return False
    if not reads_inputs_alike(settings_of(config), production):
        raise VmError(
            "The config reads its inputs otherwise than production does, and a backfill shares production's "
            "store. Put the edit into effect with `vm run` first, or try it with `vm compare CONFIG CONFIG`."
        )
    return True


def _read_new_files(config: Config, store: Store, hooks: Hooks) -> Intake:
    Inbox(store).clear()
    work = partial(ingest, config, store, progress=hooks.progress, map_work=hooks.map_work)
    intake: Intake = hooks.run_part("Read new files", work)
    return intake


def _advance_live(config: Config, store: Store, intake: Intake, as_of: When, hooks: Hooks) -> Outcome:
    """Bring the live series up to `as_of`, or to now, and commit."""
    series = Series.live(store)
    now = moment("now", config)
    cutoff = now if as_of is None else moment(as_of, config)
    if cutoff > now:
        raise VmError(
            f"{cutoff:%Y-%m-%d %H:%M} UTC lies in the future. Leave it out to use all that is known."
        )
    if as_of is not None and series.reached and cutoff < series.reached:
        raise VmError(
            f"The live estimates already know {series.reached:%Y-%m-%d %H:%M} UTC. To replay an earlier "
            "time, use `vm backfill`, or its deployment in the Prefect UI."
        )
    history = ChainedHistory(config, store)
    known = history.at(cutoff, has_all_files=as_of is None)
    advancer = Advancer(config, store, series, hooks)
    earlier = current_series(store).settings
    before = read_estimates(store) if earlier not in ("", settings_of(config)) else None
    has_worked = advancer.advance(history, known)
    if has_worked or (series.cutoff and not series.is_charted):
        stage_findings(history, known, series)
    effects = stage_effect(store, series, earlier, before) if has_worked and before is not None else []
    store.commit()
    compared = comparisons(config, store, series)
    return Outcome(
        series.name,
        cutoff,
        1,
        intake,
        advancer.tally,
        known.waiting,
        compared,
        on_settings=tuple(effects),
        on_upstream=tuple(history.notes(None if as_of is None else cutoff)),
    )
