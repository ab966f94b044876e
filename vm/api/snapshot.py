"""One commit of a step's store and the posts since, held in memory and ready to estimate.

Posts are staged on the store by the jobs' own ingest, and never committed. That takes several times as long
as an estimate. So new unmeasured runs are only added to the history, and ingested with the next other post.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import attrgetter, itemgetter

import numpy as np
import pandas as pd

from vm.api.arrivals import Arrivals
from vm.api.checking import Checked, Checker
from vm.api.passes import Pass, check_whole
from vm.api.rows import RefusedError, as_records
from vm.config import Config
from vm.estimate.target import estimate_target
from vm.history.known import History
from vm.history.production import as_last_run
from vm.history.series import LIVE, Series
from vm.ingest.intake import take_in_posts
from vm.pipeline.audit import stage_answers
from vm.pipeline.chain import ChainedHistory
from vm.pipeline.cutoff import check_settings
from vm.pipeline.estimator import Estimator
from vm.pipeline.hooks import Hooks
from vm.pipeline.moments import moment
from vm.schemas.inputs import MEASUREMENTS, RUNS
from vm.schemas.names import shown
from vm.schemas.results import FIRST_ESTIMATES, MOVED
from vm.store import Store
from vm.store.identity import check_step
from vm.store.inbox import Inbox, Post, Record
from vm.store.lookup import as_indexer, is_in


class Snapshot:
    """A step in memory. It is not thread-safe, and is spoiled by any error other than a `RefusedError`."""

    def __init__(self, config: Config) -> None:
        self.store = Store(config.store, keeps_its_commit=True)
        check_step(self.store, config)
        self.config = config = as_last_run(config, self.store)
        self.checker = Checker(config)
        check_settings(config, self.store, Series.live(self.store))
        self.arrivals = Arrivals(self.store)
        self._estimator = Estimator(
            config, self.store, LIVE, partial(estimate_target, may_refit=False), Hooks()
        )
        self._history: History
        self._measured_keys: set[str]  # also of measurements that await their run
        self._unstaged: list[Post] = []
        self.is_behind = True  # whether the history lacks what some post brought
        self.add_pending()
        self.catch_up()

    @property
    def models(self) -> dict[str, str]:
        """The name of each target's model."""
        fitted = {
            target: state.conditioned.fitted if state.conditioned else state.fitted
            for target, state in self._estimator.states.items()
        }
        return {target: model.name for target, model in fitted.items() if model}

    def measured(self, target: str, run_id: str) -> float | None:
        """Return a run's usable measurement, if it lies in the newest window."""
        screened = self._estimator.states[target].screened
        return _usable_value(screened.rows, run_id) if screened else None

    def add(self, posts: Iterable[Post]) -> None:
        """Let posts that are on record count from the next answer on."""
        for post in posts:
            self.arrivals.add(post)
            self._unstaged.append(post)
            self.is_behind = True

    def add_pending(self) -> None:
        """Add the inbox's posts that the snapshot lacks."""
        self.add(Inbox(self.store).pending(but=self.arrivals.names))

    def catch_up(self) -> None:
        """Ingest what was added and condition the models on it, so that the next answer need not."""
        if self.is_behind:
            self._ingest()
            known = self._history.at(moment("now", self.config), has_all_files=True)
            newest = np.arange(len(known.runs))[-1:]
            list(self._estimator.estimate(self._history, known, newest))

    def answer(self, checked: Checked, record: Callable[[Post], Post]) -> Post:
        """Take in a post of runs, answer it, and `record` it. Refuse it if a job would not take it in."""
        self.catch_up()
        posted = Pass.all_in(checked.runs)
        self._check_not_pruned(posted)
        stored = Pass.all_in(self._history.versions, checked.post.wafers)
        is_new = not any(run.nearest(stored, self.config.sensors.pass_gap) for run in posted)
        if is_new and checked.has_only_known_sensors and self._measured_keys.isdisjoint(checked.post.keys):
            self._history = self._history.with_runs(checked.runs)
            post = record(self._answered(self._as_of_now(checked.post), due=[run.run_id for run in posted]))
            self._unstaged.append(post)
        else:
            self._ingest()
            post = self._as_of_now(checked.post)
            changed = self._ingest_whole_runs(post, posted)
            post = record(self._answered_from_the_store(post, posted, changed))
            stage_answers(self.store, [post])
        self.arrivals.add(post)
        return post

    def answer_repeat(self, checked: Checked) -> Post:
        """Answer a post that the store holds, and whose file with its answer was cleared away."""
        self.catch_up()
        self._ingest()
        return self._answered_from_the_store(
            self._as_of_now(checked.post), Pass.all_in(checked.runs), changed=()
        )

    def _as_of_now(self, post: Post) -> Post:
        """Return the post with its cut-off, by which all that was ingested before it is ready."""
        return replace(post, posted_at=moment("now", self.config))

    def _ingest(self) -> None:
        """Stage every post that was only added, with its answer."""
        if self._unstaged:
            take_in_posts(self.config, self.store, self._unstaged, now=moment("now", self.config))
            stage_answers(self.store, self._unstaged)
        if self._unstaged or self.is_behind:
            self._read_history()
        self._unstaged = []
        self.is_behind = False

    def _ingest_whole_runs(self, post: Post, posted: list[Pass]) -> set[str]:
        """Stage a post of runs, and return the ids of those that it changed."""
        before = Pass.all_in(self._history.versions, post.wafers)
        with self.store.undoing_on_error():
            intake = take_in_posts(self.config, self.store, [post], now=post.posted_at)
            after = Pass.all_in(
                self.store.read(RUNS, columns=list(RUNS.columns)).sort_values("ended_at"), post.wafers
            )
            check_whole(posted, before, after, self.config.sensors.pass_gap)
        self._read_history()
        return set(intake.changed_runs["run_id"].tolist())

    def _read_history(self) -> None:
        self._history = ChainedHistory(self.config, self.store)
        self._measured_keys = set(self.store.read(MEASUREMENTS, columns=["key"])["key"].tolist())

    def _check_not_pruned(self, posted: list[Pass]) -> None:
        floor = pd.Timestamp(self.store.state.get("ingest", {}).get("pruned_before"))
        for run in posted:
            if run.started_at < floor:
                raise RefusedError(f"Wafer {shown(run.key)} ran before {floor}, which was pruned.", 409)

    def _answered_from_the_store(self, post: Post, posted: list[Pass], changed: Collection[str]) -> Post:
        """Answer runs that are staged. One that the post has not `changed` gets its first estimate again."""
        stored = Pass.all_in(self._history.versions, post.wafers)
        passes = list(filter(None, (run.nearest(stored, self.config.sensors.pass_gap) for run in posted)))
        ids = [run.run_id for run in passes]
        since = min((run.started_at - MOVED for run in passes), default=None)
        first = self.store.read(FIRST_ESTIMATES, series=LIVE, since=since)
        first = first[is_in(first["run_id"], ids) & first["target"].isin(self.config.metrology.all_targets)]
        lots = self._history.versions[["run_id", "lot"]].drop_duplicates("run_id")
        repeated = first[~is_in(first["run_id"], changed)].merge(lots)
        due = set(ids) - set(repeated["run_id"])
        return self._answered(post, due, as_records(repeated), had_first=set(first["run_id"]))

    def _answered(
        self,
        post: Post,
        due: Collection[str],
        repeated: Sequence[Record] = (),
        had_first: Collection[str] = (),
    ) -> Post:
        """Return the post with its answer: new estimates of the runs that are `due`, and `repeated` ones."""
        known = self._history.at(post.posted_at, has_all_files=True)
        positions = np.flatnonzero(is_in(known.runs["run_id"], due))
        rows: list[Record] = []
        models = []
        for batch in self._estimator.estimate(self._history, known, positions):
            runs = as_records(batch.window.runs.iloc[as_indexer(batch.asked)])
            for target, result in batch.results.items():
                models += [result.record] if result.record else []
                for run, row in zip(runs, as_records(result.estimates), strict=True):
                    measured = _usable_value(result.screened, run["run_id"]) if row["was_measured"] else None
                    times = {"processed_at": run["ended_at"], "known_at": batch.cutoff}
                    rows.append(
                        run | row | times | {"target": target, "origin": "live", "measured": measured}
                    )
        for row in repeated:
            measured = self.measured(row["target"], row["run_id"]) if row["was_measured"] else None
            rows.append(row | {"measured": measured})
        passes = sorted(Pass.all_in(self._history.versions, post.wafers), key=attrgetter("key", "started_at"))
        numbers = {
            run.run_id: n for _, runs in groupby(passes, attrgetter("key")) for n, run in enumerate(runs, 1)
        }
        answer = [
            {name: row[name] for name in (*FIRST_ESTIMATES.columns, "lot", "measured")}
            | {"is_first": row["run_id"] not in had_first, "pass": numbers[row["run_id"]]}
            for row in sorted(rows, key=itemgetter("started_at", "key", "target"))
        ]
        return replace(post, answer=answer, models=models)


def _usable_value(screened: pd.DataFrame, run_id: str) -> float | None:
    own = screened[screened["run_id"].array == run_id]
    values = own["value"][(own["reason"] == "") & (own["qualifier"] == "") & (own["wafers"] == 1)]
    return float(values.iloc[0]) if len(values) else None
