"""Traces from a historian that records a value only when it changes: each counts for as long as it held."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vm.config.sources import Sensors
from vm.ingest.traces.ordering import Stretches, differs, ticks_in
from vm.ingest.traces.statistics import TRACE, Floats, Integers, names_of

# The mean of a sensor's intervals over their geometric mean. It is 1 for an even clock, about 1.1 for one
# that jitters or drops samples, and 1.8 for changes that come at random.
_UNEVEN = 1.5
_WEIGHTED = ("mean", "std", "min", "max", "median", "active_median")


def weigh_by_time(
    results: Floats,
    sensors: Sequence[pl.Series],
    ticks: Integers,
    stretches: Stretches,
    step: Integers,
    config: Sensors,
) -> None:
    """In `results`, which is steps x sensors x statistics, redo the runs of a sensor recorded on change.

    `step` has each stretch's place in the results. A null says that the value is unchanged, and NaN that
    it is unknown.
    """
    if config.sampling == "periodic":
        return
    rows = stretches.rows()
    ends = stretches.size.cumsum() - 1
    times = ticks[rows]
    gaps = np.diff(times, append=times[-1])
    firsts = (ends + 1 - stretches.size)[differs(stretches.version)]  # of each version
    gaps[firsts[1:] - 1] = 0
    if config.sampling is None:
        silences = np.flatnonzero(gaps > ticks_in(config.quiet))
        gaps[_pauses(silences, sensors, rows)] = 0
    # The wait between two steps is no sign of a historian, since tools are silent then too.
    within = gaps.copy()
    within[ends[:-1][differs(step)[1:]]] = 0
    is_held = _is_uneven(within, firsts) | (config.sampling == "on_change")

    for place, sensor in enumerate(sensors):
        is_redone = is_held
        if config.sampling is None and 0 < sensor.null_count() < len(sensor):
            is_record = sensor.is_not_null().to_numpy()[rows]
            is_start = is_record.copy()
            is_start[firsts] = True
            starts = np.flatnonzero(is_start)
            intervals = np.add.reduceat(within, starts) * is_record[starts]
            is_redone = _is_uneven(intervals, np.searchsorted(starts, firsts))
        if not is_redone.any():
            continue
        chosen = np.flatnonzero(np.repeat(is_redone[stretches.version], stretches.size))
        stretch = np.searchsorted(ends, chosen)
        held = pl.DataFrame(
            {"value": sensor.gather(rows[chosen]), "weight": gaps[chosen], "step": step[stretch]}
        )
        carried = pl.col("value").forward_fill().over(pl.Series(stretches.version[stretch]))
        weighted = _weighted(held.with_columns(carried))
        for name in _WEIGHTED:
            results[weighted["step"], place, names_of(TRACE).index(name)] = weighted[name].to_numpy()


def _pauses(silences: Integers, sensors: Sequence[pl.Series], rows: Integers) -> Integers:
    """Return the long silences after which some sensor reads otherwise. In the others, every value held."""
    if not len(silences) or not sensors:
        return silences
    table = pl.DataFrame({str(place): sensor for place, sensor in enumerate(sensors)})
    before, after = table[rows[silences]], table[rows[silences + 1]]
    if any(column.has_nulls() for column in before):
        before = table[rows].fill_null(strategy="forward")[silences]
    is_changed = after.select(pl.all().is_not_null()).to_numpy() & (before.to_numpy() != after.to_numpy())
    return silences.compress(is_changed.any(axis=1))


def _is_uneven(intervals: Integers, firsts: Integers) -> NDArray[np.bool_]:
    """Return whether each version's intervals, which start at `firsts`, are uneven. Zeros are left out."""
    count = np.add.reduceat(intervals > 0, firsts, dtype=np.int64).clip(1)
    logs = np.add.reduceat(np.log(intervals.clip(1), dtype=np.float32), firsts, dtype=np.float64)
    return np.asarray(np.add.reduceat(intervals, firsts) / count > _UNEVEN * np.exp(logs / count))


def _weighted(held: pl.DataFrame) -> pl.DataFrame:
    """Return each step's statistics. A reading that held for no time counts as a moment, so none is lost."""
    value = pl.col("value")
    weight = pl.col("weight")
    held = held.filter(value.is_not_nan()).with_columns(weight.clip(1)).sort("step", "value", "weight")
    mean = (value * weight).sum() / weight.sum()

    def median(weights: pl.Expr) -> pl.Expr:
        return value.filter((2 * weights.cum_sum() >= weights.sum()) & (weights > 0)).first()

    return held.group_by("step").agg(
        mean=mean,
        std=(((value - mean) ** 2 * weight).sum() / weight.sum()).sqrt(),
        min=value.min(),
        max=value.max(),
        median=median(weight),
        active_median=median(weight * (value != 0)),
    )
