"""Summarising samples as rows of the runs table. A run depends on its own samples alone, in any order.

This is where the samples, which are polars frames, become pandas.
"""

from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
from numpy.typing import NDArray

from vm.ingest.faults import Diagnostics, UnfitError
from vm.ingest.traces import shapes, statistics
from vm.ingest.traces.holds import weigh_by_time
from vm.ingest.traces.ordering import Stretches, codes, cut, differs, distinct, ticks_in
from vm.ingest.traces.samples import NUMBER, TEXT, SensorFormat
from vm.ingest.traces.statistics import Floats, Integers
from vm.ingest.traces.widening import widened
from vm.schemas.names import SEPARATOR, Feature, some
from vm.schemas.shapes import SHAPES, pack
from vm.schemas.table import TIME

_TEXT = pd.api.types.pandas_dtype("str")
_TIME = pd.api.types.pandas_dtype(TIME)
_CACHED = 100_000  # readings
TOO_LONG = "it has more samples than capacity.samples_per_run allows; check sensors.key"


class _Features(NamedTuple):
    """The features of each version of a run."""

    names: list[str]
    numbers: Floats  # versions x names
    texts: dict[str, pl.Series]
    has_value: NDArray[np.bool_]  # sensors x versions
    is_disputed: NDArray[np.bool_]  # likewise: whether two rows of the same time disagree


def summarise(samples: pl.DataFrame, format: SensorFormat, diagnostics: Diagnostics) -> pd.DataFrame:
    """Return a row per version of each run, without ids. `fault` says why a version is unusable, if it is."""
    config = format.config.sensors
    if config.long:
        samples = widened(samples, format)
    stretches, sources = cut(samples, config)
    ticks = samples["at"].to_numpy()
    heads = stretches.heads
    version = stretches.version
    firsts = np.flatnonzero(differs(version))
    counts = np.add.reduceat(stretches.size, firsts)

    sensors = sorted(name[1:] for name in samples.columns if name.startswith(NUMBER))
    columns = samples.to_dict()
    values = [columns[NUMBER + sensor] for sensor in sensors]
    for sensor, numbers in zip(sensors, values, strict=True):
        _count_cells(numbers, columns.get(TEXT + sensor), sensor, diagnostics)
    features, table, texts, has_value, is_disputed = _features(samples, sensors, values, stretches, format)
    for place, sensor in enumerate(sensors):
        # Words among a run's numbers are failed readings, not a category.
        if TEXT + sensor in columns and not has_value[place].all():
            words = samples[stretches.rows(), [TEXT + sensor]]
            first = _first_given(words, np.repeat(version, stretches.size))[TEXT + sensor]
            if (category := first.set(pl.Series(has_value[place]), None)).count():
                texts[Feature(sensor, "", "category").name] = category

    faults = np.where(has_value.any(axis=0), "", "no sensor has a usable number").astype(object)
    for place in np.flatnonzero(is_disputed.any(axis=0)).tolist():
        names = some(np.array(sensors)[is_disputed[:, place]].tolist(), 3)
        faults[place] = (
            f"rows of the same time disagree on {names}; remove one, add what tells them apart to "
            "sensors.key or sensors.step, or list the column in sensors.ignore"
        )
    faults[counts > format.config.capacity.samples_per_run] = TOO_LONG

    labels = _first_given(samples[heads, ["key", "context", "lot", "aliases"]], version)
    ends = np.maximum.reduceat(ticks[stretches.tails], firsts)
    outline = {
        "key": _as_texts(labels["key"]),
        "started_at": _as_times(ticks[heads[firsts]]),
        "ended_at": _as_times(ends),
        "ready_at": _as_times(ends + ticks_in(config.quiet) if config.layout == "trace" else ends),
        "route": _as_texts(distinct(samples["tool"], heads, version)),
        "context": _as_texts(labels["context"], blank=SEPARATOR * (len(config.context) - 1)),
        "lot": _as_texts(labels["lot"], blank=""),
        "aliases": _as_texts(labels["aliases"]),
        "samples": counts,
        "sources": _as_texts(sources),
        "fault": pd.array(faults, dtype=_TEXT),
    }
    outline |= {name: _as_texts(cells) for name, cells in texts.items()}
    runs = pd.concat(
        [pd.DataFrame(outline, copy=False), pd.DataFrame(table, copy=False)], axis=1, ignore_index=True
    )
    # pandas would convert Arrow's strings for every lookup in a new frame, and there may be thousands.
    return runs.set_axis(pd.Index([*outline, *features], dtype=object), axis=1)


def _count_cells(numbers: pl.Series, text: pl.Series | None, sensor: str, diagnostics: Diagnostics) -> None:
    """Count the blanks, and the words that are likelier a mistake than a category."""
    words = None if text is None else text.filter(numbers.is_null()).drop_nulls()
    diagnostics.count(
        "Empty sensor cells", [sensor], [numbers.null_count() - (0 if words is None else len(words))]
    )
    if words is not None and numbers.count():
        diagnostics.count("Text among a sensor's numbers", [sensor], [len(words)])
    elif words is not None:
        with_units = int(words.str.contains(r"^[+-]?\d+([.,]\d+ ?| )[^\d\s.,]").sum())
        diagnostics.count("Cells read as text, not numbers, because of their units", [sensor], [with_units])


def _features(
    samples: pl.DataFrame,
    sensors: list[str],
    values: list[pl.Series],
    stretches: Stretches,
    format: SensorFormat,
) -> _Features:
    is_trace = format.config.sensors.layout == "trace"
    wanted = statistics.TRACE if is_trace else statistics.SUMMARY
    labels = samples["step"]
    ticks = samples["at"].to_numpy()
    at_heads = labels[stretches.heads]
    _, places, step = np.unique(codes(at_heads), return_index=True, return_inverse=True)
    names = at_heads[places].to_list()
    if len(names) * len(sensors) * len(statistics.names_of(wanted)) > format.config.capacity.features:
        raise UnfitError(
            f"{len(names):,} recipe steps of {len(sensors):,} sensors make more features than "
            "capacity.features allows; check sensors.step"
        )
    in_time = stretches
    turns = stretches.turns(step)
    stretches = stretches.take(turns)
    step = step[turns]
    is_first = differs(stretches.version) | differs(step)
    firsts = np.flatnonzero(is_first)
    step, version = step[firsts], stretches.version[firsts]
    arrays = [column.to_numpy() for column in values]
    results = statistics.summarise_steps(
        arrays,
        ticks,
        stretches.rows(),
        np.add.reduceat(stretches.size, firsts),
        (*wanted, shapes.SHAPE) if is_trace else wanted,
    )
    results, parts = np.split(results, [len(statistics.names_of(wanted))], axis=2)
    if is_trace:
        places = (is_first.cumsum() - 1)[np.argsort(turns)]
        weigh_by_time(results, values, ticks, in_time, places, format.config.sensors)
    durations = (np.maximum.reduceat(ticks[stretches.tails], firsts) - ticks[stretches.heads[firsts]]) / 1e6

    by_version = np.flatnonzero(differs(version))
    has_value = np.logical_or.reduceat(~np.isnan(results[:, :, 0]), by_version).T
    is_disputed = np.logical_or.reduceat(np.isinf(results[:, :, 0]), by_version).T
    kinds = [(sensor, statistic) for sensor in sensors for statistic in statistics.names_of(wanted)]
    kinds += [("", "duration")] if is_trace else []
    columns = [Feature(sensor, name, statistic).name for name in names for sensor, statistic in kinds]
    # In the store's order, so that the table of all chunks need not be copied to sort it.
    places = np.argsort(sorted(range(len(columns)), key=columns.__getitem__)).reshape(len(names), -1)[step]
    table = np.full((len(by_version), len(columns)), np.nan)
    results = results.reshape(len(step), -1)
    table[version[:, None], places[:, : results.shape[1]]] = results
    if is_trace:
        table[version, places[:, -1]] = durations
    texts = {}
    if is_trace:
        steps = [names[number] for number in step.tolist()]
        texts[SHAPES] = _packed(steps, sensors, parts, _gains(arrays, in_time), by_version, has_value)
    return _Features(sorted(columns), table, texts, has_value, is_disputed)


def _gains(sensors: list[Floats], stretches: Stretches) -> Floats:
    """Return sensors x versions of what each running total gained."""
    rows = stretches.rows()
    lengths = np.add.reduceat(stretches.size, np.flatnonzero(differs(stretches.version)))
    gained = np.empty((len(sensors), len(lengths)))
    count = max(_CACHED // len(rows), 1)
    for first in range(0, len(sensors), count):  # several short traces cost no more than one
        traces = [values.take(rows) for values in sensors[first : first + count]]
        found = shapes.gains(np.concatenate(traces), np.tile(lengths, len(traces)))
        gained[first : first + count] = found.reshape(len(traces), -1)
    return gained


def _packed(
    steps: list[str],
    sensors: list[str],
    parts: Floats,
    gains: Floats,
    firsts: Integers,
    has_value: NDArray[np.bool_],
) -> pl.Series:
    """Return each version's cell of shapes. `firsts` has the place of its first step among all `steps`."""
    cells = []
    for version, (first, end) in enumerate(pairwise([*firsts.tolist(), len(steps)])):
        order = sorted(range(first, end), key=steps.__getitem__)
        is_read = has_value[:, version]
        own = list(compress(sensors, is_read.tolist()))
        cells.append(pack([steps[n] for n in order], own, parts[order][:, is_read], gains[is_read, version]))
    return pl.Series(cells, dtype=pl.String)


def _first_given(labels: pl.DataFrame, version: Integers) -> pl.DataFrame:
    """Return each version's first labels that are not blank, beside the `version`."""
    by_version = labels.group_by(pl.Series("version", version).set_sorted(), maintain_order=True)
    return by_version.first(ignore_nulls=True)


def _as_texts(cells: pl.Series, *, blank: str | None = None) -> pd.api.extensions.ExtensionArray:
    texts = cells.cast(pl.String).to_arrow(compat_level=pl.CompatLevel.oldest())
    return pd.arrays.ArrowStringArray(texts if blank is None else texts.fill_null(blank), dtype=_TEXT)


def _as_times(ticks: Integers) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(ticks, dtype=_TIME)
