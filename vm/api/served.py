"""One step as the service offers it. Posts take turns, and each is on record before it is answered."""

import re
import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import pandas as pd

from vm.api.checking import Checked
from vm.api.rows import RefusedError, as_records
from vm.api.snapshot import Snapshot
from vm.config import Config
from vm.errors import ConflictError
from vm.pipeline import export
from vm.schemas.names import SEPARATOR
from vm.store import Store
from vm.store.inbox import Inbox, Post, Records
from vm.store.manifest import read_head
from vm.store.rebasing import differ_in_backfills_alone

_Result = TypeVar("_Result")


class ServedStep:
    """A thread-safe served step. Only one process may serve it, since each sees only its own posts."""

    def __init__(self, config: Config) -> None:
        self._given = config
        self._snapshot = Snapshot(config)
        self._is_spoiled = False  # whether a failure may have left the snapshot unlike the record
        self._inbox = Inbox(self._snapshot.store)
        self._inbox.set_up()
        self._lock = threading.Lock()

    @property
    def config(self) -> Config:
        """The config with the settings of the last run, which the service follows."""
        return self._snapshot.config

    def describe(self) -> dict[str, Any]:
        """Return the step's name, and the commit and the models that it answers from."""
        snapshot = self._snapshot
        return {"name": self.config.name, "commit": snapshot.store.head.commit, "models": snapshot.models}

    def post(self, section: str, body: bytes, *, is_strict: bool = True) -> Post:
        """Check, answer and record a body, and return the post as it stands on record."""
        snapshot = self._snapshot
        ingested = snapshot.store.state.get("ingest", {})
        checked = snapshot.checker.check(section, body, ingested, is_strict=is_strict)
        if not checked.post.keys:  # the config selects none of its rows
            return checked.post
        return self._in_turn(partial(self._serve, checked))

    def post_measurements(self, body: bytes, *, is_strict: bool = True) -> int:
        """Record measurements, and return the number of their wafers."""
        return len(self.post("metrology", body, is_strict=is_strict).keys)

    def as_export(self, post: Post) -> Records:
        """Return a post's answer as rows of the export."""
        if not post.answer:
            return []
        cells = {name: [row[name] for row in post.answer] for name in post.answer[0]}
        columns = export.user_columns(self.config, cells, export.columns_of(self.config))
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def look_up(self, labels: Mapping[str, str], *, first: bool) -> Records:
        """Return the export's rows for the wafers that have some values in their key columns."""
        names = self.config.sensors.key
        if not labels or labels.keys() - set(names):
            raise RefusedError(f"Give a value for one or more of the key columns: {', '.join(names)}.")

        def is_wanted(keys: pd.Series) -> pd.Series:
            parts = (re.escape(labels[name]) if name in labels else f"[^{SEPARATOR}]*" for name in names)
            return keys.str.fullmatch(SEPARATOR.join(parts))

        rows = export.of_wafers(self.config, Store(self.config.store), is_wanted, first=first)
        if rows.empty:
            raise RefusedError(f"No such wafer has {'a first' if first else 'an'} estimate.", 404)

        def with_posted_measurements(snapshot: Snapshot) -> Records:
            snapshot.catch_up()
            records = as_records(rows)
            for run_id, row in zip(rows.index, records, strict=True):
                if (measured := snapshot.measured(row["target"], run_id)) is not None:
                    row["measured"] = measured
            return records

        return self._in_turn(with_posted_measurements)

    def refresh(self) -> bool:
        """Get ready for the next run, and return whether that took up a job's commit.

        A commit is loaded while requests go on. Then they wait until the posts that came meanwhile are in.
        """
        store = self._snapshot.store
        has_commit = not differ_in_backfills_alone(store.head, read_head(store.folder, store.root)[0])
        if has_commit:
            snapshot = Snapshot(self._given)
            with self._lock:
                snapshot.add_pending()
                self._snapshot = snapshot
                self._is_spoiled = False
        if self._snapshot.is_behind:
            self._in_turn(Snapshot.catch_up)
        return has_commit

    def _in_turn(self, work: Callable[[Snapshot], _Result]) -> _Result:
        """Do some work on the snapshot while no other thread does."""
        with self._lock:
            try:
                return self._attempt(work)
            except ConflictError:  # jobs have cleared away files of the snapshot's commit
                return self._attempt(work)

    def _attempt(self, work: Callable[[Snapshot], _Result]) -> _Result:
        if self._is_spoiled:
            self._snapshot = Snapshot(self._given)
            self._is_spoiled = False
        try:
            return work(self._snapshot)
        except BaseException as error:
            self._is_spoiled = not isinstance(error, RefusedError)
            raise

    def _serve(self, checked: Checked, snapshot: Snapshot) -> Post:
        post = snapshot.arrivals.placed(checked.post)
        checked = replace(checked, post=post)
        if post.name in snapshot.arrivals.names and (earlier := self._inbox.get(post.name)):
            return earlier
        if post.name in snapshot.arrivals.committed:
            return snapshot.answer_repeat(checked) if post.section == "sensors" else post
        record = partial(self._inbox.put, rows=checked.rows)
        if post.section == "sensors":
            return snapshot.answer(checked, record)
        # Its sender needs only a receipt. `refresh`, or else the next request, conditions the models on it.
        snapshot.add([post := record(post)])
        return post
