"""Brings a series up to a cut-off: finds what is due, has it estimated, and commits the result.

The learning libraries take a second to import, so they wait until something is due.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from vm.estimate.settings import settings_of
from vm.history.known import History, Known
from vm.history.series import LIVE, Series
from vm.history.window import Window, load_window, spans
from vm.ingest.metrology.maps import SiteReadings
from vm.pipeline.audit import stage_models
from vm.pipeline.buffer import Batch, EstimateBuffer
from vm.pipeline.pending import due_runs, maintenance_times, new_runs
from vm.schemas.results import CHANGES, PICKS, SCREENING

if TYPE_CHECKING:
    from vm.estimate.target import Result, Task
    from vm.pipeline.lookahead import Lookahead
    from vm.pipeline.weights import Weights

_SHORTEST_LIST = 20  # picks are stored for at least this budget

Map = Callable[[Callable[[Any], Any], list[Any]], Iterable[Any]]
Progress = Callable[[str, int, int], None]  # what is being done, how many are done, of how many
RunPart = Callable[[str, Callable[[], Any]], Any]  # does a named part of a job; a flow makes it a task

log = logging.getLogger(__name__)


def run_directly(name: str, work: Callable[[], Any]) -> Any:
    return work()


@dataclass
class Tally:
    """What one or more cut-offs did."""

    taken: int = 0  # new or changed runs
    estimated: int = 0
    refused: int = 0
    revised: int = 0
    low_trust: int = 0
    gross: int = 0
    refits: int = 0
    changes: list[dict[str, object]] = field(default_factory=list)  # CHANGES rows


def as_batches(tasks: list[Task], results: list[Result], **labels: object) -> list[Batch]:
    runs, labels = tasks[0].window.runs.take(tasks[0].asked), labels | {"known_at": tasks[0].cutoff}
    pairs = zip(tasks, results, strict=True)
    return [Batch(runs, result.estimates, labels | {"target": task.target}) for task, result in pairs]


class Advancer:
    """Works on one series of a store that is open for writing."""

    def __init__(
        self, history: History, series: Series, map_tasks: Map = map, run_part: RunPart = run_directly
    ) -> None:
        if not series.cutoff or series.settings != settings_of(history.config):
            from vm.estimate.challengers import check_method
            from vm.estimate.fitting import check_views

            check_method(history.config.model.method)
            check_views(history.config, history.store)
        self.history, self.series, self.map_tasks, self.run_part = history, series, map_tasks, run_part
        self.config, self.store = history.config, history.store
        self.tally, self._sites = Tally(), SiteReadings(self.config, self.store)
        self._estimates = EstimateBuffer(self.store, series.name)
        self._last: tuple[Known, Window, list[Result]] | None = None

    @cached_property
    def _weights(self) -> Weights:
        from vm.pipeline.weights import Weights

        return Weights(self.store, self.series.name)

    def advance(
        self,
        known: Known,
        *,
        has_picks: bool = True,
        progress: Progress | None = None,
        ahead: Lookahead | None = None,
    ) -> bool:
        """Do the cut-off's work, and say whether there was any. A backfill's is staged by `commit`."""
        seen = self.store.read(SCREENING, series=self.series.name)
        is_new = new_runs(self.series, known)
        causes = due_runs(self.config, self._estimates, self.series, known, is_new, seen)
        due = causes.index.to_numpy()
        if not len(due):
            return False
        done = 0
        screened = []
        for span, asked in spans(known, due, self.config.model.window):
            if progress:
                progress("Estimating runs", done, len(due))
            window, is_newest = load_window(self.history, known, span), span.stop == len(known.runs)
            tasks = self.tasks(known, window, asked, is_newest=is_newest, has_picks=has_picks)
            if is_newest:
                tasks = [ahead.offered(task) if ahead else task for task in self._with_bases(known, tasks)]
            results = self._estimate(tasks)
            if is_newest:
                self._last = None if any(result.record for result in results) else (known, window, results)
            self._keep_estimates(tasks, results, is_new[span][asked], causes[span.start + asked])
            if self.series.name == LIVE or not is_newest:
                self._estimates.flush()
            for task, result in zip(tasks, results, strict=True):
                self._stage_findings(task, result, is_newest)
                is_judged = result.screened["row"].isin(asked) | is_newest
                screened.append(result.screened[is_judged])
            done += len(asked)
        if progress:
            progress("Estimating runs", done, len(due))
        self._stage_screening(known, seen, screened)
        self.series.settings = settings_of(self.config)
        self.series.ingested_at = known.runs["ingested_at"].max().isoformat()
        self.series.maintenance = maintenance_times(known)
        self.series.cutoff, self.series.has_gaps = known.cutoff.isoformat(), False
        self.series.save(self.store)
        return True

    def commit(self) -> None:
        self._estimates.flush()
        self.store.commit()

    def _with_bases(self, known: Known, tasks: list[Task]) -> list[Task]:
        """A replay's cut-off goes on from what the last one worked out."""
        if self.map_tasks is not map or self.series.name == LIVE:
            return tasks
        tasks = [replace(task, wants_basis=True) for task in tasks]
        if self._last:
            earlier, window, results = self._last
            is_same = earlier.measurements.index.equals(known.measurements.index)
            if tasks[0].window.goes_on_from(window):
                return [
                    replace(task, basis=basis if is_same else None, earlier=basis.conditioned)
                    for task, basis in zip(tasks, filter(None, (got.basis for got in results)), strict=True)
                ]
        return tasks

    def _estimate(self, tasks: list[Task]) -> list[Result]:
        """Among several targets, each is a part."""
        from vm.estimate.target import estimate_target

        results = iter(self.map_tasks(estimate_target, tasks))
        run_part = self.run_part if len(tasks) > 1 else run_directly
        return [run_part(f"Estimate {task.target}", partial(next, results)) for task in tasks]

    def tasks(
        self, known: Known, window: Window, asked: np.ndarray, *, is_newest: bool, has_picks: bool
    ) -> list[Task]:
        from vm.estimate.target import Task

        forecasts = self._estimates.forecasts(*window.runs["started_at"].array[[0, -1]])
        changes = self.store.read(CHANGES, series=self.series.name)
        budget = self.config.schedule.measure_next
        return [
            Task(
                config=self.config,
                target=target,
                window=window,
                asked=asked,
                cutoff=known.cutoff,
                fitted=self._weights.load(target) if is_newest else None,
                maintenance=known.maintenance,
                shifts=changes[(changes["kind"].array == "shift") & (changes["subject"].array == target)],
                forecasts=forecasts[target],
                budget=max(budget, _SHORTEST_LIST) if budget and is_newest and has_picks else 0,
                sites=self._sites.of(window.measurements, target),
            )
            for target in self.config.metrology.all_targets
        ]

    def _keep_estimates(
        self, tasks: list[Task], results: list[Result], is_new: np.ndarray, causes: pd.Series
    ) -> None:
        first, origin = tasks[0], np.array("backfill")
        if self.series.name == LIVE:
            # After downtime, all that came in the meantime is live. History found on arrival is not.
            recent = min(first.cutoff - self.config.model.horizon, self.series.reached or first.cutoff)
            origin = np.where(first.window.runs["ready_at"].array[first.asked] > recent, "live", "hindsight")
        for batch in as_batches(tasks, results, origin=origin, is_new=is_new, cause=causes.to_numpy()):
            self._estimates.add(batch)

        trust = np.array([result.estimates["trust"].to_numpy()[is_new] for result in results])
        is_refused = (trust == "none").all(axis=0)
        self.tally.taken += int(is_new.sum())
        self.tally.refused += int(is_refused.sum())
        self.tally.estimated += int((~is_refused).sum())
        self.tally.low_trust += int((trust == "low").any(axis=0).sum())
        self.tally.revised += int((~is_new).sum())

    def _stage_findings(self, task: Task, result: Result, is_newest: bool) -> None:
        name, runs = self.series.name, task.window.runs
        if result.record:
            log.info("Fitted %s on %d measurements", task.target, result.record["measurements"])
            self.tally.refits += 1
            stage_models(self.store, name, [result.record])
            if is_newest and result.fitted:
                self._weights.save(task.target, result.fitted)
        stored = self.store.read(CHANGES, series=name)
        had = set(zip(*(stored[column].tolist() for column in CHANGES.key), strict=True))
        if new := sorted(set(result.changes) - had):
            changes = pd.DataFrame(new, columns=CHANGES.key).assign(noticed_at=task.cutoff)
            self.store.upsert(CHANGES, changes, series=name)
            self.tally.changes += changes.to_dict("records")
        if result.picks:
            rows, why = zip(*result.picks, strict=True)
            picks = runs.iloc[list(rows)].rename(columns={"ended_at": "processed_at"})
            picks = picks.assign(
                target=task.target, why=why, rank=range(1, len(rows) + 1), known_at=task.cutoff
            )
            self.store.upsert(PICKS, picks[list(PICKS.columns)], series=name)

    def _stage_screening(self, known: Known, seen: pd.DataFrame, judged: list[pd.DataFrame]) -> None:
        verdicts: dict[str, str] = {}
        for found in (seen, *judged):
            verdicts |= zip(found["measurement_id"].tolist(), found["reason"].tolist(), strict=True)
        reasons = [verdicts.get(name, "") for name in known.measurements["measurement_id"].tolist()]
        now, before = (
            {name: rows[name].tolist() for name in SCREENING.columns} for rows in (known.measurements, seen)
        )
        if (now := now | {"reason": reasons}) != before:
            is_gross, was_gross = (
                set(compress(rows["measurement_id"], rows["reason"])) for rows in (now, before)
            )
            self.tally.gross += len(is_gross - was_gross)
            self.store.replace(SCREENING, pd.DataFrame(now, dtype="str"), series=self.series.name)
