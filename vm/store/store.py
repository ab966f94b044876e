"""Tables in weekly files, as of one commit."""

import copy
import json
import secrets
import zlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vm.config import Address
from vm.errors import DamagedStoreError
from vm.schemas.table import Table
from vm.store import housekeeping, parquet
from vm.store.folders import folder_at
from vm.store.manifest import FORMAT_VERSION, MANIFEST, OBJECTS, Manifest, Part, read_head, read_part

_A_MONDAY = np.datetime64("2001-01-01")
_CACHED_PARTS = 128
_SWEEP_EVERY = 50  # commits, within one long job


class Store:
    """A view of the store as of its last commit, plus the changes staged on it since.

    Without a `root` it lives in memory alone, each table in one piece. To commit, get it from `writing`.
    """

    def __init__(self, root: Path | Address | None = None, *, is_writer: bool = False) -> None:
        self._is_writer = is_writer
        self._unchecked: dict[Table, list[pd.DataFrame]] = {}
        self.root, self.folder = root, folder_at(root or Path())
        self._staged: dict[str, pd.DataFrame | bytes] = {}
        self._recent: dict[str, pd.DataFrame] = {}
        self._views: dict[Hashable, pd.DataFrame] = {}
        self._load = partial(parquet.load, self.folder, root)
        # A backfill asks for the same columns at each cut-off.
        self._load_columns = lru_cache(_CACHED_PARTS)(self._load)
        self.head, self._on_disk = read_head(self.folder, root) if root else (Manifest(), None)
        self.state: dict[str, Any] = copy.deepcopy(self.head.state)

    def reopened(self) -> "Store":
        """A reader's view of the newest commit, which need not load again the files that this one has."""
        store = Store(self.root)
        store._load_columns, store._views = self._load_columns, self._views
        return store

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
        except DamagedStoreError:
            if not self._caught_up():
                raise
            return self.read(table, series=series, since=since, until=until, columns=columns)
        frames = [frame for frame in frames if len(frame)]
        # Only the outermost weeks can hold rows beyond the bounds.
        if frames and since is not None:
            frames[0] = frames[0][frames[0][table.week_of] >= since]
        if frames and until is not None:
            frames[-1] = frames[-1][frames[-1][table.week_of] <= until]
        frames = [frame for frame in frames if len(frame)] or [table.empty()]
        rows = pd.concat(frames, ignore_index=True) if len(frames) > 1 else frames[0].reset_index(drop=True)
        return rows[list(columns)] if columns else rows

    def recall(self, key: Hashable, work: Callable[[], pd.DataFrame]) -> pd.DataFrame:
        """For a view that is needed several times: while nothing is staged, it is worked out once."""
        if self._staged or self.state != self.head.state:
            return work()
        if (key := (self.head.commit, key)) not in self._views:
            self._views[key] = work()
        return self._views[key].copy(deep=False)

    def upsert(self, table: Table, rows: pd.DataFrame, *, series: str = "") -> None:
        """Stage rows in place of any that have the same key in the same week. A commit validates them."""
        if len(rows):
            rows = table.typed(rows)
            if self._is_writer:
                self._unchecked.setdefault(table, []).append(rows.iloc[:, : len(table.columns)])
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
        """Like `delete`, for any table. Beyond this class, only a prune may do that."""
        if len(rows):
            for name, gone in self._by_part(table, series, rows):
                self._staged[name] = self._without(table, name, gone)

    def replace(self, table: Table, rows: pd.DataFrame, *, series: str = "") -> None:
        """Stage new contents for a whole derived table."""
        assert table.is_derived, f"{table.name} is a record: its rows are retired, never deleted"
        self._staged |= dict.fromkeys(self._names(table, series, None, None), table.empty())
        self.upsert(table, rows, series=series)

    def read_blob(self, name: str) -> bytes:
        """The file's contents; empty if there is none."""
        if name in self._staged or name not in self.head.files:
            return bytes(self._staged.get(name, b""))
        try:
            return read_part(self.folder, self.head.files[name], self.root)
        except DamagedStoreError:
            if not self._caught_up():
                raise
            return self.read_blob(name)

    def write_blob(self, name: str, data: bytes) -> None:
        """Stage a file such as a model. Without data, stage its removal."""
        if data or name in self.head.files or name in self._staged:
            self._staged[name] = data

    def remove_blobs(self, prefix: str) -> None:
        self._staged |= {name: b"" for name in (*self.head.files, *self._staged) if name.startswith(prefix)}

    def commit(self) -> None:
        """Make all staged changes, and those to `state`, current at once. With none, nothing is written."""
        if self.root and (self._staged or json.dumps(self.state) != json.dumps(self.head.state)):
            self.commit_upon(self.head)

    def commit_upon(self, base: Manifest) -> None:
        """Commit the staged changes together with the files of `base`, such as an earlier commit."""
        for table, batches in self._unchecked.items():
            table.validate(*batches)
        if self._on_disk is None:  # so that no file ever stands without a manifest
            self._publish(self.head)
        number, files = self.head.commit + 1, dict(base.files)
        # Format 1 kept its files where the plain view now is, and without checksums.
        older = {
            name: part for name, part in files.items() if part.crc32 is None and name not in self._staged
        }
        for name, part in older.items():
            files[name] = self._write(number, name, read_part(self.folder, part, self.root))
        for name, content in self._staged.items():
            files.pop(name, None)
            if len(content):
                data = content if isinstance(content, bytes) else parquet.encode(content)
                files[name] = self._write(number, name, data)
        before, now = self.head, pd.Timestamp.now("UTC").isoformat()
        state = json.loads(json.dumps(self.state))
        self._publish(
            replace(base, commit=number, committed_at=now, state=state, files=files, format=FORMAT_VERSION)
        )
        housekeeping.follow_commit(self.folder, self.head, before)
        # The next cut-off mostly changes the same weeks again.
        self._recent = {name: rows for name, rows in self._staged.items() if isinstance(rows, pd.DataFrame)}
        self._staged, self._unchecked, self._views = {}, {}, {}
        if not number % _SWEEP_EVERY:
            housekeeping.sweep(self.folder, self.head, self.root)

    def mend_manifest(self) -> bool:
        """Write the manifest again if a copy had to stand in for it, and say whether one had."""
        is_outdated = bool(self.head.commit) and Manifest.loads(self._on_disk) != self.head
        if is_outdated:
            self._publish(self.head)
        return is_outdated

    def _publish(self, manifest: Manifest) -> None:
        data = manifest.dumps()
        self.folder.swap(MANIFEST, data, expected=self._on_disk)
        self.head, self._on_disk = manifest, data

    def _write(self, commit: int, name: str, data: bytes) -> Part:
        """The name is unique even among writers that race for the same commit."""
        folder, _, label = name.removeprefix("data/").rpartition("/")
        path = f"{OBJECTS}/{folder}/{commit:08}-{secrets.token_hex(4)}-{label}"
        self.folder.write(path, data)
        return Part(path, len(data), zlib.crc32(data))

    def _caught_up(self) -> bool:
        """Readers take no lock, so a writer may have cleared away the files of their commit."""
        head, on_disk = read_head(self.folder, self.root)
        if self._is_writer or self._staged or head.commit == self.head.commit:
            return False
        self.head, self._on_disk, self.state, self._recent = head, on_disk, copy.deepcopy(head.state), {}
        return True

    def _names(
        self, table: Table, series: str, since: pd.Timestamp | None, until: pd.Timestamp | None
    ) -> list[str]:
        folder = folder_of(table, series)
        if self.root is None:
            since = until = None
        first = _part_name(folder, _monday(since)) if since is not None else folder
        last = _part_name(folder, _monday(until) if until is not None else "~")
        return sorted(name for name in {*self.head.files, *self._staged} if first <= name <= last)

    def _part(self, table: Table, name: str, columns: tuple[str, ...] | None = None) -> pd.DataFrame:
        rows: pd.DataFrame = self._staged.get(name, self._recent.get(name))
        if rows is not None:
            rows = rows if len(rows) else table.empty()  # a removal is staged as no bytes
            return rows.reindex(columns=columns) if columns else rows
        part = self.head.files[name]
        return table.completed(self._load_columns(part, columns) if columns else self._load(part), columns)

    def _by_part(self, table: Table, series: str, rows: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
        folder = folder_of(table, series)
        if table.week_of is None or self.root is None:
            yield _part_name(folder, "all"), rows
            return
        days = rows[table.week_of].to_numpy("datetime64[us]").astype("datetime64[D]")
        mondays = days - (days - _A_MONDAY) % np.timedelta64(7, "D")
        for monday in np.unique(mondays[~np.isnat(mondays)]):
            is_within = mondays == monday
            yield _part_name(folder, str(monday)), rows if is_within.all() else rows[is_within]

    def _without(self, table: Table, name: str, rows: pd.DataFrame) -> pd.DataFrame:
        if not len(self._staged.get(name, self.head.files.get(name, ()))):
            return table.empty()
        old, key = self._part(table, name), list(table.key)
        is_gone = pd.concat([old[key], rows[key]]).duplicated(keep="last").to_numpy()[: len(old)]
        return old[~is_gone] if is_gone.any() else old


def folder_of(table: Table, series: str = "") -> str:
    return f"data/series/{series}/{table.name}/" if series else f"data/{table.name}/"


def _part_name(folder: str, label: str) -> str:
    return f"{folder}{label}.parquet"


def _monday(at: pd.Timestamp) -> str:
    return str((at - pd.Timedelta(days=at.weekday())).date().isoformat())
