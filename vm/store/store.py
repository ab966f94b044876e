"""The store's tables, in weekly files, as of one commit."""

import copy
import json
import secrets
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from cachetools import LRUCache, cached

from vm.config import Address
from vm.errors import ConflictError, DamagedStoreError
from vm.schemas.table import Table, columns_of
from vm.store import archive, housekeeping, parquet
from vm.store.folders import Folder, folder_at
from vm.store.lookup import as_indexer, has_key_of
from vm.store.manifest import FORMAT_VERSION, MANIFEST, OBJECTS, Manifest, Part, read_head, read_part
from vm.store.rebasing import REWRITTEN_IN, rebased_state

THIS_COMMIT = -1  # in a column named `commit`, it is replaced by the number of the commit that stores it

_A_MONDAY = np.datetime64("2001-01-01")
_CACHED_CELLS = 5_000_000
_SWEEP_EVERY = 50  # commits, within one long job
_COMMIT_ATTEMPTS = 8


class Store:
    """A view of the store as of one commit, plus the changes staged on it since.

    Without a `root` it lives in memory alone, each table in one piece. To commit, get it from `writing`.

    Jobs clear away the files of old commits. A reader that misses one moves on to the newest commit. A
    writer, or a store that `keeps_its_commit`, raises `ConflictError` instead.
    """

    def __init__(
        self,
        root: Path | Address | None = None,
        *,
        keeps_its_commit: bool = False,
        commit_lock: Callable[[], AbstractContextManager[None]] | None = None,
    ) -> None:
        self.root = root
        self.folder = folder_at(root or Path())
        self._is_writer = commit_lock is not None
        self._keeps_its_commit = keeps_its_commit or self._is_writer
        self._commit_lock = commit_lock or nullcontext
        self._staged: dict[str, pd.DataFrame | bytes] = {}
        self._unvalidated: dict[Table, list[pd.DataFrame]] = {}
        # A file never changes, so what was loaded from it cannot go stale.
        cache = LRUCache[Any, pd.DataFrame](_CACHED_CELLS, getsizeof=attrgetter("size"))
        self._load = cached(cache)(partial(_load, self.folder, root))
        self.head, self._on_disk = read_head(self.folder, root) if root else (Manifest(), None)
        self.state: dict[str, Any] = copy.deepcopy(self.head.state)

    def read(
        self,
        table: Table,
        *,
        series: str = "",
        since: pd.Timestamp | None = None,
        until: pd.Timestamp | None = None,
        columns: Sequence[str] | None = None,
    ) -> pd.DataFrame:
        """Return the rows whose `week_of` time lies between `since` and `until`, both included."""
        wanted = tuple(dict.fromkeys([*columns, *filter(None, [table.week_of])])) if columns else None
        try:
            frames = [self._part(table, name, wanted) for name in self._names(table, series, since, until)]
        except DamagedStoreError as error:
            self._move_past(error)
            return self.read(table, series=series, since=since, until=until, columns=columns)
        frames = [frame for frame in frames if len(frame)]
        # Only the outermost weeks can hold rows beyond the bounds.
        if frames and since is not None:
            frames[0] = _where(frames[0], frames[0][table.week_of].array >= since)
        if frames and until is not None:
            frames[-1] = _where(frames[-1], frames[-1][table.week_of].array <= until)
        frames = [frame for frame in frames if len(frame)] or [table.empty()]
        rows = pd.concat(frames, ignore_index=True) if len(frames) > 1 else frames[0].reset_index(drop=True)
        return columns_of(rows, columns) if columns else rows

    def upsert(self, table: Table, rows: pd.DataFrame, *, series: str = "") -> None:
        """Stage rows in place of any that have the same key in the same week. A commit validates them."""
        if len(rows):
            rows = table.typed(rows)
            if self._is_writer:
                self._unvalidated.setdefault(table, []).append(columns_of(rows, table.columns))
            for name, new in self._by_part(table, series, rows):
                kept = self._without(table, name, new)
                self._staged[name] = pd.concat([kept, new] if len(kept) else [new], ignore_index=True)

    def delete(self, table: Table, rows: pd.DataFrame, *, series: str = "") -> None:
        """Stage the removal of derived rows, given by their key and `week_of` columns."""
        assert table.is_derived, f"{table.name} is a record: its rows are retired, never deleted"
        self.erase(table, rows, series=series)

    def retire(self, table: Table, rows: pd.DataFrame) -> None:
        """Take facts out of use. They are kept whole in `table.retired`, whose further columns they bring."""
        self.upsert(table.retired, rows)
        self.erase(table, rows)

    def reinstate(self, table: Table, retired: pd.DataFrame) -> None:
        """Put retired facts back in use."""
        self.erase(table.retired, retired)
        self.upsert(table, retired.drop(columns=table.retired.columns.keys() - table.columns.keys()))

    def erase(self, table: Table, rows: pd.DataFrame, *, series: str = "") -> None:
        """Stage the removal of rows from any table. Outside this class, only a prune may do that."""
        if len(rows):
            for name, gone in self._by_part(table, series, rows):
                self._staged[name] = self._without(table, name, gone)

    def replace(self, table: Table, rows: pd.DataFrame, *, series: str = "") -> None:
        """Stage new contents for a whole derived table."""
        assert table.is_derived, f"{table.name} is a record: its rows are retired, never deleted"
        self._staged |= dict.fromkeys(self._names(table, series, None, None), table.empty())
        self.upsert(table, rows, series=series)

    def read_blob(self, name: str) -> bytes:
        """Return a file's contents, which are empty if there is no such file."""
        if name in self._staged or name not in self.head.files:
            return bytes(self._staged.get(name, b""))
        try:
            return read_part(self.folder, self.head.files[name], self.root)
        except DamagedStoreError as error:
            self._move_past(error)
            return self.read_blob(name)

    def write_blob(self, name: str, data: bytes) -> None:
        """Stage a file such as a model. Without data, stage its removal."""
        if data or name in self.head.files or name in self._staged:
            self._staged[name] = data

    def remove_blobs(self, prefix: str) -> None:
        """Stage the removal of every file whose name begins with `prefix`."""
        self._staged |= {name: b"" for name in (*self.head.files, *self._staged) if name.startswith(prefix)}

    @contextmanager
    def undoing_on_error(self) -> Iterator[None]:
        """Drop whatever is staged within, if that ends in an error."""
        staged, state = dict(self._staged), copy.deepcopy(self.state)
        try:
            yield
        except Exception:
            self._staged, self.state = staged, state
            raise

    def rebase(self) -> bool:
        """Move the staged changes onto the newest commit, and return whether that is another one.

        Raise `ConflictError` if another writer has changed the same part of the store.
        """
        head, on_disk = read_head(self.folder, self.root)
        has_moved = head != self.head
        if has_moved:
            self.state = rebased_state(self.head, head, self.state, self._staged, self.root)
        self.head = head
        self._on_disk = on_disk
        return has_moved

    def commit(self) -> None:
        """Make all staged changes, and those to `state`, current at once. With none, nothing is written."""
        if not self.root or (not self._staged and json.dumps(self.state) == json.dumps(self.head.state)):
            return
        self._validate()
        with self._commit_lock():
            # In a bucket, another writer may still get in between. A conflict of the changes is final.
            for _ in range(_COMMIT_ATTEMPTS):
                self.rebase()
                with suppress(ConflictError):
                    self._write_commit(self.head)
                    return
        raise ConflictError(f"Other jobs keep writing to {self.root}. Try again when they have finished.")

    def commit_upon(self, base: Manifest) -> None:
        """Rewrite history: commit the staged changes with the files of `base`, such as an earlier commit.

        This conflicts with every other writer that is under way.
        """
        self._validate()
        self.state[REWRITTEN_IN] = self.head.commit + 1
        with self._commit_lock():
            self._write_commit(base)
            if not base.pinned:
                archive.discard(self.folder)

    def mend_manifest(self) -> bool:
        """Write the manifest again if a copy had to stand in for it, and return whether one had."""
        is_outdated = bool(self.head.commit) and Manifest.loads(self._on_disk) != self.head
        if is_outdated:
            self._publish(self.head)
        return is_outdated

    def _validate(self) -> None:
        for table, batches in self._unvalidated.items():
            table.validate(*batches)
        self._unvalidated = {}

    def _write_commit(self, base: Manifest) -> None:
        if self._on_disk is None:  # so that no file ever stands without a manifest
            self._publish(self.head)
        before = self.head
        number = before.commit + 1
        files = {name: part for name, part in base.files.items() if name not in self._staged}
        for name, part in files.items():
            if part.crc32 is None:  # format 1 kept its files where the plain view now is, without checksums
                files[name] = self._write(number, name, read_part(self.folder, part, self.root))
        for name, content in self._staged.items():
            if len(content):
                files[name] = self._write(number, name, _encoded(content, number))
        now = pd.Timestamp.now("UTC").isoformat()
        state = json.loads(json.dumps(self.state))
        self._publish(
            replace(base, commit=number, committed_at=now, state=state, files=files, format=FORMAT_VERSION)
        )
        housekeeping.follow_commit(self.folder, self.head, before)
        self._staged = {}
        if not number % _SWEEP_EVERY:
            housekeeping.sweep(self.folder, self.head, self.root)

    def _publish(self, manifest: Manifest) -> None:
        data = manifest.dumps()
        self.folder.swap(MANIFEST, data, expected=self._on_disk)
        self.head = manifest
        self._on_disk = data

    def _write(self, commit: int, name: str, data: bytes) -> Part:
        """Write a file under a name that is unique even among writers that race for the same commit."""
        folder, _, label = name.removeprefix("data/").rpartition("/")
        path = f"{OBJECTS}/{folder}/{commit:08}-{secrets.token_hex(4)}-{label}"
        self.folder.write(path, data)
        return Part(path, len(data), zlib.crc32(data))

    def _move_past(self, error: DamagedStoreError) -> None:
        """Move on to the newest commit if a job may have cleared away the missing file. Otherwise raise."""
        head, on_disk = read_head(self.folder, self.root)
        if head.commit == self.head.commit:
            raise error
        if self._keeps_its_commit or self._staged:
            raise ConflictError(f"Other jobs wrote to {self.root} meanwhile. Try again.") from error
        self.head = head
        self._on_disk = on_disk
        self.state = copy.deepcopy(head.state)

    def _names(
        self, table: Table, series: str, since: pd.Timestamp | None, until: pd.Timestamp | None
    ) -> list[str]:
        """Return the names of the table's files for the weeks from `since` to `until`, in order."""
        folder = folder_of(table, series)
        if self.root is None:
            since = until = None
        first = _part_name(folder, _monday(since)) if since is not None else folder
        last = _part_name(folder, _monday(until) if until is not None else "~")
        return sorted(name for name in {*self.head.files, *self._staged} if first <= name <= last)

    def _part(self, table: Table, name: str, columns: tuple[str, ...] | None = None) -> pd.DataFrame:
        rows: pd.DataFrame = self._staged.get(name)
        if rows is None:
            return self._load(table, self.head.files[name], columns)
        rows = rows if len(rows) else table.empty()  # a removal is staged as no bytes
        return rows.reindex(columns=columns) if columns else rows

    def _by_part(self, table: Table, series: str, rows: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
        folder = folder_of(table, series)
        if table.week_of is None or self.root is None:
            yield _part_name(folder, "all"), rows
            return
        days = rows[table.week_of].to_numpy("datetime64[us]").astype("datetime64[D]")
        mondays = days - (days - _A_MONDAY) % np.timedelta64(7, "D")
        for monday in np.unique(mondays[~np.isnat(mondays)]):
            yield _part_name(folder, str(monday)), _where(rows, mondays == monday)

    def _without(self, table: Table, name: str, rows: pd.DataFrame) -> pd.DataFrame:
        """Return a file's rows, less those that have the key of any of `rows`."""
        if not len(self._staged.get(name, self.head.files.get(name, ()))):
            return table.empty()
        old = self._part(table, name)
        return _where(old, ~has_key_of(old, rows, table.key))


def folder_of(table: Table, series: str = "") -> str:
    """Return the prefix of the names of a table's files."""
    return f"data/series/{series}/{table.name}/" if series else f"data/{table.name}/"


def _load(
    folder: Folder, root: object, table: Table, part: Part, columns: tuple[str, ...] | None
) -> pd.DataFrame:
    return table.completed(parquet.load(folder, root, part, columns), columns)


def _where(rows: pd.DataFrame, is_kept: np.ndarray) -> pd.DataFrame:
    """Return the marked rows. Those that follow each other, as they mostly do, are not copied."""
    return rows.iloc[as_indexer(np.flatnonzero(is_kept))]


def _encoded(content: pd.DataFrame | bytes, commit: int) -> bytes:
    if isinstance(content, bytes):
        return content
    if "commit" in content:
        content = content.assign(commit=content["commit"].replace(THIS_COMMIT, commit))
    return parquet.encode(content)


def _part_name(folder: str, label: str) -> str:
    return f"{folder}{label}.parquet"


def _monday(at: pd.Timestamp) -> str:
    return str((at - pd.Timedelta(days=at.weekday())).date().isoformat())
