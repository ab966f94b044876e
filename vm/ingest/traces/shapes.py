"""What a trace shows beyond its statistics: its shape in each recipe step, and a total's gain."""

from collections.abc import Sequence

import numpy as np

from vm.ingest.traces.statistics import Floats, Integers, Statistics
from vm.schemas.shapes import PARTS

_FEWEST_SAMPLES = 4  # for a recipe step to have a shape
_FEWEST_MOVES = 2  # in one direction, for a sensor to be a total
_LONGEST_WRAP = 3.0  # times the run's largest other move; a total that fell from further off was reset


def _parts(values: Floats, seconds: Floats) -> Sequence[Floats]:
    """Return the mean over each equal share of a recipe step's time. A reading holds until the next one.

    So neither the number of samples nor their spacing matters.
    """
    steps = np.arange(len(seconds))[:, None]
    waits = np.diff(seconds, append=seconds[:, -1:])
    last = seconds.argmax(axis=1)[:, None]
    waits[steps, last] = seconds[:, -1:] / np.maximum((waits > 0).sum(axis=1, keepdims=True), 1)
    span = waits.sum(axis=1, keepdims=True)

    is_gap = np.isnan(values)
    is_enough = (values.shape[-1] - is_gap.sum(axis=-1) >= 1) & ((waits > 0).sum(axis=1) >= _FEWEST_SAMPLES)
    if (is_gap & (waits > 0)).any():
        places = np.maximum.accumulate(np.where(is_gap, 0, np.arange(values.shape[-1])), axis=-1)
        values = np.take_along_axis(values, np.maximum(places, is_gap.argmin(axis=-1)[..., None]), axis=-1)
    areas = values * waits
    areas[:, waits == 0] = 0
    np.cumsum(areas, axis=-1, out=areas)

    # The area up to an edge is that up to the end of the sample which holds there, less what lies beyond.
    edges = span * np.arange(1, len(PARTS) + 1) / len(PARTS)
    ends = waits.cumsum(axis=1)
    holding = np.minimum((ends[:, None] < edges[:, :, None]).sum(axis=2), last)
    beyond = ends[steps, holding] - edges
    until = areas[:, steps, holding] - np.nan_to_num(values[:, steps, holding]) * beyond
    means = np.diff(until, prepend=0) * np.where(is_enough, len(PARTS) / span[:, 0], np.nan)[..., None]
    return list(np.moveaxis(means, -1, 0))


SHAPE = Statistics(PARTS, _parts)


def gains(values: Floats, lengths: Integers) -> Floats:
    """Return what a running total gained in each run, or NaN where the sensor does not behave as one.

    `values` has the runs' samples in time order. A total moves one way, but for at most one wrap or reset.
    """
    if (is_missing := np.isnan(values)).any():
        lengths = lengths - np.add.reduceat(is_missing, lengths.cumsum() - lengths, dtype=np.int64)
        values = values[~is_missing]
    result = np.full(len(lengths), np.nan)
    runs = np.flatnonzero(lengths)
    if not len(runs):
        return result
    ends = lengths.cumsum()[runs] - 1
    starts = ends + 1 - lengths[runs]
    moves = np.diff(values, append=values[-1])
    moves[ends] = 0
    rises, falls = (np.add.reduceat(is_move, starts, dtype=np.int32) for is_move in (moves > 0, moves < 0))
    reversals = np.minimum(rises, falls)
    is_total = (np.maximum(rises, falls) >= _FEWEST_MOVES) & (reversals <= 1)
    gained = np.where(is_total, values[ends] - values[starts], np.nan)
    for run in np.flatnonzero(is_total & (reversals == 1)).tolist():
        trace = values[starts[run] : ends[run] + 1]
        gained[run] = _across_wrap(trace) if rises[run] > falls[run] else -_across_wrap(trace[::-1])
    result[runs] = gained
    return result


def _across_wrap(trace: Floats) -> float:
    """Return the gain of a rising total that fell once: at a power of 2 or 10, or by a reset to 0."""
    moves = np.diff(trace)
    before, after = trace[moves.argmin() :][:2]
    if not 0 <= after < before / 2:
        return np.nan
    modulus = min(base ** (np.floor(np.log(before) / np.log(base)) + 1) for base in (2.0, 10.0))
    is_wrap = modulus - before <= _LONGEST_WRAP * moves.max()
    return float(trace[-1] - trace[0] + (modulus if is_wrap else before))
