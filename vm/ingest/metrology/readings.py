"""A file of measurements as readings: one value per wafer, name and site."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from vm.config.sources import Inputs, Measured, Metrology, Source
from vm.ingest.faults import Diagnostics, Entry, UnfitError, some
from vm.ingest.formats import cells
from vm.ingest.formats.columns import find, fold, require
from vm.ingest.formats.readers import Dialect, Reader, open_table
from vm.ingest.formats.times import as_instants, unreadable
from vm.ingest.sources.files import File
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

    @property
    def names_key(self) -> str:
        return f"{self.section}.{'targets' if self.role == 'target' else 'inputs'}"

    @cached_property
    def settings(self) -> Measured:
        """The section, completed from [sensors] where it reads the same files."""
        if not self.is_embedded:
            return self.source
        inherited = ({*Source.model_fields, "long", "missing"} - self.source.model_fields_set) | {"path"}
        return self.source.model_copy(update={name: getattr(self.config.sensors, name) for name in inherited})

    @cached_property
    def dialect(self) -> Dialect:
        return Dialect.of(self.config, self.section, self.settings)

    @cached_property
    def labels(self) -> dict[str, str]:
        """The columns read as text, and the config key that asks for each."""
        source = self.settings
        named = {"only": source.only, "skip": source.skip, "site": source.site, "key": self.key.values()}
        labels = {name: self.dialect.key(option) for option, names in named.items() for name in names}
        return labels | ({source.long.name: self.dialect.key("long")} if source.long else {})

    def open(self, file: File) -> "MeasuredFile":
        source, required = self.settings, dict(self.labels)
        if source.time:
            required[source.time] = self.dialect.key("time")
        if source.long:
            required[source.long.value] = self.dialect.key("long")
        if self.is_embedded:
            required[self.config.sensors.time] = "sensors.time"
        reader = open_table(file, self.dialect, [*required, *(() if source.long else source.names)])
        held = {name: column for name in source.names if (column := find(name, reader.columns))}
        if not held and not source.long:
            if self.is_embedded:  # a day on which nothing was measured
                return MeasuredFile(self, reader, {}, {})
            required |= dict.fromkeys(source.names, self.names_key)
        found = require(required, reader.columns)
        return MeasuredFile(self, reader, found, {"": found[source.long.value]} if source.long else held)


@dataclass(frozen=True)
class MeasuredFile:
    """A file whose header fits. `found` and `values` give its spelling of the configured columns."""

    format: MeasuredFormat
    reader: Reader
    found: dict[str, str]
    values: dict[str, str]  # a long table has one such column, under no name

    @property
    def columns(self) -> list[str]:
        return [*dict.fromkeys([*self.found.values(), *self.values.values()])]

    def readings(
        self, batch: pl.DataFrame, sources: pl.Series, diagnostics: Diagnostics, *, offered: set[str]
    ) -> pl.DataFrame:
        """The usable readings of a batch. The names that a long table holds are added to `offered`."""
        format = self.format
        rows = self._labelled(batch, offered).hstack([sources]).with_row_index("row")
        batch, rows = batch.filter(rows["is_kept"]), rows.filter("is_kept").drop("is_kept")
        rows = self._timed(batch, rows, diagnostics)
        numbers, texts = cells.split_cells(
            [batch[name] for name in self.values.values()], self.reader.dialect, diagnostics
        )
        parts = []
        for name, column in self.values.items():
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
        return self._screened(pl.concat(parts), diagnostics).drop("row")

    def _labelled(self, batch: pl.DataFrame, offered: set[str]) -> pl.DataFrame:
        format, source = self.format, self.format.settings
        ids, text = cells.identifiers(batch, {name: self.found[name] for name in format.labels})
        key = cells.joined([text[name] for name in format.key.values()])
        header = SEPARATOR.join(self.found[name] for name in format.key.values())
        rows = ids.select(
            key=key,
            site=cells.joined([text[name].fill_null("") for name in source.site]),
            target=text[source.long.name] if source.long else pl.lit(""),
            is_kept=cells.is_selected(source, text) & key.ne_missing(header),
        )
        cells.check_keys(rows["key"])
        if not source.long:
            return rows
        spellings, usual = rows["target"].drop_nulls().unique(), {fold(name): name for name in source.names}
        offered.update(spellings)
        names = {spelling: usual[fold(spelling)] for spelling in spellings if fold(spelling) in usual}
        target = rows["target"].replace_strict(names, default=None, return_dtype=pl.String)
        return rows.with_columns(target=target, is_kept=rows["is_kept"] & target.is_not_null())

    def _timed(self, batch: pl.DataFrame, rows: pl.DataFrame, diagnostics: Diagnostics) -> pl.DataFrame:
        """Add the times, and a `fault` where one is written but cannot be read."""
        config, dialect, time = self.format.config, self.format.dialect, self.format.source.time
        rows = rows.with_columns(measured_at=_NO_TIME, sampled_at=_NO_TIME, fault=pl.lit(None, pl.String))
        if time:
            written = batch[self.found[time]]
            at = as_instants(written, dialect, diagnostics, is_late=True)
            is_bad = at.is_null() & (written.cast(pl.String).str.strip_chars() != "").fill_null(False)
            is_bad &= rows["key"].is_not_null()
            rows = rows.with_columns(measured_at=at)
            if is_bad.any():
                fault = unreadable(written.filter(is_bad)[0], written.name, dialect)
                if not at.count():
                    raise UnfitError(fault)
                rows = rows.with_columns(fault=pl.when(is_bad).then(pl.lit(fault)))
        if self.format.is_embedded:
            clock, own = Dialect.of(config, "sensors", config.sensors), Diagnostics()
            rows = rows.with_columns(
                sampled_at=as_instants(batch[self.found[config.sensors.time]], clock, own)
            )
            diagnostics.has_inferred |= own.has_inferred
        return rows

    def _screened(self, rows: pl.DataFrame, diagnostics: Diagnostics) -> pl.DataFrame:
        """Set aside the readings that have no wafer, no time or no possible value."""
        format, source, file = self.format, self.format.settings, self.reader.file.source
        words = rows.drop_nulls(["text", "key"])
        if len(words) > 1 and not rows["value"].count() and not format.is_embedded:
            examples = some(map(repr, words["text"].unique(maintain_order=True).head(3)))
            raise UnfitError(f"{words['target'][0]!r} holds text such as {examples}; export plain numbers")
        reason = f"rows have no value in {', '.join(format.key.values())}"
        diagnostics.set_aside(
            Entry("row", file, reason), rows.filter(pl.col("key").is_null())["row"].n_unique()
        )
        rows = rows.drop_nulls("key")

        is_code = cells.is_sentinel(rows["value"].to_numpy(), source)
        counts = Counter(rows["target"].filter(is_code))
        diagnostics.count(cells.SENTINELS, counts, counts.values())
        value, faults = pl.col("value"), [pl.col("fault"), pl.format("'{}' is not a number", "text")]
        for name, limits in source.limits.items():
            is_outside = (pl.col("target") == name) & ~value.is_between(limits.lower, limits.upper)
            reason = f" is outside {format.section}.limits, {limits.lower:g} to {limits.upper:g}"
            faults.append(pl.when(is_outside).then(value.cast(pl.String) + reason))
        rows = rows.filter(~is_code).with_columns(fault=pl.coalesce(faults))
        for key, name, site, fault in (
            rows.drop_nulls("fault").select("key", "target", "site", "fault").rows()
        ):
            reason = f"site {shown(site)}: {fault}" if site else fault
            diagnostics.set_aside(Entry("measurement", file, reason, key, name))
        return rows.filter(pl.col("fault").is_null()).drop("fault", "text")
