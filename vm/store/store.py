"""Tables in weekly Parquet files that are never edited, and a manifest that says which are current."""

import json
import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from vm.errors import StoreError
from vm.schemas.table import Table
from vm.store.atomic import replacing

FORMAT_VERSION = 1
_MANIFEST = "manifest.json"
_CACHED_PARTS = 128

log = logging.getLogger(__name__)


class Store:
    """A view of the store as of its last commit, plus the changes staged on it since.

    Without a `root` it lives in memory alone, each table in one piece. To commit, get it from `writing`.
    """

    state: dict[str, Any]
    _commit: int
    _files: dict[str, str]
    _saved_state: str

    def __init__(self, root: Path | None = None) -> None:
        self.root = root
        self._staged: dict[str, pd.DataFrame | bytes] = {}
        self._recent: dict[str, pd.DataFrame] = {}
        self._columns_of = lru_cache(_CACHED_PARTS)(_load)  # a backfill asks for the same at each cut-off
        self._load_manifest()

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
        wanted = columns and list(dict.fromkeys([*columns, *filter(None, [table.week_of])]))
        try:
            frames = [self._part(part, wanted) for part in self._parts(table, series, since, until)]
        except FileNotFoundError as error:
            self._catch_up(error)
            return self.read(table, series=series, since=since, until=until, columns=columns)
        # Only the outermost weeks can hold rows beyond the bounds.
        if frames and since is not None:
            frames[0] = frames[0][frames[0][table.week_of] >= since]
        if frames and until is not None:
            frames[-1] = frames[-1][frames[-1][table.week_of] <= until]
        rows = pd.concat([frame for frame in frames if len(frame)] or [table.empty()], ignore_index=True)
        return rows[list(columns)] if columns else rows

    def upsert(self, table: Table, rows: pd.DataFrame, *, series: str = "") -> None:
        """Stage rows in place of any that have the same key in the same week."""
        if len(rows):
            for part, new in self._by_part(table, series, table.validate(rows)):
                kept = self._without(table, part, new)
                self._staged[part] = pd.concat([kept, new] if len(kept) else [new], ignore_index=True)

    def delete(self, table: Table, rows: pd.DataFrame, *, series: str = "") -> None:
        """Stage the removal of rows, given by their key and `week_of` columns."""
        if len(rows):
            for part, gone in self._by_part(table, series, rows):
                self._staged[part] = self._without(table, part, gone)

    def replace(self, table: Table, rows: pd.DataFrame, *, series: str = "") -> None:
        """Stage new contents for a whole table."""
        self._staged |= dict.fromkeys(self._parts(table, series, None, None), table.empty())
        self.upsert(table, rows, series=series)

    def read_blob(self, name: str) -> bytes:
        """The file's contents; empty if there is none."""
        if name in self._staged or name not in self._files:
            return bytes(self._staged.get(name, b""))
        try:
            return self._path(name).read_bytes()
        except FileNotFoundError as error:
            self._catch_up(error)
            return self.read_blob(name)

    def write_blob(self, name: str, data: bytes) -> None:
        """Stage a file such as a model."""
        self._staged[name] = data

    def remove_blobs(self, prefix: str) -> None:
        self._staged |= {name: b"" for name in (*self._files, *self._staged) if name.startswith(prefix)}

    def commit(self) -> None:
        """Make all staged changes, and those to `state`, current at once. With none, nothing is written."""
        if self.root is None or (not self._staged and json.dumps(self.state) == self._saved_state):
            return
        if not self._commit:  # so that data files never stand without a manifest
            self._write_manifest(0, {}, {})
        commit, files = self._commit + 1, dict(self._files)
        for name, content in self._staged.items():
            files.pop(name, None)
            if len(content):
                stem, suffix = name.rsplit(".", 1)
                files[name] = f"{stem}.{commit}.{suffix}"
                _write_durably(self.root / files[name], content)
        self._write_manifest(commit, self.state, files)
        for replaced in set(self._files.values()) - set(files.values()):
            (self.root / replaced).unlink(missing_ok=True)
        # The next cut-off mostly changes the same weeks again.
        self._recent = {name: rows for name, rows in self._staged.items() if isinstance(rows, pd.DataFrame)}
        self._staged = {}
        self._commit, self._files, self._saved_state = commit, files, json.dumps(self.state)

    def _write_manifest(self, commit: int, state: dict[str, Any], files: dict[str, str]) -> None:
        assert self.root is not None
        manifest = {"format": FORMAT_VERSION, "commit": commit, "state": state, "files": files}
        _write_durably(self.root / _MANIFEST, json.dumps(manifest, indent=1).encode())

    def _load_manifest(self) -> None:
        manifest: dict[str, Any] = {"format": FORMAT_VERSION, "commit": 0, "state": {}, "files": {}}
        if self.root and (self.root / _MANIFEST).exists():
            try:
                manifest = json.loads((self.root / _MANIFEST).read_bytes())
            except ValueError as error:
                raise StoreError(f"{self.root / _MANIFEST} is damaged; restore it from a backup.") from error
        if manifest.get("format") != FORMAT_VERSION:
            raise StoreError(
                f"{self.root} has store format {manifest.get('format')}, and this release reads "
                f"{FORMAT_VERSION}. Upgrade vm, or point `store` at another folder."
            )
        self.state = manifest["state"]
        self._commit = manifest["commit"]
        self._files = manifest["files"]
        self._saved_state = json.dumps(self.state)

    def _catch_up(self, error: FileNotFoundError) -> None:
        """Readers take no lock, so a writer may have replaced a file since the manifest was read."""
        seen = self._commit
        self._load_manifest()
        if self._commit == seen:
            raise StoreError(
                f"A file of {self.root} is missing; restore it from a backup: {error}"
            ) from error

    def _path(self, name: str) -> Path:
        assert self.root is not None
        return self.root / self._files[name]

    def _parts(
        self, table: Table, series: str, since: pd.Timestamp | None, until: pd.Timestamp | None
    ) -> list[str]:
        folder = _folder(table, series)
        if self.root is None:
            since = until = None
        first = _part_name(folder, _monday(since)) if since is not None else folder
        last = _part_name(folder, _monday(until) if until is not None else "~")
        return sorted(name for name in {*self._files, *self._staged} if first <= name <= last)

    def _part(self, name: str, columns: Sequence[str] | None = None) -> pd.DataFrame:
        rows: pd.DataFrame = self._staged.get(name, self._recent.get(name))
        if rows is not None:
            return rows[columns] if columns else rows
        try:
            path = self._path(name)
            return self._columns_of(path, tuple(columns)) if columns else _load(path)
        except pa.ArrowInvalid as error:
            raise StoreError(f"{self._path(name)} is damaged; restore it from a backup.") from error

    def _by_part(self, table: Table, series: str, rows: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
        folder = _folder(table, series)
        if table.week_of is None or self.root is None:
            yield _part_name(folder, "all"), rows
            return
        at = rows[table.week_of].dt
        for monday, part in rows.groupby(at.normalize() - pd.to_timedelta(at.day_of_week, unit="D")):
            yield _part_name(folder, _monday(monday)), part

    def _without(self, table: Table, part: str, rows: pd.DataFrame) -> pd.DataFrame:
        if part not in self._files and part not in self._staged:
            return table.empty()
        old, key = self._part(part), list(table.key)
        return old[~pd.concat([old[key], rows[key]]).duplicated(keep="last").to_numpy()[: len(old)]]

    def _sweep(self) -> None:
        """Remove what an interrupted commit left: files numbered for that commit, or replaced by it."""
        assert self.root is not None
        current = {self.root / file for file in self._files.values()}
        for path in (self.root / "data").rglob("*"):
            if path not in current and re.fullmatch(r"\.?[\w-]+\.\d+\.(parquet|npz)", path.name):
                path.unlink()


@contextmanager
def writing(root: Path, *, wait_s: float = 60) -> Iterator[Store]:
    """Hold the store's one write lock. The system frees it if the process dies."""
    if (root / "data").exists() and not (root / _MANIFEST).exists():
        raise StoreError(
            f"{root} holds files but no {_MANIFEST}. Restore it, or point `store` at a new folder."
        )
    root.mkdir(parents=True, exist_ok=True)
    lock = FileLock(root / ".lock")
    try:
        try:
            lock.acquire(timeout=0)
        except Timeout:
            log.warning("Waiting up to %g s for another job that is writing to %s", wait_s, root)
            lock.acquire(timeout=wait_s)
    except Timeout as error:
        raise StoreError(f"Another job is writing to {root}. Try again when it has finished.") from error
    try:
        store = Store(root)
        store._sweep()
        yield store
    finally:
        lock.release()


def _folder(table: Table, series: str) -> str:
    return f"data/series/{series}/{table.name}/" if series else f"data/{table.name}/"


def _part_name(folder: str, label: str) -> str:
    return f"{folder}{label}.parquet"


def _monday(at: pd.Timestamp) -> str:
    return str((at - pd.Timedelta(days=at.weekday())).date().isoformat())


def _load(path: Path, columns: tuple[str, ...] | None = None) -> pd.DataFrame:
    return pq.ParquetFile(path).read(columns).to_pandas()


def _write_durably(path: Path, content: pd.DataFrame | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as temporary, temporary.open("wb") as file:
        if isinstance(content, bytes):
            file.write(content)
        else:
            rows = pa.Table.from_pandas(content, preserve_index=False).replace_schema_metadata()
            pq.write_table(rows, file, use_dictionary=False, write_statistics=False)
        file.flush()
        os.fsync(file.fileno())
