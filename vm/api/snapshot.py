"""One commit of a step's store and the posts since, held in memory and ready to estimate.

Posts are staged on the store by the jobs' own code, and never committed. The usual one, of runs that
nothing known bears on, is spared that until it matters: its runs are only added to the window.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from vm.api.checking import Checked
from vm.api.rows import RefusedError, as_records
from vm.config import Config
from vm.estimate.fitting import Fitted
from vm.estimate.target import Task, estimate_target
from vm.history.growing import GrowingWindow
from vm.history.known import History
from vm.history.series import LIVE, Series
from vm.history.window import Window, load_window, spans
from vm.ingest.intake import take_in_posts
from vm.ingest.traces.revisions import ROUNDING
from vm.learn.arrays import Ints
from vm.pipeline.audit import stage_answers
from vm.pipeline.buffer import as_rows
from vm.pipeline.cutoff import Advancer, as_batches
from vm.pipeline.moments import moment
from vm.schemas.inputs import MEASUREMENTS, POSTS
from vm.schemas.names import shown
from vm.schemas.results import FIRST_ESTIMATES
from vm.store import Store
from vm.store.identity import check_step
from vm.store.inbox import Inbox, Post, Records
from vm.store.lookup import is_in


class Pass(NamedTuple):
    run_id: str
    key: str
    started_at: pd.Timestamp
    ended_at: pd.Timestamp

    @classmethod
    def all_in(cls, runs: pd.DataFrame) -> list["Pass"]:
        """Of a run with several versions, the last."""
        rows = zip(*(runs[name].tolist() for name in cls._fields), strict=True)
        return list({row[0]: cls(*row) for row in rows}.values())


class Snapshot:
    """It is not thread-safe."""

    def __init__(self, config: Config) -> None:
        self.config, self.store = config, Store(config.store)
        check_step(self.store, config)
        self.names = set(self.store.read(POSTS, columns=["name"])["name"].tolist())  # of the posts it knows
        self.measured: dict[str, pd.Series] = {}  # for each target, the window's sound values by run_id
        self._series, self._history = Series.live(self.store), History(config, self.store)
        self._advancer = Advancer(self._history, self._series)
        self._unstaged: list[Post] = []
        self._added: dict[str, list[Pass]] = {}  # by key: the runs of those posts
        self._growing: GrowingWindow | None = None
        # For a target that no job has a model of, this fits its own. Answers take their records along.
        self._stand_ins: dict[str, Fitted] = {}
        self._records: dict[str, dict[str, Any]] = {}
        self.take_in(Inbox(self.store).pending())

    @property
    def models(self) -> dict[str, str]:
        return {task.target: task.fitted.name for task in self._tasks if task.fitted}

    def take_in(self, posts: Sequence[Post]) -> set[str]:
        """Let any posts count from the next answer on. Return the ids of the runs that they changed."""
        added, changed = {run.run_id for runs in self._added.values() for run in runs}, set[str]()
        if posts := [*self._unstaged, *posts]:
            intake = take_in_posts(self.config, self.store, posts, now=moment("now", self.config))
            changed = set(intake.changed_runs["run_id"].tolist())
            stage_answers(self.store, posts)
            self._history = History(self.config, self.store)
            self.names.update(post.name for post in posts)
        self._unstaged, self._added = [], {}
        self._warm_up(keeps_window=changed == added)
        return changed

    def add(self, post: Post, runs: pd.DataFrame) -> bool:
        """Put runs in the window, unless they or their wafers' past call for `take_in`."""
        if not self._growing or self._cutoff() >= self._next_ready_at:
            return False
        passes = Pass.all_in(runs)
        is_usual = self._measured_keys.isdisjoint(post.keys) and not any(map(self._same_pass, passes))
        if not is_usual or not self._growing.add(runs):
            return False
        for run in passes:
            self._added.setdefault(run.key, []).append(run)
        return True

    def keep(self, post: Post) -> None:
        """A post whose runs were added, with its answer."""
        self._unstaged.append(post)
        self.names.add(post.name)

    def answer_added(self, added: Sequence[Checked]) -> list[Post]:
        """All at one cut-off, which takes little longer than one alone."""
        assert self._growing
        window, ids = self._growing.window, [checked.runs["run_id"].tolist() for checked in added]
        asked = np.flatnonzero(is_in(window.runs["run_id"], [name for some in ids for name in some]))
        rows = self._estimate_newest(window, asked)
        return [
            self._answered(checked.post, [row | {"is_first": True} for row in rows if row["run_id"] in some])
            for checked, some in zip(added, map(set, ids), strict=True)
        ]

    def check_whole(self, runs: pd.DataFrame) -> None:
        """Refuse the runs that would not be taken in."""
        pruned_before = pd.Timestamp(self.store.state.get("ingest", {}).get("pruned_before"))
        for run in Pass.all_in(runs):
            if run.started_at < pruned_before:
                raise RefusedError(
                    f"Wafer {shown(run.key)} ran before {pruned_before}, which was pruned.", 409
                )
            if known := self._same_pass(run):
                shifts = run.started_at - known.started_at, run.ended_at - known.ended_at
                if min(shifts) > ROUNDING or max(shifts) < -ROUNDING:
                    raise RefusedError(
                        f"Wafer {shown(run.key)} has a run from {known.started_at} to {known.ended_at}, "
                        "which these rows go beyond but do not cover. Post all of a run's rows at once.",
                        409,
                    )

    def answer(self, checked: Checked, *, is_repeated: bool = False) -> Post:
        """Take in any runs. One that stays as it was gets its first estimate again, if it has one."""
        changed = self.take_in([] if is_repeated else [checked.post])
        passes = list(filter(None, map(self._same_pass, Pass.all_in(checked.runs))))
        ids, since = [run.run_id for run in passes], min((run.started_at for run in passes), default=None)
        first = self.store.read(FIRST_ESTIMATES, series=LIVE, since=since)
        first = first[is_in(first["run_id"], ids) & first["target"].isin(self.config.metrology.all_targets)]
        had = set(first["run_id"])
        repeated = first[~is_in(first["run_id"], changed)]
        rows = as_records(repeated.merge(self._history.versions[["run_id", "lot"]].drop_duplicates("run_id")))
        due = np.flatnonzero(is_in(self._known.runs["run_id"], set(ids) - set(repeated["run_id"])))
        for span, asked in spans(self._known, due, self.config.model.window):
            if self._growing and span.stop == len(self._known.runs):
                rows += self._estimate_newest(self._growing.window, asked)
            else:
                window = load_window(self._history, self._known, span)
                rows += self._estimate(self._tasks_on(window, asked))[1]
        post = self._answered(checked.post, [row | {"is_first": row["run_id"] not in had} for row in rows])
        stage_answers(self.store, [post])
        return post

    def _cutoff(self) -> pd.Timestamp:
        now = moment("now", self.config)
        return max(now, self._series.reached or now)

    def _warm_up(self, *, keeps_window: bool) -> None:
        """Do all that the next answer need not wait for."""
        self._known = known = self._history.at(self._cutoff(), has_all_files=True)
        ready_at = self._history.versions["ready_at"]
        self._next_ready_at = ready_at[ready_at > known.cutoff].min()  # NaT if no run is waiting
        self._measured_keys = set(self.store.read(MEASUREMENTS, columns=["key"])["key"].tolist())
        self._tasks: list[Task] = []
        if len(known.runs):
            if not (keeps_window and self._growing and self._growing.follow(known)):
                self._growing = GrowingWindow(self._history, known)
            window = self._growing.window
            newest = np.array([len(window.runs) - 1])
            self._tasks = self._tasks_on(window, newest)
            self._estimate_newest(window, newest)
            for task in self._tasks:
                assert task.basis
                self.measured[task.target] = pd.Series(task.basis.y, window.runs["run_id"]).dropna()

    def _tasks_on(self, window: Window, asked: Ints) -> list[Task]:
        """Refits are left to the jobs."""
        return [
            replace(
                task,
                fitted=task.fitted or self._stand_ins.get(task.target),
                may_refit=not task.fitted,
                wants_basis=True,
            )
            for task in self._advancer.tasks(self._known, window, asked, is_newest=True, has_picks=False)
        ]

    def _estimate_newest(self, window: Window, asked: Ints) -> Records:
        cutoff = self._cutoff()
        self._tasks, rows = self._estimate(
            [replace(task, window=window, asked=asked, cutoff=cutoff) for task in self._tasks]
        )
        self._stand_ins = {task.target: task.fitted for task in self._tasks if task.may_refit and task.fitted}
        return rows

    def _estimate(self, tasks: list[Task]) -> tuple[list[Task], Records]:
        """Also gives the tasks with all that they worked out, to start from next time."""
        results = [estimate_target(task) for task in tasks]
        self._records |= {result.record["model"]: result.record for result in results if result.record}
        pairs = zip(tasks, results, strict=True)
        warm = [
            replace(task, fitted=result.fitted or task.fitted, basis=result.basis) for task, result in pairs
        ]
        return warm, as_records(as_rows(as_batches(tasks, results)))

    def _answered(self, post: Post, rows: Records) -> Post:
        answer = []
        for row in sorted(rows, key=lambda row: (row["started_at"], row["key"], row["target"])):
            row = {"origin": "live"} | row
            earlier = sum(run.started_at < row["started_at"] for run in self._passes_of(row["key"]))
            measured = self.measured[row["target"]].get(row["run_id"]) if row["was_measured"] else None
            answer.append(
                {name: row[name] for name in (*FIRST_ESTIMATES.columns, "lot", "is_first")}
                | {"pass": earlier + 1, "measured": measured}
            )
        cited = {row["model"] for row in rows} & self._records.keys()
        return replace(post, answer=answer, models=[self._records[name] for name in sorted(cited)])

    def _passes_of(self, key: str) -> list[Pass]:
        versions = self._history.versions
        is_wafer = (versions["key"] == key).to_numpy()
        return [*(Pass.all_in(versions[is_wafer]) if is_wafer.any() else ()), *self._added.get(key, ())]

    def _same_pass(self, run: Pass) -> Pass | None:
        """The known run that this is, or is a part of."""
        gap = self.config.sensors.pass_gap
        return next(
            (
                known
                for known in self._passes_of(run.key)
                if known.started_at - gap <= run.ended_at and run.started_at <= known.ended_at + gap
            ),
            None,
        )
