"""A file of measurements as readings: one value per wafer, name and site.

This is where the files' rows, which are polars frames, become pandas.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial

import pandas as pd
import pandera.polars as pa
import polars as pl

from vm.config.fields import Limits
from vm.config.sources import InputConfig, Measured, Metrology
from vm.ingest.faults import Diagnostics, Entry, UnfitError
from vm.ingest.formats import cells, contract, validation
from vm.ingest.formats.columns import find, fold, require
from vm.ingest.formats.conversion import converted
from vm.ingest.formats.numbers import split_cells
from vm.ingest.formats.readers import Dialect, Reader, open_table
from vm.ingest.formats.times import time_cells
from vm.ingest.listing import completed
from vm.ingest.metrology.bounds import qualifiers, split_signs
from vm.ingest.metrology.screening import with_failed_sites, with_value_faults, without_statistics
from vm.ingest.sources.files import File
from vm.ingest.traces.samples import SensorFormat
from vm.schemas.inputs import READINGS
from vm.schemas.names import SEPARATOR, shown, some

_NO_TIME = pl.lit(None, pl.Datetime("us", "UTC"))
_NO_TEXT = pl.lit(None, pl.String)
CONDITIONS = ["gauge", "qualifier", "notch"]  # what a file says of a reading, beside its value
_GAUGE = re.compile(r"(gau?ge|(met|metro|metrology|meas|measurement)(tool|eqp))(id|name|no)?")  # folded
_DECIMAL = r"^-?\d*[.,]\d+$"
_COLUMNS = ["source", "row", "target", "key", "site", "value", *CONDITIONS, "measured_at", "sampled_at"]


@dataclass(frozen=True)
class MeasuredFormat:
    """What the config says about the metrology files, or about one set of upstream files."""

    config: InputConfig
    section: str
    source: Measured

    @property
    def is_embedded(self) -> bool:
        """Whether the values stand in the sensor files."""
        return not self.source.path

    @property
    def role(self) -> str:
        return "target" if isinstance(self.source, Metrology) else "input"

    @property
    def is_of_lots(self) -> bool:
        """Whether each result is the mean of a lot's wafers."""
        return self.role == "target" and self.config.has_lot_results

    @cached_property
    def conditions(self) -> dict[str, str]:
        """The column that the config names for each of CONDITIONS."""
        return {option: name for option in CONDITIONS if (name := getattr(self.source, option, None))}

    def gauge_among(self, columns: Iterable[str]) -> str | None:
        """Return the column that is taken for the gauge by its name, where the config does not say."""
        source = self.source
        if not isinstance(source, Metrology) or source.gauge is not None or self.is_embedded:
            return None
        return next((name for name in self.unused(columns) if _GAUGE.fullmatch(fold(name))), None)

    def unused(self, columns: Iterable[str]) -> list[str]:
        """Return the columns that the config does not ask for, sorted."""
        used = set(map(fold, [*self.labels, *self.source.names]))
        return sorted(name for name in columns if fold(name) not in used)

    @cached_property
    def key(self) -> dict[str, str]:
        return self.source.key or {name: name for name in self.config.sensors.key}

    @property
    def names_key(self) -> str:
        return f"{self.section}.{'targets' if self.role == 'target' else 'inputs'}"

    @cached_property
    def settings(self) -> Measured:
        return completed(self.config, self.source)

    @cached_property
    def dialect(self) -> Dialect:
        return Dialect.of(self.config, self.section, self.settings)

    @cached_property
    def labels(self) -> dict[str, str]:
        """The columns read as text, and the config key that asks for each."""
        source = self.settings
        named = {"only": source.only, "skip": source.skip, "site": source.site, "key": self.key.values()}
        named |= {option: [name] for option, name in self.conditions.items() if "*" not in name}
        labels = {name: self.dialect.key(option) for option, names in named.items() for name in names}
        return labels | ({source.long.name: self.dialect.key("long")} if source.long else {})

    @property
    def time_rule(self) -> pa.Column:
        return contract.instant(is_optional=True)

    def rule(self, name: str) -> pa.Column:
        limits = self.source.limits.get(name, Limits())
        return contract.number(limits.lower, limits.upper)

    def rules(self) -> contract.Contract:
        """Return the contract that the files' rows are held to."""
        source = self.settings
        values = (
            {source.long.value: contract.number()} if source.long else {n: self.rule(n) for n in source.names}
        )
        return contract.of_table(source, self.labels, self.key.values(), self.time_rule) | values

    def open(self, file: File) -> "MeasuredFile":
        source = self.settings
        required = self.labels | validation.required_beside(self.dialect)
        if source.long:
            required[source.long.value] = self.dialect.key("long")
        if self.is_embedded:
            required |= {name: f"sensors.{key}" for name, key in self.config.sensors.time_columns.items()}
        reader = open_table(file, self.dialect, [*required, *(() if source.long else source.names)])
        held = {name: column for name in source.names if (column := find(name, reader.columns))}
        if not held and not source.long:
            if self.is_embedded:  # a day on which nothing was measured
                return MeasuredFile(self, reader, {}, {}, {}, {})
            required |= dict.fromkeys(source.names, self.names_key)
        found = require(required, reader.columns)
        values = {"": found[source.long.value]} if source.long else held
        flags = validation.flag_columns(source, list(values.values()), reader.columns)
        pattern = self.conditions.get("qualifier")
        marks = {
            column: mark
            for column in values.values()
            if pattern and (mark := find(pattern.replace("*", column), reader.columns))
        }
        return MeasuredFile(self, reader, found, values, flags, marks, self.gauge_among(reader.columns))


def read_readings(
    files: Iterable["MeasuredFile"],
    refused: dict[str, UnfitError],
    diagnostics: Diagnostics,
    offered: set[str],
) -> pd.DataFrame:
    """Return the usable readings, numbered by `row` in each file. Unfit files are added to `refused`."""
    convert = partial(MeasuredFile.readings, offered=offered)
    parts = list(converted([file for file in files if file.values], convert, refused, diagnostics))
    if not parts:
        return READINGS.empty()[_COLUMNS]
    rows = pl.concat(parts).cast({"source": pl.String}).filter(~pl.col("source").is_in(list(refused)))
    return rows.with_columns(row=pl.int_range(pl.len()).over("source", "target"))[_COLUMNS].to_pandas()


@dataclass(frozen=True)
class MeasuredFile:
    """A file whose header fits. `found` and `values` give its spelling of the configured columns."""

    format: MeasuredFormat
    reader: Reader
    found: dict[str, str]
    values: dict[str, str]  # a long table has one such column, under no name
    flags: dict[str, str]  # for a column of values, the one that marks its bad readings
    marks: dict[str, str]  # and the one that marks its bounds
    gauge: str | None = None  # a column that the config does not name

    @property
    def columns(self) -> list[str]:
        named = (self.found, self.values, self.flags, self.marks, {"": self.gauge})
        return [*dict.fromkeys(column for columns in named for column in columns.values() if column)]

    def readings(
        self, batch: pl.DataFrame, sources: pl.Series, diagnostics: Diagnostics, *, offered: set[str]
    ) -> pl.DataFrame:
        """Return the usable readings of a batch. The names that a long table holds are added to `offered`."""
        format = self.format
        rows = self._labelled(batch, offered).hstack([sources]).with_row_index("row")
        batch, rows = batch.filter(rows["is_kept"]), rows.filter("is_kept").drop("is_kept")
        rows = self._timed(batch, rows, diagnostics)
        written = {column: self._with_qualifiers(batch, column) for column in self.values.values()}
        numbers, texts = split_cells(
            [plain for plain, _ in written.values()], self.reader.dialect, diagnostics
        )
        bad = validation.bad_readings(batch, self.flags, format.settings)
        parts = []
        for name, column in self.values.items():
            if column not in numbers:
                raise UnfitError(f"column {column!r} holds {cells.described(batch[column])}, not numbers")
            part = rows.with_columns(
                target=pl.lit(name) if name else "target",
                value=numbers[column].fill_nan(None),
                qualifier=written[column][1].fill_null(""),
                text=texts.get(column, _NO_TEXT),
                flag=bad.get(column, _NO_TEXT),
            ).filter(pl.col("value").is_not_null() | pl.col("text").is_not_null())
            if format.is_embedded:  # a trace repeats its result on every row
                same = pl.struct(pl.exclude("row", "sampled_at"), hour=pl.col("sampled_at").dt.truncate("1h"))
                part = part.drop_nulls(["key", "sampled_at"]).filter(same.is_first_distinct())
            parts.append(part)
        return self._screened(pl.concat(parts), diagnostics).drop("row")

    def _with_qualifiers(self, batch: pl.DataFrame, column: str) -> tuple[pl.Series, pl.Series]:
        """Return a column of values, and `<` or `>` for each that is a bound. An input cannot be one."""
        plain, signs = split_signs(batch[column])
        if self.format.role == "input":
            return batch[column], signs
        return plain, signs.fill_null(
            qualifiers(batch[self.marks[column]])
        ) if column in self.marks else signs

    def _labelled(self, batch: pl.DataFrame, offered: set[str]) -> pl.DataFrame:
        format = self.format
        source = self.format.settings
        labels = {name: self.found[name] for name in format.labels}
        labels |= {self.gauge: self.gauge} if self.gauge else {}
        ids, text = cells.identifiers(batch, labels, cells.missing_words(source), source.numeric_ids)
        key = cells.joined([text[name] for name in format.key.values()])
        header = SEPARATOR.join(self.found[name] for name in format.key.values())
        gauge, notch = (
            text.get(format.conditions.get(option, ""), _NO_TEXT) for option in ("gauge", "notch")
        )
        if self.gauge:  # a column of that name may hold a thickness instead
            gauge = pl.when(~text[self.gauge].str.contains(_DECIMAL)).then(text[self.gauge])
        rows = ids.select(
            gauge=gauge.fill_null(""),
            notch=notch.fill_null(""),
            key=key,
            site=cells.joined([text[name].fill_null("") for name in source.site]),
            target=text[source.long.name] if source.long else pl.lit(""),
            is_kept=cells.is_selected(source, text) & key.ne_missing(header),
        )
        cells.check_keys(rows["key"])
        if not source.long:
            return rows
        spellings = rows["target"].drop_nulls().unique()
        usual = {fold(name): name for name in source.names}
        offered.update(spellings)
        names = {spelling: usual[fold(spelling)] for spelling in spellings if fold(spelling) in usual}
        target = rows["target"].replace_strict(names, default=None, return_dtype=pl.String)
        return rows.with_columns(target=target, is_kept=rows["is_kept"] & target.is_not_null())

    def _timed(self, batch: pl.DataFrame, rows: pl.DataFrame, diagnostics: Diagnostics) -> pl.DataFrame:
        """Add the times, and a `fault` where one is written but fails the contract."""
        format = self.format
        sources = rows["source"]
        rows = rows.with_columns(measured_at=_NO_TIME, sampled_at=_NO_TIME, fault=_NO_TEXT)
        if format.source.time:
            written = time_cells(batch, self.found, format.dialect).set(rows["key"].is_null(), None)
            times = validation.valid_times(
                written, sources, format.time_rule, format.dialect, diagnostics, is_late=True
            )
            validation.check_some_time_is_read(times, sources)
            rows = rows.with_columns(
                measured_at=times.at, fault=_NO_TEXT if times.fault is None else times.fault
            )
        if format.is_embedded:  # reading the sensors has reported these times
            sensors = SensorFormat(format.config)
            repeated = Diagnostics()
            written = time_cells(batch, self.found, sensors.dialect)
            times = validation.valid_times(written, sources, sensors.time_rule, sensors.dialect, repeated)
            rows = rows.with_columns(sampled_at=times.at)
            diagnostics.has_inferred |= repeated.has_inferred
        return rows

    def _screened(self, rows: pl.DataFrame, diagnostics: Diagnostics) -> pl.DataFrame:
        """Set aside the readings that have no wafer, no time or no possible value, and failed sites."""
        format = self.format
        source = self.format.settings
        is_worded = pl.col("text").is_not_null() & pl.col("key").is_not_null()
        words = rows.filter(is_worded, ((is_worded.sum() > 1) & (pl.count("value") == 0)).over("source"))
        if len(words) and not format.is_embedded:
            examples = some(map(repr, words["text"].unique(maintain_order=True).head(3)))
            raise UnfitError(f"{words['target'][0]!r} holds text such as {examples}; export plain numbers")
        for is_blank in contract.breaches(contract.IDENTIFIER, rows["key"]).values():
            reason = f"rows have no value in {', '.join(format.key.values())}"
            validation.set_rows_aside(rows.filter(is_blank).unique("row")["source"], reason, diagnostics)
            rows = rows.filter(~is_blank)

        is_code = validation.is_code(rows["value"], source)
        counts = Counter(rows["target"].filter(is_code | (rows["value"].abs() >= contract.OVERFLOW)))
        diagnostics.count(validation.SENTINELS, counts, counts.values())
        rows = rows.filter(~is_code)
        if source.site:
            rows = without_statistics(rows, diagnostics)
        rows = with_value_faults(rows, {name: format.rule(name) for name in source.names}, format.dialect)
        if source.site and source.screen_sites:
            rows = with_failed_sites(rows, format.dialect)
        for file, key, name, site, fault in rows.drop_nulls("fault")[
            "source", "key", "target", "site", "fault"
        ].rows():
            reason = f"site {shown(site)}: {fault}" if site else fault
            diagnostics.set_aside(Entry("measurement", file, reason, key, name))
        return rows.filter(pl.col("fault").is_null()).drop("fault", "text", "flag")
