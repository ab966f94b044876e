"""Puts samples in order, and cuts them into runs and the versions of each."""

import zlib
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

import numpy as np
import pandas as pd
import polars as pl
from numpy.typing import NDArray

from vm.config.sources import Sensors
from vm.ingest.traces.samples import LABELS
from vm.ingest.traces.statistics import Integers
from vm.schemas.names import SEPARATOR

MAX_PAUSES = 16
_BLANK = 2**32 - 1  # the code of a missing label


@dataclass(frozen=True)
class Stretches:
    """Samples in a row that share all their labels, so that one can stand for the others.

    Stretch i is the rows `order[start[i]:start[i] + size[i]]`, and belongs to `version[i]`: a whole run,
    or its part before a pause. They are sorted by version, then by time.
    """

    order: Integers
    start: Integers
    size: Integers
    version: Integers

    @property
    def heads(self) -> Integers:
        return self.order[self.start]

    @property
    def tails(self) -> Integers:
        return self.order[self.start + self.size - 1]

    def rows(self) -> Integers:
        return self.order[_ranges(self.start, self.size)]

    def take(self, turns: Integers) -> Self:
        return type(self)(self.order, self.start[turns], self.size[turns], self.version[turns])

    def turns(self, label: NDArray[np.integer]) -> Integers:
        """Return the order that sorts each version's stretches by a label."""
        return np.argsort(self.version << 32 | label, kind="stable")


def cut(samples: pl.DataFrame, config: Sensors) -> tuple[Stretches, pl.Series]:
    """Return the stretches of every version, and for each version the files that hold any of its run."""
    ticks = samples["at"].to_numpy()
    keys = codes(samples["key"])
    order = np.lexsort((ticks, keys))
    gaps = np.diff(ticks[order], prepend=0)
    gaps[differs(keys[order])] = np.iinfo(np.int64).max
    labels = samples.select(pl.col(LABELS).to_physical().fill_null(_BLANK))
    labelling = np.any([differs(column.to_numpy()) for column in labels], axis=0).cumsum()
    pass_gap = ticks_in(config.pass_gap)
    quiet = ticks_in(min(config.quiet, config.pass_gap))

    start = np.flatnonzero((gaps > quiet) | differs(labelling[order]))
    # A file that only repeats samples is a source too.
    sources = distinct(samples["source"], order[start], (gaps[start] > pass_gap).cumsum() - 1, is_sorted=True)
    if not gaps.all():
        order, gaps = _without_repeats(samples, order, gaps)
        start = np.flatnonzero((gaps > quiet) | differs(labelling[order]))

    is_first = gaps[start] > pass_gap
    stop = np.append(np.flatnonzero(gaps[start] > quiet)[1:], len(start))
    run = is_first.cumsum()[stop - 1] - 1
    pauses_before = np.arange(len(stop)) - np.searchsorted(run, run)
    is_kept = (pauses_before < MAX_PAUSES) | np.append(is_first, True)[stop]
    first = np.flatnonzero(is_first)[run[is_kept]]
    counts = stop[is_kept] - first
    members = _ranges(first, counts)
    version = np.repeat(np.arange(len(first)), counts)
    sizes = np.diff(start, append=len(order))
    return Stretches(order, start[members], sizes[members], version), sources[run[is_kept]]


def _without_repeats(samples: pl.DataFrame, order: Integers, gaps: Integers) -> tuple[Integers, Integers]:
    """Drop repeated rows, and order those that share an instant by their contents, not their file."""
    is_new = gaps > 0
    tied = np.flatnonzero(~is_new | ~np.append(is_new[1:], True))
    rows = samples[order[tied]].drop("key", "at", "source").cast({pl.Categorical: pl.String}).fill_nan(None)
    salts = np.array([zlib.crc32(name.encode()) for name in rows.columns], np.uint64)
    hashes = rows.select(pl.all().hash()).to_numpy() ^ salts
    # A sum over the cells that are given, so that it does not matter which other columns the chunk has.
    mixed = pd.util.hash_array(hashes.ravel()).reshape(hashes.shape)
    digest = mixed.sum(axis=1, where=rows.select(pl.all().is_not_null()).to_numpy())
    instant = is_new.cumsum()[tied]
    within = np.lexsort((digest, instant))
    order = order.copy()
    order[tied] = order[tied[within]]
    repeats = tied[~(differs(instant) | differs(digest[within]))]
    return np.delete(order, repeats), np.delete(gaps, repeats)


def distinct(labels: pl.Series, rows: Integers, group: Integers, *, is_sorted: bool = False) -> pl.Series:
    """Return each group's distinct labels, joined in order of first appearance or else sorted."""
    labels = labels[rows]
    changes = np.flatnonzero(differs(group) | differs(codes(labels)))
    seen = pl.DataFrame({"group": group[changes], "label": labels[changes].cast(pl.String)})
    if len(changes) == group[-1] + 1:
        return seen["label"].fill_null("")
    seen = seen.unique(maintain_order=True)
    seen = seen.sort("group", "label") if is_sorted else seen
    return seen.group_by("group", maintain_order=True).agg(pl.col("label").str.join(SEPARATOR))["label"]


def codes(labels: pl.Series) -> NDArray[np.uint32]:
    numbers = labels.to_physical()
    return (numbers.fill_null(_BLANK) if numbers.has_nulls() else numbers).to_numpy()


def differs(values: NDArray[np.generic]) -> NDArray[np.bool_]:
    """Return whether each value differs from the one before; the first does."""
    return np.append(True, values[1:] != values[:-1])[: len(values)]


def _ranges(starts: Integers, sizes: Integers) -> Integers:
    """Return `range(start, start + size)` for each pair, one after another."""
    offsets = np.repeat(starts - (sizes.cumsum() - sizes), sizes)
    offsets += np.arange(len(offsets))
    return offsets


def ticks_in(span: timedelta) -> int:
    """Return a span of time in the unit of the samples' `at`."""
    return span // timedelta(microseconds=1)
