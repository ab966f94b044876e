"""The statistics that summarise a sensor over one recipe step of one run.

To add one, write a function like `_of_trace` and list it in `TRACE`. Each name becomes a column
`sensor|step|name` of the runs table. Runs that were stored before lack it, and that makes none of them differ
from its file.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

_BLOCK_CELLS = 1 << 18  # more would outgrow the cache; fewer would have threads fight over the interpreter


class Statistics(NamedTuple):
    """Some statistics, and the function that gives an array of sensors x steps for each of their names.

    `compute` takes steps of about one length: the values as sensors x steps x samples, in time order and
    padded with NaN, and steps x samples of seconds from each step's start. It leaves both as they are.
    """

    names: tuple[str, ...]
    compute: Callable[[Floats, Floats], Sequence[Floats]]


def _of_trace(values: Floats, seconds: Floats) -> Sequence[Floats]:
    flags = np.empty((3, *values.shape), dtype=bool)
    is_missing = np.isnan(values, out=flags[0])
    np.equal(values, 0, out=flags[1])
    np.less(values, 0, out=flags[2])
    missing, zeros, negatives = _count(flags)
    count = values.shape[-1] - missing
    active = count - zeros

    # The ranks of the largest value, the middle two, and the middle two of those that are not zero.
    ranks = np.array([2 * count - 2, count - 1, count, active - 1, active]) >> 1
    ranks[3:] += zeros * (ranks[3:] >= negatives)
    ordered = np.sort(values)
    starts = np.arange(0, values.size, values.shape[-1]).reshape(count.shape)
    ranked = ordered.take(starts + ranks.clip(0, values.shape[-1] - 1))
    median, active_median = (ranked[1::2] + ranked[2::2]) / 2

    lowest = ordered[..., 0].copy()
    values = np.subtract(values, median[..., None], out=ordered)  # so that squares keep their digits
    np.copyto(values, 0, where=is_missing)
    total = np.einsum("ijk->ij", values)
    squares = np.einsum("ijk,ijk->ij", values, values)
    return (
        median + total / count,
        median * count + total,
        np.sqrt((squares - total**2 / count).clip(0) / (count - 1)),
        lowest,
        ranked[0],
        median,
        np.where(active > 0, active_median, np.nan),
        np.where(count > 0, active, np.nan),
        _slope(values, seconds, is_missing, count, total),
    )


def _slope(
    values: Floats, seconds: Floats, is_missing: NDArray[np.bool_], count: Integers, total: Floats
) -> Floats:
    # Mostly the sensors lack the same samples, and then one stands for all.
    is_present = ~(is_missing[:1] if (is_missing == is_missing[0]).all() else is_missing)
    times, squares = (
        np.einsum("ijk,jk->ij", is_present.astype(float), power) for power in (seconds, seconds**2)
    )
    spread = squares - times**2 / count
    rise = np.einsum("ijk,jk->ij", values, seconds) - total * times / count
    return np.where(spread > 1e-12 * squares, rise / spread, np.nan)


def _count(flags: NDArray[np.bool_]) -> Integers:
    if flags.shape[-1] % 8:
        return np.asarray(flags.sum(-1))
    return np.asarray(np.einsum("...k->...", np.bitwise_count(flags.view(np.uint64)), dtype=np.int64))


def _latest(values: Floats, seconds: Floats) -> Sequence[Floats]:
    """Return the last value given, or infinity where two differ at the same instant."""
    if values.shape[-1] == 1:
        return [values[..., 0]]
    seconds = np.where(np.isnan(values), -1, seconds)
    last = np.where(seconds == seconds.max(-1, keepdims=True), values, np.nan)
    low, high = np.fmin.reduce(last, -1), np.fmax.reduce(last, -1)
    return [np.where(low < high, np.inf, low)]


# `sum` is the dose that the wafer received. Many sensors read zero while their part of the tool idles, and
# the active statistics leave those samples out.
_LEVELS = Statistics(
    ("mean", "sum", "std", "min", "max", "median", "active_median", "active_count", "slope"), _of_trace
)

# The statistics of each layout. The very first is NaN exactly where a recipe step has no reading.
TRACE = (_LEVELS,)
SUMMARY = (Statistics(("value",), _latest),)


def names_of(statistics: Sequence[Statistics]) -> list[str]:
    """Return the names in the order of the last axis of `summarise_steps`."""
    return [name for group in statistics for name in group.names]


def summarise_steps(
    values: Sequence[Floats],
    ticks: Integers,
    rows: Integers,
    lengths: Integers,
    statistics: Sequence[Statistics],
) -> Floats:
    """Return steps x sensors x statistics.

    `values` has each sensor's samples, and `ticks` their times in microseconds. Each step takes the next
    of `lengths` from `rows`. Its result depends on no other step, down to the last bit.
    """
    starts = lengths.cumsum() - lengths
    result = np.empty((len(lengths), len(values), len(names_of(statistics))))
    for steps, width in _blocks(lengths, len(values)):
        offsets = np.arange(width)
        last = lengths[steps, None] - 1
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
            with np.errstate(invalid="ignore", divide="ignore"):
                found = [part for group in statistics for part in group.compute(cells, seconds)]
            result[steps, first : first + sensors] = np.transpose(found)
    return result


def _blocks(lengths: Integers, sensors: int) -> Iterator[tuple[Integers, int]]:
    """Group steps by their length rounded up, which wastes at most a quarter on padding."""
    grain = np.where(lengths <= 4, 1, 2 ** np.maximum(np.log2(lengths).astype(int) - 2, 3))
    widths = -(-lengths // grain) * grain
    for width in np.unique(widths).tolist():
        steps = np.flatnonzero(widths == width)
        size = max(_BLOCK_CELLS // (width * min(sensors or 1, 32)), 1)
        for first in range(0, len(steps), size):
            yield steps[first : first + size], width
