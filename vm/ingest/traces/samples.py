"""A sensor file's rows in one shape, whatever its format, spelling and types.

A frame of samples has the LABELS, `at` in microseconds, and for each sensor a column of numbers named
NUMBER + sensor and, where it holds words, one named TEXT + sensor. A long table has the sensor in `name`.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandera.polars as pa
import polars as pl

from vm.config.sources import InputConfig
from vm.ingest.faults import Diagnostics, Entry, UnfitError
from vm.ingest.formats import cells, contract, validation
from vm.ingest.formats.columns import fold, matches, require
from vm.ingest.formats.numbers import split_cells
from vm.ingest.formats.readers import Dialect, Reader, open_table
from vm.ingest.formats.times import time_cells
from vm.ingest.sources.files import File
from vm.ingest.traces.values import SensorCells
from vm.schemas.names import SEPARATOR

LABELS = ("key", "step", "tool", "context", "lot", "aliases", "source")
NUMBER, TEXT = "#", "$"
_FEW = 100


@dataclass(frozen=True)
class SensorFormat:
    """What the config says about the columns of the sensor files."""

    config: InputConfig

    @cached_property
    def dialect(self) -> Dialect:
        return Dialect.of(self.config, "sensors", self.config.sensors)

    @cached_property
    def aliases(self) -> list[str]:
        """The columns beyond the key by which measurements are joined."""
        joins = {name for source in (self.config.metrology, *self.config.upstream) for name in source.key}
        joins |= {name for step in self.config.upstream_steps for name in step.key}
        return sorted(joins - set(self.config.sensors.key))

    @cached_property
    def labels(self) -> dict[str, str]:
        """The columns read as text, and the config key that asks for each."""
        sensors = self.config.sensors
        named: dict[str, list[Any]] = {
            "the key of metrology or upstream": self.aliases,
            "sensors.only": list(sensors.only),
            "sensors.skip": list(sensors.skip),
            "sensors.long": [sensors.long and sensors.long.name],
            **{f"sensors.{option}": [getattr(sensors, option)] for option in ("lot", "tool", "step")},
            "sensors.context": list(sensors.context),
            "sensors.key": list(sensors.key),
        }
        return {name: key for key, names in named.items() for name in names if name}

    @cached_property
    def required(self) -> dict[str, str]:
        sensors = self.config.sensors
        value = {sensors.long.value: "sensors.long"} if sensors.long else {}
        return self.labels | validation.required_beside(self.dialect) | value

    @cached_property
    def identifiers(self) -> list[str]:
        """The labels without which a row is lost."""
        sensors = self.config.sensors
        return [*sensors.key, *([sensors.long.name] if sensors.long else [])]

    @property
    def time_rule(self) -> pa.Column:
        return contract.instant(max_gap=self.config.sensors.max_gap)

    def rule(self, sensor: str) -> pa.Column:
        """Return a sensor's rule, which keeps it to all the limits whose pattern it fits."""
        limits = [
            bounds for pattern, bounds in self.config.sensors.limits.items() if matches(sensor, [pattern])
        ]
        if not limits:
            return contract.number()
        return contract.number(max(bounds.lower for bounds in limits), min(bounds.upper for bounds in limits))

    def rules(self, sensors: Iterable[str]) -> contract.Contract:
        """Return the contract that the files' rows are held to, with some sensors."""
        config = self.config.sensors
        values = {config.long.value: contract.number()} if config.long else {s: self.rule(s) for s in sensors}
        return contract.of_table(config, self.labels, self.identifiers, self.time_rule) | values

    @cached_property
    def _results(self) -> set[str]:
        metrology = self.config.metrology
        qualifiers = [(metrology.qualifier or "").replace("*", name) for name in metrology.targets]
        named = filter(None, [metrology.gauge, metrology.notch, *qualifiers])
        beside = () if metrology.path else (*metrology.site, *metrology.time_columns, *named)
        return {fold(name) for name in (*metrology.all_targets, *beside)}

    def is_sensor(self, name: str) -> bool:
        sensors = self.config.sensors
        flags = [sensors.quality.column] if sensors.quality else []
        return fold(name) not in self._results and not matches(name, [*sensors.ignore, *flags])

    def open(self, file: File) -> "SensorFile":
        reader = open_table(file, self.dialect, self.required)
        found = require(self.required, reader.columns)
        others = [name for name in reader.columns if name not in found.values() and self.is_sensor(name)]
        if not others and not self.config.sensors.long:
            raise UnfitError("no column is left to be a sensor; check sensors.path and sensors.ignore")
        long = self.config.sensors.long
        flags = validation.flag_columns(
            self.config.sensors, [found[long.value]] if long else others, reader.columns
        )
        return SensorFile(self, reader, found, [] if long else others, flags)


@dataclass(frozen=True)
class SensorFile:
    """A file whose header fits. `found` gives its spelling of each configured column."""

    format: SensorFormat
    reader: Reader
    found: dict[str, str]
    sensors: list[str]
    flags: dict[str, str]  # for a column of values, the one that marks its bad readings

    @property
    def columns(self) -> list[str]:
        return [*dict.fromkeys([*self.found.values(), *self.sensors, *self.flags.values()])]

    def samples(
        self,
        batch: pl.DataFrame,
        sources: pl.Series,
        diagnostics: Diagnostics,
        *,
        spelling: Mapping[str, str],
    ) -> pl.DataFrame:
        """Return the usable rows of a batch. `spelling` names each sensor by its folded name."""
        config = self.format.config.sensors
        names = {name: spelling.get(fold(name), name) for name in self.sensors}
        if len(set(names.values())) < len(names):  # this file tells `p` from `P`
            uses = Counter(names.values())
            names = {name: usual if uses[usual] == 1 else name for name, usual in names.items()}
        if config.long:
            names = {self.found[config.long.value]: ""}
        rows = self._labelled(batch, sources, diagnostics).hstack([sources])
        if not (is_kept := rows.drop_in_place("is_kept")).all():
            batch, rows = batch.filter(is_kept), rows.filter(is_kept)
        if len(rows):
            rows = self._timed(batch, rows, diagnostics)
            if rows["at"].has_nulls():
                batch, rows = batch.filter(rows["at"].is_not_null()), rows.drop_nulls("at")
        if not len(rows):
            return rows
        read = self._values(batch, rows, list(names), diagnostics)
        return rows.hstack(
            [
                *(column.alias(NUMBER + names[name]) for name, column in read.numbers.items()),
                *(column.alias(TEXT + names[name]) for name, column in read.texts.items()),
            ]
        )

    def _timed(self, batch: pl.DataFrame, rows: pl.DataFrame, diagnostics: Diagnostics) -> pl.DataFrame:
        """Add `at`, which is null for a row that is set aside."""
        dialect = self.reader.dialect
        sources = rows["source"]
        written = time_cells(batch, self.found, dialect)
        times = validation.valid_times(written, sources, self.format.time_rule, dialect, diagnostics)
        if times.fault is not None:
            # The last batch of a large file may be just a row of totals.
            if len(rows) > _FEW or self.reader.cells < Reader.batch_cells // 25:
                validation.check_some_time_is_read(times, sources)
            validation.set_rows_aside(sources, times.fault, diagnostics)
            diagnostics.untimed_keys |= dict(rows.filter(times.at.is_null())["key", "source"].unique().rows())
        return rows.hstack([times.at.cast(pl.Int64).alias("at")])

    def _values(
        self, batch: pl.DataFrame, rows: pl.DataFrame, columns: list[str], diagnostics: Diagnostics
    ) -> SensorCells:
        config = self.format.config.sensors
        written = batch.to_dict()
        numbers, texts = split_cells([written[name] for name in columns], self.reader.dialect, diagnostics)
        for name in sorted(set(columns) - set(numbers)):
            if contract.breaches(self.format.rule(name), written[name]):
                reason = f"column {name!r} holds {cells.described(written[name])}, not numbers"
                if config.long:
                    raise UnfitError(reason)
                reason += "; export a column for each value, or list it in sensors.ignore"
                for source, count in rows["source"].value_counts().rows():
                    diagnostics.set_aside(Entry("reading", source, reason), count)
        bad = validation.bad_readings(batch, self.flags, config)
        read = SensorCells(numbers, texts, bad, rows["source"], rows["name"] if config.long else None)
        read.validate(self.format.rule, config, diagnostics)
        return read

    def _labelled(self, batch: pl.DataFrame, sources: pl.Series, diagnostics: Diagnostics) -> pl.DataFrame:
        """Return each row's labels and whether it is kept, worked out once for each stretch of like rows."""
        config = self.format.config.sensors
        labels = {name: self.found[name] for name in self.format.labels}
        ids, text = cells.identifiers(batch, labels, cells.missing_words(config), config.numeric_ids)
        is_first = ids.select(pl.any_horizontal(pl.all().ne_missing(pl.all().shift()))).to_series()
        is_first[0] = True
        ids = ids.filter(is_first).select(text.values())  # at once, since polars would repeat it for each use
        text = dict(zip(text, map(pl.col, ids.columns), strict=True))

        def optional(name: str | None) -> pl.Expr:
            return text[name] if name else pl.lit(None, pl.String)

        context = cells.joined([text[name].fill_null("") for name in config.context])
        aliases = cells.joined([f"{name}=" + text[name].fill_null("") for name in self.format.aliases])
        heads = ids.select(
            key=cells.joined([text[name] for name in config.key]),
            step=optional(config.step).fill_null("").str.replace_all("|", "/", literal=True),
            tool=optional(config.tool),
            context=pl.when(context.str.strip_chars(SEPARATOR) != "").then(context),
            lot=optional(config.lot),
            aliases=aliases,
            **({"name": text[config.long.name]} if config.long else {}),
            is_kept=cells.is_selected(config, text),
        )
        cells.check_keys(heads["key"])
        if config.only or config.skip:
            diagnostics.filtered_keys.update(heads["key"].filter(~heads["is_kept"]).drop_nulls())
        is_header = heads["key"] == SEPARATOR.join(self.found[name] for name in config.key)
        if is_header.any():
            heads = heads.with_columns(is_kept=heads["is_kept"] & ~is_header.fill_null(False))
        stretch = is_first.cum_sum() - 1
        rows = heads.cast({pl.String: pl.Categorical})[stretch]
        identity = heads["key"] + heads["name"] if config.long else heads["key"]  # blank if any part is
        if contract.breaches(contract.IDENTIFIER, identity):
            for name in self.format.identifiers:
                is_lost = ids.select(text[name].is_null()).to_series().gather(stretch) & rows["is_kept"]
                lost = sources.filter(is_lost).filter(
                    cells.is_filled(batch.filter(is_lost), self.reader.constants)
                )
                validation.set_rows_aside(lost, f"rows have no value in {name}", diagnostics)
                rows = rows.with_columns(is_kept=rows["is_kept"] & ~is_lost)
        return rows
