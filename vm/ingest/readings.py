"""A file of measurements as readings: one value per wafer, name and site."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import polars as pl

from vm.config.sources import Inputs, Measured, Metrology, Source
from vm.ingest import cells
from vm.ingest.columns import find, fold, hint, require
from vm.ingest.faults import Entry, Tally, UnfitError, some
from vm.ingest.files import File
from vm.ingest.readers import Dialect, open_table
from vm.ingest.times import as_instants, unreadable
from vm.schemas.inputs import READINGS
from vm.schemas.names import SEPARATOR, shown

_NO_TIME = pl.lit(None, pl.Datetime("us", "UTC"))


@dataclass(frozen=True)
class MeasuredFormat:
    """What the config says about the metrology files, or about one set of upstream files."""

    config: Inputs
    section: str
    source: Measured

    @property
    def is_embedded(self) -> bool:
        """Whether the values stand in the sensor files."""
        return not self.source.path

    @property
    def role(self) -> str:
        return "target" if isinstance(self.source, Metrology) else "input"

    @cached_property
    def key(self) -> dict[str, str]:
        return self.source.key or {name: name for name in self.config.sensors.key}

    @cached_property
    def dialect(self) -> Dialect:
        sensors, source = self.config.sensors, self.source
        if self.is_embedded:
            inherited = {*Source.model_fields, "long", "missing"} - source.model_fields_set | {"path"}
            source = source.model_copy(update={name: getattr(sensors, name) for name in inherited})
        return Dialect(self.section, source, source.timezone or self.config.timezone, self.config.capacity)

    @cached_property
    def labels(self) -> dict[str, str]:
        """The columns read as text, and the config key that asks for each."""
        source = self.dialect.source
        assert isinstance(source, Measured)
        named = {"only": source.only, "skip": source.skip, "site": source.site, "key": self.key.values()}
        labels = {name: self.dialect.key(option) for option, names in named.items() for name in names}
        return labels | ({source.long.name: self.dialect.key("long")} if source.long else {})


def read_readings(file: File, format: MeasuredFormat, tally: Tally) -> tuple[pd.DataFrame, set[str]]:
    """Return a file's usable readings, and the names it offers, whether or not it has values for them."""
    source, dialect = format.dialect.source, format.dialect
    assert isinstance(source, Measured)
    required = dict(format.labels)
    if source.time:
        required[source.time] = dialect.key("time")
    if source.long:
        required[source.long.value] = dialect.key("long")
    if format.is_embedded:
        required[format.config.sensors.time] = "sensors.time"
    reader = open_table(file, dialect, [*required, *(() if source.long else source.names)])
    held = {name: column for name in source.names if (column := find(name, reader.columns))}
    if not held and not source.long:
        if format.is_embedded:
            return READINGS.empty(), set(reader.columns)
        option = dialect.key("targets" if format.role == "target" else "inputs")
        require(required | dict.fromkeys(source.names, option), reader.columns)
    found = require(required, reader.columns)
    columns = {"": found[source.long.value]} if source.long else held

    offered, parts, done = set() if source.long else set(reader.columns), [], 0
    # The sensors' reading has already reported the ragged rows of their files.
    batches = reader.batches(
        [*{*found.values(), *columns.values()}], Tally() if format.is_embedded else tally
    )
    for batch in batches:
        rows = _labelled(batch, found, format).with_row_index("row", done).cast({"row": pl.Int64})
        done += len(batch)
        if source.long:
            spellings = rows["target"].drop_nulls().unique().to_list()
            usual = {fold(name): name for name in source.names}
            names = {text: usual[fold(text)] for text in spellings if fold(text) in usual}
            rows = rows.with_columns(
                pl.col("target").replace_strict(names, default=None, return_dtype=pl.String)
            )
            rows = rows.with_columns(is_kept=pl.col("is_kept") & pl.col("target").is_not_null())
            offered.update(spellings)
        batch, rows = batch.filter(rows["is_kept"]), rows.filter("is_kept").drop("is_kept")
        parts += _values(batch, rows, found, columns, format, tally)
    if not parts:
        return READINGS.empty(), offered
    readings = _screened(pl.concat(parts), file.source, format, tally).to_pandas()
    modified_at = pd.Timestamp(file.mtime_ns // 1000, unit="us", tz="UTC")
    return readings.assign(source=file.source, modified_at=modified_at), offered


def absent_names(format: MeasuredFormat, offered: set[str]) -> list[str]:
    """Describe the configured names that no file offers."""
    folded = set(map(fold, offered))
    return [f"{name!r}{hint(name, offered)}" for name in format.source.names if fold(name) not in folded]


def _labelled(batch: pl.DataFrame, found: dict[str, str], format: MeasuredFormat) -> pl.DataFrame:
    source = format.dialect.source
    assert isinstance(source, Measured)
    ids = pl.DataFrame({f"c{i}": batch[found[name]] for i, name in enumerate(format.labels)})
    text = {name: cells.as_text(column) for name, column in zip(format.labels, ids, strict=True)}
    key = cells.joined([text[name] for name in format.key.values()])
    header = SEPARATOR.join(found[name] for name in format.key.values())
    rows = ids.select(
        key=key,
        site=cells.joined([text[name].fill_null("") for name in source.site]),
        target=text[source.long.name] if source.long else pl.lit(""),
        is_kept=cells.is_selected(source, text) & key.ne_missing(header),
    )
    cells.check_keys(rows["key"])
    return rows


def _values(
    batch: pl.DataFrame,
    rows: pl.DataFrame,
    found: dict[str, str],
    columns: dict[str, str],
    format: MeasuredFormat,
    tally: Tally,
) -> list[pl.DataFrame]:
    """For each name, the rows that give anything for it. `fault` says why a row's time is unusable."""
    dialect, time = format.dialect, format.source.time
    rows = rows.with_columns(measured_at=_NO_TIME, sampled_at=_NO_TIME, fault=pl.lit(None, pl.String))
    if time:
        written = batch[found[time]]
        at = as_instants(written, dialect, tally, is_late=True)
        is_bad = at.is_null() & (written.cast(pl.String).str.strip_chars() != "").fill_null(False)
        is_bad &= rows["key"].is_not_null()
        rows = rows.with_columns(measured_at=at)
        if is_bad.any():
            fault = unreadable(written.filter(is_bad)[0], written.name, dialect)
            if not at.count():
                raise UnfitError(fault)
            rows = rows.with_columns(fault=pl.when(is_bad).then(pl.lit(fault)))
    if format.is_embedded:
        sensors = format.config.sensors
        clock = Dialect("sensors", sensors, sensors.timezone or format.config.timezone, dialect.capacity)
        rows = rows.with_columns(sampled_at=as_instants(batch[found[sensors.time]], clock, Tally()))

    numbers, texts = cells.split_cells(
        pl.DataFrame([batch[name] for name in columns.values()]), dialect, tally
    )
    parts = []
    for name, column in columns.items():
        if column not in numbers:
            raise UnfitError(f"column {column!r} holds {batch[column].dtype}, not numbers")
        part = rows.with_columns(
            target=pl.lit(name) if name else "target",
            value=numbers[column].fill_nan(None),
            text=texts.get(column, pl.lit(None, pl.String)),
        ).filter(pl.col("value").is_not_null() | pl.col("text").is_not_null())
        if format.is_embedded:  # a trace repeats its result on every row
            same = pl.struct(pl.exclude("row", "sampled_at"), hour=pl.col("sampled_at").dt.truncate("1h"))
            part = part.drop_nulls(["key", "sampled_at"]).filter(same.is_first_distinct())
        parts.append(part)
    return parts


def _screened(rows: pl.DataFrame, file: str, format: MeasuredFormat, tally: Tally) -> pl.DataFrame:
    """Set aside the readings that have no wafer, no time or no possible value."""
    source = format.dialect.source
    assert isinstance(source, Measured)
    words = rows.filter(pl.col("text").is_not_null() & pl.col("key").is_not_null())
    if len(words) > 1 and not rows["value"].count() and not format.is_embedded:
        examples = some(map(repr, words["text"].unique(maintain_order=True).head(3)))
        raise UnfitError(f"{words['target'][0]!r} holds text such as {examples}; export plain numbers")
    reason = f"rows have no value in {', '.join(format.key.values())}"
    tally.set_aside(Entry("row", file, reason), rows.filter(pl.col("key").is_null())["row"].n_unique())
    rows = rows.drop_nulls("key")

    is_code = cells.is_sentinel(rows["value"].to_numpy(), source)
    names, counts = np.unique(rows["target"].filter(is_code).to_numpy(), return_counts=True)
    tally.count("Sentinel values, taken as missing", names, counts)
    value, faults = pl.col("value"), [pl.col("fault"), pl.format("'{}' is not a number", "text")]
    for name, limits in source.limits.items():
        is_outside = (pl.col("target") == name) & ~value.is_between(limits.lower, limits.upper)
        reason = f" is outside {format.section}.limits, {limits.lower:g} to {limits.upper:g}"
        faults.append(pl.when(is_outside).then(value.cast(pl.String) + reason))
    rows = rows.filter(~is_code).with_columns(fault=pl.coalesce(faults))
    for key, target, site, fault in rows.drop_nulls("fault").select("key", "target", "site", "fault").rows():
        reason = f"site {shown(site)}: {fault}" if site else fault
        tally.set_aside(Entry("measurement", file, reason, key, target))
    return rows.filter(pl.col("fault").is_null()).drop("fault", "text")
