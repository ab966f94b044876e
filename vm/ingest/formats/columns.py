"""Finding the columns that the config names, however a file spells them."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import lru_cache

from vm.ingest.faults import UnfitError, some


@lru_cache(maxsize=100_000)
def fold(name: str) -> str:
    """A name without the differences that exports introduce: case, spaces, underscores and width."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Whether a name fits any of the patterns. Only * and ? are wild: sensor names contain brackets."""
    return any(fnmatchcase(fold(name), fold(pattern).replace("[", "[[]")) for pattern in patterns)


def find(name: str, columns: Sequence[str]) -> str | None:
    """The column that a configured name stands for."""
    if name in columns:
        return name
    alike = [column for column in columns if fold(column) == fold(name)]
    if len(alike) > 1:
        raise UnfitError(f"{name!r} could be any of the columns {some(alike)}; write it as the file does")
    return alike[0] if alike else None


def require(wanted: Mapping[str, str], columns: Sequence[str]) -> dict[str, str]:
    """Map each wanted name to its column. `wanted` gives the config key behind each name."""
    found = {name: column for name in wanted if (column := find(name, columns))}
    absent = [f"{name!r} ({key}{hint(name, columns)})" for name, key in wanted.items() if name not in found]
    if absent:
        raise UnfitError(f"no column {' or '.join(absent)}. Its columns are {some(columns, 12)}")
    return found


def hint(name: str, columns: Iterable[str]) -> str:
    spelling = {fold(column): column for column in columns}
    close = get_close_matches(fold(name), spelling, n=1)
    return f"; is it {spelling[close[0]]!r}?" if close else ""
