"""One step as the service offers it: requests take turns, each is on record before it is answered, and a
job's commit is loaded on the side."""

import re
import threading
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

import pandas as pd

from vm.api.checking import Checked, Checker
from vm.api.rows import RefusedError, as_records
from vm.api.snapshot import Snapshot
from vm.config import Config
from vm.errors import DamagedStoreError
from vm.history.series import LIVE
from vm.pipeline import export
from vm.schemas.names import SEPARATOR
from vm.store import Store
from vm.store.inbox import Inbox, Post, Records, name_of
from vm.store.manifest import Manifest, read_head

_CATCH_UPS = 3  # with the posts that came while a commit was loaded, before requests must wait for the rest


class ServedStep:
    """It is thread-safe. One process serves a step, since each sees only the posts that came to it."""

    def __init__(self, config: Config) -> None:
        self.config, self._checker = config, Checker(config)
        self._snapshot = Snapshot(config)
        self._inbox = Inbox(self._snapshot.store)
        self._inbox.set_up()
        self._turn, self._loading = threading.Lock(), threading.Lock()
        self._waiting: deque[tuple[Checked, Future[Post]]] = deque()
        self._is_sound = True  # whether the snapshot holds what is on record, and nothing more
        self._missed: deque[Checked] | None = None  # the posts that a snapshot being loaded may lack

    def describe(self) -> dict[str, Any]:
        snapshot = self._snapshot
        return {"name": self.config.name, "commit": snapshot.store.head.commit, "models": snapshot.models}

    def post(self, section: str, body: bytes, *, is_strict: bool = True) -> Post:
        """Return the post as it stands on record."""
        name = name_of(section, body)
        if post := self._stored(name):
            return post
        ingested = self._snapshot.store.state.get("ingest", {})
        done: Future[Post] = Future()
        checked = self._checker.check(name, body, ingested, is_strict=is_strict)
        if not checked.post.keys:  # the config selects none of its rows
            return checked.post
        self._waiting.append((checked, done))
        with self._turn:
            if not done.done():  # whoever gets the turn serves all who wait
                self._serve([self._waiting.popleft() for _ in range(len(self._waiting))])
        return done.result()

    def post_measurements(self, body: bytes, *, is_strict: bool = True) -> int:
        """Return the number of wafers."""
        return len(self.post("metrology", body, is_strict=is_strict).keys)

    def as_export(self, post: Post) -> Records:
        return as_records(export.as_exported(self.config, pd.DataFrame(post.answer))) if post.answer else []

    def look_up(self, labels: Mapping[str, str], *, first: bool) -> Records:
        """The export's rows for the wafers that have some values in their key columns."""
        names = self.config.sensors.key
        if not labels or labels.keys() - set(names):
            raise RefusedError(f"Give a value for one or more of the key columns: {', '.join(names)}.")

        def is_wanted(keys: pd.Series) -> pd.Series:
            parts = (re.escape(labels[name]) if name in labels else f"[^{SEPARATOR}]*" for name in names)
            return keys.str.fullmatch(SEPARATOR.join(parts))

        rows = export.of_wafers(self.config, Store(self.config.store), is_wanted, first=first)
        if rows.empty:
            raise RefusedError(f"No such wafer has {'a first' if first else 'an'} estimate.", 404)
        records, measured = as_records(rows), self._snapshot.measured
        for run_id, row in zip(rows.index, records, strict=True):  # a posted measurement shows at once
            row["measured"] = measured.get(row["target"], {}).get(run_id, row["measured"])
        return records

    def refresh(self) -> bool:
        """Take up what jobs have committed, while requests go on. Say whether there was anything."""
        with self._loading:
            store = self._snapshot.store
            if _of_live(read_head(store.folder, store.root)[0]) == _of_live(store.head):
                return False
            self._missed = missed = deque[Checked]()
            try:
                snapshot = Snapshot(self.config)
                for _ in range(_CATCH_UPS):
                    _catch_up(snapshot, missed)
                with self._turn:
                    _catch_up(snapshot, missed)
                    self._snapshot, self._is_sound = snapshot, True
            finally:
                self._missed = None
            return True

    def _stored(self, name: str) -> Post | None:
        return self._inbox.get(name) if name in self._snapshot.names and self._is_sound else None

    def _serve(self, waiting: list[tuple[Checked, Future[Post]]]) -> None:
        try:
            try:
                self._serve_in_order(waiting)
            except DamagedStoreError:  # jobs have cleared away files of the snapshot's commit
                self._serve_in_order([(checked, done) for checked, done in waiting if not done.done()])
        except BaseException as error:
            for _, done in waiting:
                if not done.done():
                    done.set_exception(error)

    def _serve_in_order(self, waiting: list[tuple[Checked, Future[Post]]]) -> None:
        if not self._is_sound:
            self._snapshot = Snapshot(self.config)
        snapshot, self._is_sound = self._snapshot, False
        added: list[tuple[Checked, Future[Post]]] = []

        def answer_added() -> None:
            answered = snapshot.answer_added([checked for checked, _ in added]) if added else []
            for (checked, done), post in zip(added, answered, strict=True):
                snapshot.keep(post := self._record(checked, post))
                done.set_result(post)
            added.clear()

        # None of these posts was answered before another was sent, so the runs may go first.
        results = [(checked, done) for checked, done in waiting if checked.post.section == "metrology"]
        for checked, done in waiting:
            if checked.post.section == "metrology":
                continue
            if checked.is_of_runs_alone and snapshot.add(checked.post, checked.runs):
                added.append((checked, done))
                continue
            answer_added()
            try:
                done.set_result(self._serve_alone(snapshot, checked))
            except RefusedError as error:
                done.set_exception(error)
        answer_added()
        if new := {
            checked.post.name: checked for checked, _ in results if checked.post.name not in snapshot.names
        }:
            snapshot.take_in([checked.post for checked in new.values()])
            for checked in new.values():
                self._record(checked, checked.post)
        for checked, done in results:
            done.set_result(checked.post)
        self._is_sound = True

    def _serve_alone(self, snapshot: Snapshot, checked: Checked) -> Post:
        if checked.post.name in snapshot.names:  # its file may have been cleared away since
            return self._inbox.get(checked.post.name) or snapshot.answer(checked, is_repeated=True)
        snapshot.check_whole(checked.runs)
        return self._record(checked, snapshot.answer(checked))

    def _record(self, checked: Checked, post: Post) -> Post:
        post = self._inbox.put(post, checked.rows)
        if (missed := self._missed) is not None:
            missed.append(replace(checked, post=post))
        return post


def _catch_up(snapshot: Snapshot, missed: deque[Checked]) -> None:
    posts = [missed.popleft() for _ in range(len(missed))]
    posts = [checked for checked in posts if checked.post.name not in snapshot.names]
    for done, checked in enumerate(posts):
        if not (checked.is_of_runs_alone and snapshot.add(checked.post, checked.runs)):
            snapshot.take_in([checked.post for checked in posts[done:]])
            return
        snapshot.keep(checked.post)


def _of_live(head: Manifest) -> object:
    """A backfill commits often, and changes nothing that an answer rests on."""
    series, live = "data/series/", f"data/series/{LIVE}/"
    files = {
        name: part
        for name, part in head.files.items()
        if name.startswith(live) or not name.startswith(series)
    }
    return files, head.state.get("series", {}).get(LIVE)
