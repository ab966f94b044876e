"""How names are matched, how several values share one text cell, and how feature columns are named."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

import pandas as pd

# Joins the values of a key, context or route. No export contains this control character.
SEPARATOR = "\x1f"

PART = "/@/"  # in a source's name, between a table in a database or a lake and one of its parts


@lru_cache(maxsize=100_000)
def fold(name: str) -> str:
    """Return a name without the differences that exports introduce: case, spaces, underscores and width."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Return whether a folded name fits any pattern. Only * and ? are wild: sensor names contain brackets."""
    return any(fnmatchcase(fold(name), fold(pattern).replace("[", "[[]")) for pattern in patterns)


def origins(sources: pd.Series) -> pd.Series:
    """Return the table that each source is a part of, or the source itself if it is a plain file."""
    return sources.astype("str").str.replace(f"(?s){PART}.*", "", regex=True)


def key_values(runs: pd.DataFrame, key: Sequence[str], columns: Sequence[str]) -> pd.Series:
    """Return each run's joined values in some `columns`, which are in its `key` or among its aliases."""
    if list(columns) == list(key) or not len(runs):
        return runs["key"]
    keys = runs["key"].str.split(SEPARATOR, regex=False)
    first, *rest = (
        keys.str[key.index(name)]
        if name in key
        else (SEPARATOR + runs["aliases"]).str.partition(f"{SEPARATOR}{name}=")[2].str.partition(SEPARATOR)[0]
        for name in columns
    )
    return (first.str.cat(rest, sep=SEPARATOR) if rest else first).astype("str")


def shown(joined: str) -> str:
    """Return a key, context or route as people read it."""
    return joined.replace(SEPARATOR, " / ")


def all_shown(joined: pd.Series) -> pd.Series:
    """Return keys, contexts or routes as people read them."""
    return joined.str.replace(SEPARATOR, shown(SEPARATOR))


class Feature(NamedTuple):
    """One input column of the runs table, named `sensor|step|statistic`.

    A summary file's number has the statistic `value`, and text has `category`. A step's `duration` has
    no sensor. Only the sensor may contain the bar.
    """

    sensor: str
    step: str
    statistic: str

    @classmethod
    def parse(cls, name: str) -> "Feature":
        return cls(*name.rsplit("|", 2))

    @property
    def name(self) -> str:
        return "|".join(self)

    @property
    def is_level(self) -> bool:
        """Whether it is the sensor's level in a recipe step: its mean, or a summary file's value."""
        return self.statistic in ("mean", "value")


def hint(name: str, columns: Iterable[str]) -> str:
    """Return the end of a message that suggests the closest column, or nothing if none is close."""
    spelling = {fold(column): column for column in columns}
    close = get_close_matches(fold(name), spelling, n=1)
    return f"; is it {spelling[close[0]]!r}?" if close else ""


def some(names: Iterable[str], limit: int = 5) -> str:
    """Return the first few, so that a message stays short however much is wrong."""
    listed = [name if len(name) <= 80 else f"{name[:77]}..." for name in names]
    return ", ".join(listed[:limit]) + (f" and {len(listed) - limit:,} more" if len(listed) > limit else "")
