"""A sensor file's rows in one shape, whatever its format, spelling and types.

A frame of samples has the LABELS, `at` in microseconds, and for each sensor a column of numbers named
NUMBER + sensor and, where it holds words, one named TEXT + sensor. A long table has the sensor in `name`.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from vm.config.sources import Inputs
from vm.ingest.faults import Diagnostics, Entry, UnfitError
from vm.ingest.formats import cells
from vm.ingest.formats.columns import fold, matches, require
from vm.ingest.formats.readers import Dialect, Reader, open_table
from vm.ingest.formats.times import as_instants, unreadable
from vm.ingest.sources.files import File
from vm.schemas.names import SEPARATOR

LABELS = ("key", "step", "tool", "context", "lot", "aliases", "source")
NUMBER, TEXT = "#", "$"
_FEW = 100


@dataclass(frozen=True)
class SensorFormat:
    """What the config says about the columns of the sensor files."""

    config: Inputs

    @cached_property
    def dialect(self) -> Dialect:
        return Dialect.of(self.config, "sensors", self.config.sensors)

    @cached_property
    def aliases(self) -> list[str]:
        """The columns beyond the key by which measurements are joined."""
        joins = {name for source in (self.config.metrology, *self.config.upstream) for name in source.key}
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
        return self.labels | {sensors.time: "sensors.time"} | value

    @cached_property
    def _results(self) -> set[str]:
        metrology = self.config.metrology
        beside = () if metrology.path else (*metrology.site, metrology.time or "")
        return {fold(name) for name in (*metrology.all_targets, *beside)}

    def is_sensor(self, name: str) -> bool:
        return fold(name) not in self._results and not matches(name, self.config.sensors.ignore)

    def open(self, file: File) -> "SensorFile":
        reader = open_table(file, self.dialect, self.required)
        found = require(self.required, reader.columns)
        others = [name for name in reader.columns if name not in found.values() and self.is_sensor(name)]
        if not others and not self.config.sensors.long:
            raise UnfitError("no column is left to be a sensor; check sensors.path and sensors.ignore")
        return SensorFile(self, reader, found, [] if self.config.sensors.long else others)


@dataclass(frozen=True)
class SensorFile:
    """A file whose header fits. `found` gives its spelling of each configured column."""

    format: SensorFormat
    reader: Reader
    found: dict[str, str]
    sensors: list[str]

    @property
    def columns(self) -> list[str]:
        return [*dict.fromkeys([*self.found.values(), *self.sensors])]

    def samples(
        self,
        batch: pl.DataFrame,
        sources: pl.Series,
        diagnostics: Diagnostics,
        *,
        spelling: Mapping[str, str],
    ) -> pl.DataFrame:
        """The usable rows of a batch. `spelling` names each sensor by its folded name."""
        config, dialect, source = self.format.config.sensors, self.reader.dialect, self.reader.file.source
        names = {name: spelling.get(fold(name), name) for name in self.sensors}
        if len(set(names.values())) < len(names):  # this file tells `p` from `P`
            uses = Counter(names.values())
            names = {name: usual if uses[usual] == 1 else name for name, usual in names.items()}
        if config.long:
            names = {self.found[config.long.value]: ""}
        rows = self._labelled(batch, diagnostics).hstack([sources])
        if not rows["is_kept"].all():
            batch, rows = batch.filter(rows["is_kept"]), rows.filter("is_kept")
        if not len(rows):
            return rows
        times = batch[self.found[config.time]]
        at = as_instants(times, dialect, diagnostics).to_physical().alias("at")
        numbers, texts = cells.split_cells(
            [column for column in batch if column.name in names], dialect, diagnostics
        )
        rows = rows.drop("is_kept").hstack(
            [
                at,
                *(column.alias(NUMBER + names[name]) for name, column in numbers.items()),
                *(column.alias(TEXT + names[name]) for name, column in texts.items()),
            ]
        )
        if not at.has_nulls():
            return rows
        complaint = unreadable(times.filter(at.is_null())[0], times.name, dialect)
        # The last batch of a large file may be just a row of totals.
        if not at.count() and (len(at) > _FEW or self.reader.cells < Reader.batch_cells // 12):
            raise UnfitError(complaint)
        diagnostics.set_aside(Entry("row", source, complaint), at.null_count())
        diagnostics.untimed_keys |= dict.fromkeys(rows["key"].filter(at.is_null()).unique(), source)
        return rows.filter(at.is_not_null())

    def _labelled(self, batch: pl.DataFrame, diagnostics: Diagnostics) -> pl.DataFrame:
        """Each row's labels and whether it is kept, worked out once for each stretch of like rows."""
        config, source = self.format.config.sensors, self.reader.file.source
        ids, text = cells.identifiers(batch, {name: self.found[name] for name in self.format.labels})
        is_first = ids.select(pl.any_horizontal(pl.all().ne_missing(pl.all().shift()))).to_series()
        is_first[0] = True

        def optional(name: str | None) -> pl.Expr:
            return text[name] if name else pl.lit(None, pl.String)

        context = cells.joined([text[name].fill_null("") for name in config.context])
        aliases = cells.joined([f"{name}=" + text[name].fill_null("") for name in self.format.aliases])
        heads = ids.filter(is_first).select(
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
        heads = heads.with_columns(is_kept=heads["is_kept"] & ~is_header.fill_null(False))
        rows = heads.cast({pl.String: pl.Categorical})[is_first.cum_sum() - 1]
        needed = ["key", "name"] if config.long else ["key"]
        if any(heads[label].has_nulls() for label in needed):
            is_nameless = rows.select(pl.any_horizontal(pl.col(needed).is_null())).to_series()
            lost = cells.count_filled(batch.filter(is_nameless & rows["is_kept"]))
            columns = ", ".join([*config.key, *([config.long.name] if config.long else [])])
            diagnostics.set_aside(Entry("row", source, f"rows have no value in {columns}"), lost)
            rows = rows.with_columns(is_kept=rows["is_kept"] & ~is_nameless)
        return rows


def widened(samples: pl.DataFrame, format: SensorFormat) -> pl.DataFrame:
    """A long table's samples with a column per sensor."""
    names = [name for name in samples["name"].unique() if format.is_sensor(name)]
    if len(names) > format.config.capacity.columns:
        raise UnfitError(f"sensors.long names {len(names):,} sensors, more than capacity.columns allows")
    ids = [*LABELS[:-1], "at"]
    held = [column for column in (NUMBER, TEXT) if column in samples]
    # Two readings of a sensor at one instant are two samples.
    turn = pl.struct(held).rank("dense").over([*ids, "name"])
    samples = samples.with_columns(turn=turn).with_columns(row=pl.struct(*ids, "turn").rank("dense") - 1)
    # A row is kept for each file, as a repeat, so that the run knows all its sources.
    wide = samples.select(*LABELS, "at", "row").unique(["row", "source"])
    columns = []
    for (name,), part in samples.filter(pl.col("name").is_in(names)).group_by("name"):
        for kind in held:
            if kind == NUMBER or part[kind].null_count() < len(part):
                column = part[kind].clear(wide["row"].n_unique()).scatter(part["row"], part[kind])
                columns.append(column.gather(wide["row"]).alias(f"{kind}{name}"))
    return wide.drop("row").hstack(columns)
