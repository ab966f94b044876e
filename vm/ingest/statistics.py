"""The statistics that summarise a sensor over one step of one run."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

_BLOCK_CELLS = 1 << 17  # fits the processor's cache


class Block:
    """Steps of about one length. `values` is sensors x steps x samples, in time order and padded with NaN.

    `seconds` is steps x samples, from each step's start. Every statistic is sensors x steps.
    """

    def __init__(self, values: Floats, seconds: Floats) -> None:
        self.values, self.seconds = values, seconds
        self.is_missing = np.isnan(values)
        self.count: Integers = values.shape[-1] - _count(self.is_missing)

    @cached_property
    def ordered(self) -> Floats:
        return np.sort(self.values)

    def ranked(self, rank: Integers) -> Floats:
        """The value at a rank from the smallest."""
        sensors, steps, samples = self.values.shape
        starts = np.arange(0, self.values.size, samples).reshape(sensors, steps)
        return np.asarray(self.ordered.take(starts + rank.clip(0, samples - 1)))

    @cached_property
    def median(self) -> Floats:
        return (self.ranked((self.count - 1) // 2) + self.ranked(self.count // 2)) / 2

    @cached_property
    def centred(self) -> Floats:
        """Values less their median, so that squares keep their digits; zero where missing."""
        centred = self.values - self.median[..., None]
        np.copyto(centred, 0, where=self.is_missing)
        return centred

    @cached_property
    def total(self) -> Floats:
        return np.asarray(np.einsum("ijk->ij", self.centred))

    @cached_property
    def active(self) -> Integers:
        return self.count - _count(self.values == 0)


def _count(flags: NDArray[np.bool_]) -> Integers:
    if flags.shape[-1] % 8:
        return np.asarray(flags.sum(-1))
    return np.asarray(np.einsum("ijk->ij", np.bitwise_count(flags.view(np.uint64)), dtype=np.int64))


def _std(block: Block) -> Floats:
    squares = np.einsum("ijk,ijk->ij", block.centred, block.centred) - block.total**2 / block.count
    return np.asarray(np.sqrt(squares.clip(0) / (block.count - 1)))


def _active_median(block: Block) -> Floats:
    negatives, zeros = _count(block.values < 0), block.count - block.active
    ranks = (block.active - 1) // 2, block.active // 2
    low, high = (block.ranked(rank + zeros * (rank >= negatives)) for rank in ranks)
    return np.where(block.active > 0, (low + high) / 2, np.nan)


def _slope(block: Block) -> Floats:
    # Mostly the sensors lack the same samples, and then one stands for all.
    is_missing = block.is_missing[:1] if (block.is_missing == block.is_missing[0]).all() else block.is_missing
    is_present = (~is_missing).astype(np.float64)
    times = np.einsum("ijk,jk->ij", is_present, block.seconds)
    squares = np.einsum("ijk,jk->ij", is_present, block.seconds**2)
    spread = squares - times**2 / block.count
    rise = np.einsum("ijk,jk->ij", block.centred, block.seconds) - block.total * times / block.count
    return np.where(spread > 1e-12 * squares, rise / spread, np.nan)


def _latest(block: Block) -> Floats:
    """The last value given. Two that differ at the same instant give infinity, for the caller to report."""
    if block.values.shape[-1] == 1:
        return block.values[..., 0]
    seconds = np.where(block.is_missing, -1, block.seconds)
    last = np.where(seconds == seconds.max(-1, keepdims=True), block.values, np.nan)
    low, high = np.fmin.reduce(last, -1), np.fmax.reduce(last, -1)
    return np.where(low < high, np.inf, low)


Statistics = Mapping[str, Callable[[Block], Floats]]

TRACE: Statistics = {
    "mean": lambda block: block.median + block.total / block.count,
    "sum": lambda block: block.median * block.count + block.total,  # the dose that the wafer received
    "std": _std,
    "min": lambda block: block.ordered[..., 0],
    "max": lambda block: block.ranked(block.count - 1),
    "median": lambda block: block.median,
    # Many sensors read zero while their part of the tool idles.
    "active_median": _active_median,
    "active_count": lambda block: np.where(block.count > 0, block.active, np.nan),
    "slope": _slope,
}
SUMMARY: Statistics = {"value": _latest}


def summarise_steps(
    values: Sequence[Floats], ticks: Integers, rows: Integers, starts: Integers, statistics: Statistics
) -> Floats:
    """Return sensors x statistics x steps.

    `values` has each sensor's samples, and `ticks` their times in microseconds. Step i consists of
    `rows[starts[i]:starts[i + 1]]`. Its result depends on no other step, down to the last bit.
    """
    lengths = np.diff(starts, append=len(rows))
    result = np.empty((len(values), len(statistics), len(starts)))

    def fill(work: tuple[Integers, int]) -> None:
        steps, width = work
        offsets, last = np.arange(width), lengths[steps, None] - 1
        samples = rows[starts[steps, None] + np.minimum(offsets, last)]
        seconds = (ticks[samples] - ticks[samples[:, :1]]) / 1e6
        padding = np.where(offsets > last, np.nan, 0.0)
        sensors = max(_BLOCK_CELLS // samples.size, 1)
        for first in range(0, len(values), sensors):
            columns = values[first : first + sensors]
            cells = np.empty((len(columns), *samples.shape))
            for column, out in zip(columns, cells, strict=True):
                column.take(samples, out=out, mode="clip")
            cells += padding
            block = Block(cells, seconds)
            with np.errstate(invalid="ignore", divide="ignore"):
                for place, statistic in enumerate(statistics.values()):
                    result[first : first + sensors, place, steps] = statistic(block)

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        list(pool.map(fill, _blocks(lengths, len(values))))
    return result


def _blocks(lengths: Integers, sensors: int) -> Iterator[tuple[Integers, int]]:
    """Group steps by their length rounded up, which wastes at most a quarter on padding."""
    grain = np.where(lengths <= 4, 1, 2 ** np.maximum(np.log2(lengths).astype(int) - 2, 3))
    widths = -(-lengths // grain) * grain
    for width in np.unique(widths).tolist():
        steps, size = np.flatnonzero(widths == width), max(_BLOCK_CELLS // (width * min(sensors or 1, 32)), 1)
        for first in range(0, len(steps), size):
            yield steps[first : first + size], width
