"""Which files a section of the config names."""

import glob
import os
import re
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

PARQUET = (".parquet", ".pq", ".parq")
WORKBOOK = (".xlsx", ".xlsm", ".xls")
_TEXT = (".csv", ".tsv", ".tab", ".csv.gz", ".tsv.gz")
_SETTLING_NS = 10 * 60 * 10**9
# What Excel, Spark and copying programs leave beside the data.
_SCRATCH = re.compile(r"^(\.|~\$|_SUCCESS$|_(common_)?metadata$)|\.(tmp|part|partial|filepart|crdownload)$")


@dataclass(frozen=True)
class File:
    """An input file as it was when listed. `source` is its name in the store and in messages."""

    path: Path
    source: str
    size: int
    mtime_ns: int
    is_recent: bool = False  # so that its writer may still be at work

    def open(self) -> pa.NativeFile:
        """Its bytes as stored, seekable."""
        return pa.OSFile(str(self.path))

    @property
    def partitions(self) -> dict[str, str]:
        """The columns that Hive-style folders such as `lot=007` stand for."""
        pairs = (folder.split("=", 1) for folder in Path(self.source).parent.parts if "=" in folder)
        return {unquote(k): "" if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, v in pairs}


def find_files(patterns: Iterable[Path], store: Path, now_ns: int = 0) -> dict[str, File]:
    """List the files behind paths, folders and globs, by source. The store's own are never among them."""
    # Plain strings: a year of files is listed on every run, and pathlib would take most of that time.
    own, home = (os.path.normpath(folder).rstrip(os.sep) + os.sep for folder in (store, store.parent))
    found = {}
    for name in sorted({os.path.normpath(name) for pattern in patterns for name in _expand(pattern)}):
        if name.startswith(own) or _SCRATCH.search(name.rpartition(os.sep)[2]):
            continue
        try:
            status = os.stat(name)  # noqa: PTH116
        except FileNotFoundError:  # archived since it was listed
            continue
        if stat.S_ISREG(status.st_mode):
            source = name.removeprefix(home).replace(os.sep, "/")
            is_recent = now_ns - status.st_mtime_ns < _SETTLING_NS
            found[source] = File(Path(name), source, status.st_size, status.st_mtime_ns, is_recent)
    return found


def fixed_part(pattern: Path) -> Path:
    """The part of a path before its first wildcard. Brackets in a folder that exists are no wildcard."""
    return next(p for p in (pattern, *pattern.parents) if not glob.has_magic(str(p)) or p.exists())


def _expand(pattern: Path) -> Iterator[str]:
    root = fixed_part(pattern)
    rest = pattern.relative_to(root).parts
    for name in glob.iglob(str(Path(glob.escape(str(root)), *rest)), recursive=True):  # noqa: PTH207
        if os.path.isdir(name):  # noqa: PTH112
            within = glob.iglob(f"{glob.escape(name)}/**/*", recursive=True)  # noqa: PTH207
            yield from (file for file in within if file.lower().endswith(PARQUET + WORKBOOK + _TEXT))
        else:
            yield name
