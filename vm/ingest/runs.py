"""Samples in, rows of the runs table out. A run's rows depend on its own samples alone, in any order."""

import zlib
from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
from numpy.typing import NDArray

from vm.config.sources import Sensors
from vm.ingest import statistics
from vm.ingest.cells import SENTINELS, is_sentinel
from vm.ingest.columns import matches
from vm.ingest.faults import Tally, UnfitError, some
from vm.ingest.samples import LABELS, NUMBER, TEXT, SensorFormat, widened
from vm.ingest.statistics import Floats, Integers
from vm.schemas.names import SEPARATOR, Feature

MAX_PAUSES = 16


@dataclass(frozen=True)
class _Versions:
    """Version i summarises the samples `order[first[i]:stop[i]]`: a whole run, or its part before a pause."""

    order: Integers
    first: Integers
    stop: Integers

    @property
    def sizes(self) -> Integers:
        return self.stop - self.first

    def spelled_out(self) -> tuple[Integers, Integers]:
        """Every version's samples one after another, and the version of each."""
        version = np.repeat(np.arange(len(self.first)), self.sizes)
        return self.order[np.arange(len(version)) + (self.stop - self.sizes.cumsum())[version]], version


def summarise(samples: pl.DataFrame, format: SensorFormat, tally: Tally) -> pd.DataFrame:
    """Return a row per version of each run, without ids. `fault` says why a version is unusable, if it is."""
    config = format.config.sensors
    if config.long:
        samples = widened(samples, format)
    ticks, keys = samples["at"].to_numpy(), _codes(samples["key"])
    order = np.lexsort((ticks, keys))
    is_new_run = _differs(keys[order]) | (np.diff(ticks[order], prepend=0) > _ticks(config.pass_gap))
    run = np.empty(len(order), np.int64)
    run[order] = is_new_run.cumsum() - 1
    sources = _distinct(samples["source"], order, run[order], is_sorted=True)

    versions = _cut(_without_repeats(samples, order, run, ticks), run, ticks, _ticks(config.quiet))
    rows, version = versions.spelled_out()
    first, last = versions.order[versions.first], versions.order[versions.stop - 1]
    ended_at = pd.to_datetime(ticks[last], unit="us", utc=True)
    runs = pd.DataFrame(
        {
            "key": samples["key"].gather(first).cast(pl.String).to_pandas(),
            "started_at": pd.to_datetime(ticks[first], unit="us", utc=True),
            "ended_at": ended_at,
            "ready_at": ended_at + config.quiet if config.layout == "trace" else ended_at,
            "route": _distinct(samples["tool"], rows, version).to_pandas(),
            "context": _first(samples["context"], rows, version).fillna(
                SEPARATOR * (len(config.context) - 1)
            ),
            "lot": _first(samples["lot"], rows, version).fillna(""),
            "aliases": _first(samples["aliases"], rows, version),
            "samples": versions.sizes,
            "sources": sources.gather(run[first]).to_pandas(),
            "fault": "",
        }
    )

    sensors = sorted(name[1:] for name in samples.columns if name.startswith(NUMBER))
    columns = samples.to_dict()
    values = [_readings(columns, sensor, config, tally) for sensor in sensors]
    features, has_value, is_disputed = _features(
        samples["step"], sensors, values, ticks, rows, version, format
    )
    categories = {}
    for place, sensor in enumerate(sensors):
        # Words among a run's numbers are failed readings, not a category.
        if TEXT + sensor in columns and not has_value[place].all():
            words = _first(samples[TEXT + sensor], rows, version).mask(has_value[place])
            categories[Feature(sensor, "", "category").name] = words
    categories = {name: words for name, words in categories.items() if words.notna().any()}

    runs.loc[~has_value.any(axis=0), "fault"] = "no sensor has a usable number"
    for place in np.flatnonzero(is_disputed.any(axis=0)).tolist():
        names = some(np.array(sensors)[is_disputed[:, place]].tolist(), 3)
        runs.loc[place, "fault"] = (
            f"rows of the same time disagree on {names}; remove one, add what tells them apart to "
            "sensors.key or sensors.step, or list the column in sensors.ignore"
        )
    runs.loc[runs["samples"] > format.config.capacity.samples_per_run, "fault"] = TOO_LONG
    return pd.concat([runs, features, *([pd.DataFrame(categories)] if categories else [])], axis=1)


TOO_LONG = "it has more samples than capacity.samples_per_run allows; check sensors.key"


def _readings(columns: dict[str, pl.Series], sensor: str, config: Sensors, tally: Tally) -> Floats:
    """A sensor's samples, with NaN for whatever is not a reading."""
    values, text = columns[NUMBER + sensor].to_numpy(), columns.get(TEXT + sensor)
    absent, words = int(np.count_nonzero(np.isnan(values))), 0 if text is None else text.count()
    tally.count("Empty sensor cells", [sensor], [absent - words])
    if absent < len(values):
        tally.count("Text among a sensor's numbers", [sensor], [words])
    elif text is not None:
        with_units = int(text.str.contains(r"^[+-]?\d+([.,]\d+ ?| )[^\d\s.,]").sum())
        tally.count("Cells read as text, not numbers, because of their units", [sensor], [with_units])

    def without(is_dropped: NDArray[np.bool_], what: str) -> Floats:
        tally.count(what, [sensor], [count := int(np.count_nonzero(is_dropped))])
        return np.where(is_dropped, np.nan, values) if count else values

    values = without(is_sentinel(values, config), SENTINELS)
    for pattern, limits in config.limits.items():
        if matches(sensor, [pattern]):
            values = without(
                (values < limits.lower) | (values > limits.upper), "Readings outside sensors.limits"
            )
    return values


def _without_repeats(samples: pl.DataFrame, order: Integers, run: Integers, ticks: Integers) -> Integers:
    """Drop repeated rows, and order those that share an instant by their contents, not their file."""
    is_new = _differs(run[order]) | _differs(ticks[order])
    tied = np.flatnonzero(~is_new | ~np.append(is_new[1:], True))
    if not len(tied):
        return order
    digest = np.zeros(len(tied), np.uint64)
    for column in samples[order[tied]].drop("key", "at", "source"):
        cells = column.cast(pl.String) if column.name in LABELS else column
        cells = cells.fill_nan(None) if cells.dtype.is_float() else cells
        hashes = pd.util.hash_array(cells.hash().to_numpy() ^ np.uint64(zlib.crc32(column.name.encode())))
        digest += hashes * cells.is_not_null().to_numpy()
    instant = is_new.cumsum()[tied]
    within = np.lexsort((digest, instant))
    order = order.copy()
    order[tied] = order[tied[within]]
    return np.delete(order, tied[~(_differs(instant) | _differs(digest[within]))])


def _cut(order: Integers, run: Integers, ticks: Integers, quiet: int) -> _Versions:
    is_start = _differs(run[order])
    stop = np.append(np.flatnonzero(is_start | (np.diff(ticks[order], prepend=0) > quiet))[1:], len(order))
    owner = run[order[stop - 1]]
    pauses_before = np.arange(len(stop)) - np.searchsorted(owner, owner)
    is_kept = (pauses_before < MAX_PAUSES) | np.append(is_start, True)[stop]
    return _Versions(order, np.flatnonzero(is_start)[owner[is_kept]], stop[is_kept])


def _features(
    steps: pl.Series,
    sensors: list[str],
    values: list[Floats],
    ticks: Integers,
    rows: Integers,
    version: Integers,
    format: SensorFormat,
) -> tuple[pd.DataFrame, NDArray[np.bool_], NDArray[np.bool_]]:
    """The features, and by sensor and version whether it has any value and whether two disagree."""
    is_trace = format.config.sensors.layout == "trace"
    wanted = statistics.TRACE if is_trace else statistics.SUMMARY
    names = steps.unique()
    if len(names) * len(sensors) * len(wanted) > format.config.capacity.features:
        raise UnfitError(
            f"{len(names):,} steps of {len(sensors):,} sensors make more features than capacity.features "
            "allows; check sensors.step"
        )
    step = _codes(steps)[rows]
    by_step = np.argsort(version << 32 | step, kind="stable")
    rows, step = rows[by_step], step[by_step]
    starts = np.flatnonzero(_differs(version) | _differs(step))
    results = statistics.summarise_steps(values, ticks, rows, starts, wanted)
    durations = (ticks[rows[np.append(starts[1:], len(rows)) - 1]] - ticks[rows[starts]]) / 1e6

    step, version = step[starts], version[starts]
    firsts = np.flatnonzero(_differs(version))
    has_value = np.logical_or.reduceat(~np.isnan(results).all(axis=1), firsts, axis=1)
    is_disputed = np.logical_or.reduceat(np.isinf(results[:, 0]), firsts, axis=1)
    results = results.reshape(len(sensors) * len(wanted), len(starts))
    kinds = [(sensor, statistic) for sensor in sensors for statistic in wanted]
    if is_trace:
        results, kinds = np.vstack([results, durations]), [*kinds, ("", "duration")]
    table = np.full((len(names), len(kinds), len(firsts)), np.nan)
    for place, code in enumerate(_codes(names)):
        table[place][:, version[step == code]] = results[:, step == code]
    columns = [Feature(sensor, name, statistic).name for name in names for sensor, statistic in kinds]
    return pd.DataFrame(table.reshape(-1, len(firsts)).T, columns=columns, copy=False), has_value, is_disputed


def _distinct(labels: pl.Series, rows: Integers, group: Integers, *, is_sorted: bool = False) -> pl.Series:
    """Each group's distinct labels, joined in order of first appearance or else sorted."""
    changes = np.flatnonzero(_differs(group) | _differs(_codes(labels)[rows]))
    seen = pl.DataFrame({"group": group[changes], "label": labels.gather(rows[changes]).cast(pl.String)})
    if len(changes) == group[-1] + 1:
        return seen["label"].fill_null("")
    seen = seen.unique(maintain_order=True)
    seen = seen.sort("group", "label") if is_sorted else seen
    return seen.group_by("group", maintain_order=True).agg(pl.col("label").str.join(SEPARATOR))["label"]


def _first(labels: pl.Series, rows: Integers, version: Integers) -> pd.Series:
    """Each version's first label that is not blank."""
    count = int(version[-1]) + 1
    if labels.has_nulls():
        is_given = labels.is_not_null().to_numpy()[rows]
        rows, version = rows[is_given], version[is_given]
    firsts = np.flatnonzero(_differs(version))
    given = labels.gather(rows[firsts]).cast(pl.String).to_pandas().astype("str")
    return given.set_axis(version[firsts]).reindex(range(count))


def _codes(labels: pl.Series) -> Integers:
    return labels.to_physical().fill_null(2**32 - 1).to_numpy().astype(np.int64)


def _differs(values: NDArray[np.generic]) -> NDArray[np.bool_]:
    """Whether each value differs from the one before; the first does."""
    return np.append(True, values[1:] != values[:-1])[: len(values)]


def _ticks(span: timedelta) -> int:
    return span // timedelta(microseconds=1)
