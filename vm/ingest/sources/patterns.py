"""Which names a path, folder or glob stands for."""

import glob
import os
import re
from pathlib import Path, PurePosixPath

from vm.config import Address, Query
from vm.config.fields import Origin
from vm.ingest.sources.files import PARQUET, TEXT, WORKBOOK

# What Excel, Spark and copying programs leave beside the data.
_SCRATCH = re.compile(r"^(\.|~\$|_SUCCESS$|_(common_)?metadata$)|\.(tmp|part|partial|filepart|crdownload)$")
_SCRATCH_FOLDER = re.compile(r"(^|/)(\.|_(?![^/]*=))[^/]*/")  # `_day=3` is a partition


def covers(pattern: Origin, place: Path | Address) -> bool:
    """Whether a file at `place` is, or would be, one of the pattern's, or lie in one of its folders."""
    if isinstance(pattern, Query):
        return pattern.file is not None and covers(pattern.file, place)
    root, rest = split(pattern)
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
    return any(match(rest, name) for name in within)


def may_fill(pattern: Origin) -> bool:
    """Whether the place is there, so that files may yet come. A bucket has no empty folders."""
    return not isinstance(pattern, Path) or Path(str(split(pattern)[0])).exists()


def split(pattern: Path | Address) -> tuple[Path | Address, str]:
    """The part before the first wildcard, and the rest. Brackets in a folder that exists are no wildcard."""
    if isinstance(pattern, Path):
        root = next(p for p in (pattern, *pattern.parents) if not glob.has_magic(str(p)) or p.exists())
        return Path(os.path.normpath(root)), "/".join(pattern.relative_to(root).parts)
    parts = pattern.key.split("/")
    fixed = next((place for place, part in enumerate(parts) if glob.has_magic(part)), len(parts))
    return Address(pattern.bucket, "/".join(parts[:fixed])), "/".join(parts[fixed:])


def match(rest: str, name: str) -> str | None:
    """Whether the wildcards fit a name itself ("file"), or one of its folders ("folder")."""
    if not rest:
        return "file" if name in ("", ".") else "folder"
    from fsspec.utils import glob_translate  # slow to import, and listing a disk has no use for it

    fits = re.compile(glob_translate(re.sub(r"(?<=[^/])\*\*+|\*\*+(?=[^/])", "*", rest))).match
    if fits(name):
        return "file"
    return "folder" if any(fits(str(folder)) for folder in PurePosixPath(name).parents[:-1]) else None


def is_data(name: str) -> bool:
    """`name` starts below the fixed part of its pattern, where the user has not named a folder outright."""
    return not _SCRATCH.search(name.rpartition("/")[2]) and not _SCRATCH_FOLDER.search(name)


def is_table(name: str) -> bool:
    return name.lower().endswith(PARQUET + WORKBOOK + TEXT)
