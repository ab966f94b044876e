"""Which files a section of the config names, on a disk or in a bucket."""

import glob
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import pyarrow as pa
from fsspec.utils import glob_translate

from vm.config import Address
from vm.store.manifest import is_store

PARQUET = (".parquet", ".pq", ".parq")
WORKBOOK = (".xlsx", ".xlsm", ".xls")
_TEXT = (".csv", ".tsv", ".tab", ".csv.gz", ".tsv.gz")
_SETTLING_NS = 10 * 60 * 10**9
# What Excel, Spark and copying programs leave beside the data.
_SCRATCH = re.compile(r"^(\.|~\$|_SUCCESS$|_(common_)?metadata$)|\.(tmp|part|partial|filepart|crdownload)$")
_SCRATCH_FOLDER = re.compile(r"(^|/)(\.|_(?![^/]*=))[^/]*/")  # `_day=3` is a partition


@dataclass(frozen=True)
class File:
    """An input file as it was when listed. `source` is its name in the store and in messages."""

    source: str
    open: Callable[[], pa.NativeFile]  # its bytes as stored, seekable
    size: int
    mtime_ns: int
    version: str = ""
    is_recent: bool = False  # so that its writer may still be at work

    @property
    def stamp(self) -> tuple[int, int, str]:
        """Changes when the contents do."""
        return self.size, self.mtime_ns, self.version

    @property
    def partitions(self) -> dict[str, str]:
        """The columns that Hive-style folders such as `lot=007` stand for."""
        pairs = (folder.split("=", 1) for folder in Path(self.source).parent.parts if "=" in folder)
        return {unquote(k): "" if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, v in pairs}


def find_files(patterns: Iterable[Path | Address], store: Path | Address, now_ns: int = 0) -> dict[str, File]:
    """List the files behind paths, folders and globs, by source. No store's files are among them.

    A file within the store's parent folder is named from there.
    """
    home = os.path.normpath(store.parent).rstrip(os.sep) + os.sep if isinstance(store, Path) else ""
    found = (
        file
        for p in patterns
        for file in (_on_disk(p, home, now_ns) if isinstance(p, Path) else _in_bucket(p))
    )
    return {file.source: file for file in sorted(found, key=lambda file: file.source)}


def covers(pattern: Path | Address, place: Path | Address) -> bool:
    """Whether a file at `place` is, or would be, one of the pattern's, or lie in one of its folders."""
    root, rest = _split(pattern)
    if isinstance(root, Path) and isinstance(place, Path):
        # A link, or a folder that is one, leads to the same file by another name.
        names = [place.absolute(), place.resolve(), place.parent.resolve() / place.name]
        within = [
            n.relative_to(r).as_posix() for n in names for r in (root, root.resolve()) if n.is_relative_to(r)
        ]
    elif isinstance(root, Address) and isinstance(place, Address) and f"{place}/".startswith(f"{root}/"):
        within = [place.key.removeprefix(root.key).removeprefix("/")]
    else:
        return False
    return any(_match(rest, name) for name in within)


def may_fill(pattern: Path | Address) -> bool:
    """Whether the place is there, so that files may yet come. A bucket has no empty folders."""
    root, _ = _split(pattern)
    return not isinstance(root, Path) or root.exists()


def _split(pattern: Path | Address) -> tuple[Path | Address, str]:
    """The part before the first wildcard, and the rest. Brackets in a folder that exists are no wildcard."""
    if isinstance(pattern, Path):
        root = next(p for p in (pattern, *pattern.parents) if not glob.has_magic(str(p)) or p.exists())
        return Path(os.path.normpath(root)), "/".join(pattern.relative_to(root).parts)
    parts = pattern.key.split("/")
    fixed = next((place for place, part in enumerate(parts) if glob.has_magic(part)), len(parts))
    return Address(pattern.bucket, "/".join(parts[:fixed])), "/".join(parts[fixed:])


def _match(rest: str, name: str) -> str | None:
    """Whether the wildcards fit a name itself ("file"), or one of its folders ("folder")."""
    if not rest:
        return "file" if name in ("", ".") else "folder"
    fits = re.compile(glob_translate(re.sub(r"(?<=[^/])\*\*+|\*\*+(?=[^/])", "*", rest))).match
    if fits(name):
        return "file"
    return "folder" if any(fits(str(folder)) for folder in PurePosixPath(name).parents[:-1]) else None


def _is_data(name: str) -> bool:
    """`name` starts below the fixed part of its pattern, where the user has not named a folder outright."""
    return not _SCRATCH.search(name.rpartition("/")[2]) and not _SCRATCH_FOLDER.search(name)


def _is_table(name: str) -> bool:
    return name.lower().endswith(PARQUET + WORKBOOK + _TEXT)


def _on_disk(pattern: Path, home: str, now_ns: int) -> Iterator[File]:
    # Plain strings: a year of files is listed on every run, and pathlib would take most of that time.
    root, rest = _split(pattern)
    is_in_store = cache(lambda folder: is_store(Path(folder)))
    start = (
        len(str(root).rstrip(os.sep)) + 1
        if rest or Path(str(root)).is_dir()
        else len(str(pattern.parent)) + 1
    )
    for name in map(os.path.normpath, _expand(str(root), rest)):
        if not _is_data(name[start:].replace(os.sep, "/")) or is_in_store(name.rpartition(os.sep)[0]):
            continue
        try:
            status = os.stat(name)  # noqa: PTH116
        except FileNotFoundError:  # archived since it was listed
            continue
        if stat.S_ISREG(status.st_mode):
            source, age = name.removeprefix(home).replace(os.sep, "/"), now_ns - status.st_mtime_ns
            yield File(
                source,
                partial(pa.OSFile, name),
                status.st_size,
                status.st_mtime_ns,
                is_recent=age < _SETTLING_NS,
            )


def _expand(root: str, rest: str) -> Iterator[str]:
    for name in glob.iglob(str(Path(glob.escape(root), rest)), recursive=True):  # noqa: PTH207
        if os.path.isdir(name):  # noqa: PTH112
            yield from filter(_is_table, glob.iglob(f"{glob.escape(name)}/**/*", recursive=True))  # noqa: PTH207
        else:
            yield name


def _in_bucket(pattern: Address) -> Iterator[File]:
    from vm.store.buckets import Bucket

    root, rest = _split(pattern)
    assert isinstance(root, Address)
    bucket = Bucket(root)
    entries = list(bucket.listing()) or ([] if rest else bucket.as_object())
    for entry in entries:
        name, match = entry["name"], _match(rest, entry["name"])
        if match and _is_data(name) and (match == "file" or _is_table(name)) and not is_store(root / name):
            opener = partial(bucket.open, name, entry["size"], entry["e_tag"])
            modified_ns = round(entry["last_modified"].timestamp()) * 10**9
            yield File(str(root / name), opener, entry["size"], modified_ns, entry["e_tag"] or "")
