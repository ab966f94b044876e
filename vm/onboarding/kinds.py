"""A fab's files sorted into kinds by their columns, with a sample of each kind's rows."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

import polars as pl

from vm.config.sources import Capacity, Metrology
from vm.ingest.faults import Diagnostics, UnfitError
from vm.ingest.formats import cells
from vm.ingest.formats.columns import find, fold
from vm.ingest.formats.conversion import refusing
from vm.ingest.formats.numbers import split_cells
from vm.ingest.formats.readers import Dialect, Reader, open_table
from vm.ingest.sources.files import File
from vm.onboarding.vocabulary import IDENTIFYING, suggested

SAMPLED_FILES = 12


@dataclass
class Kind:
    """A kind is a group of files with much the same columns, and a sample of their rows."""

    readers: list[Reader] = field(default_factory=list)
    unread: dict[str, UnfitError] = field(default_factory=dict)  # of the sampled files, by source
    _texts: dict[str, pl.Series] = field(default_factory=dict, init=False)  # every guess asks for them

    def with_filename(self, pattern: str) -> "Kind":
        """Return the same files, with the columns that `pattern` takes from their names."""
        dialect = dialect_for_guessing(encoding=self.dialect.source.encoding, filename=pattern)
        return Kind([open_table(file, dialect) for file in self.files])

    @property
    def dialect(self) -> Dialect:
        return self.readers[0].dialect

    @property
    def fields(self) -> set[str]:
        """Return the columns that come from name-value lines above a table."""
        return {name for reader in self.readers for name in reader.fields}

    @property
    def files(self) -> list[File]:
        return [reader.file for reader in self.readers]

    @cached_property
    def rows(self) -> pl.DataFrame:
        largest = sorted(self.readers, key=lambda reader: -reader.cells)[:SAMPLED_FILES]
        # polars takes such a name for a pattern. No id or time has one, so the column will be a sensor.
        columns = [name for name in largest[0].columns if not re.fullmatch(r"(?s)\*|\^.*\$", name)]
        parts = []
        for reader in largest:
            found = {name: column for name in columns if (column := find(name, reader.columns))}
            try:
                with refusing():
                    for batch in islice(reader.batches([*set(found.values())], Diagnostics()), 1):
                        batch = batch.head(max(1_000_000 // max(len(columns), 1), 500))
                        plain = (batch[column].alias(name) for name, column in found.items())
                        parts.append(pl.DataFrame([c.cast(pl.String) for c in plain if _is_plain(c.dtype)]))
            except UnfitError as error:
                self.unread[reader.file.source] = error
        return (
            pl.concat(parts, how="diagonal")
            if parts
            else pl.DataFrame(schema=dict.fromkeys(columns, pl.String))
        )

    @property
    def columns(self) -> list[str]:
        return self.rows.columns

    def text(self, name: str) -> pl.Series:
        """Return a column as ids."""
        if name not in self._texts:
            ids, text = cells.identifiers(self.rows, {name: name}, ["*"])
            self._texts[name] = ids.select(text[name]).to_series()
        return self._texts[name]

    def named(self, *parts: str, besides: Iterable[str | None] = ()) -> list[str]:
        """Return the columns whose name suggests one of the `parts`, and which hold labels, not readings."""
        names = [name for part in parts for name in suggested(part, self.columns) if name not in besides]
        return [name for name in dict.fromkeys(names) if self.holds_labels(name)]

    def rows_per(self, names: Sequence[str]) -> float:
        """Return the mean number of rows for each combination of values in these columns."""
        ids = pl.DataFrame({str(place): self.text(name) for place, name in enumerate(names)}).drop_nulls()
        return len(ids) / max(ids.n_unique() if len(ids) else 0, 1)

    def is_fixed_within(self, key: Sequence[str], name: str) -> bool:
        return self.rows_per([*key, name]) > 0.9 * self.rows_per(key)

    @cached_property
    def parsed(self) -> tuple[dict[str, pl.Series], dict[str, pl.Series]]:
        """Return each column's numbers, and each column's other words."""
        try:
            return split_cells(self.rows, self.dialect, Diagnostics())
        except UnfitError:  # either mark will do for counting
            return split_cells(self.rows, dialect_for_guessing(decimal=","), Diagnostics())

    @cached_property
    def number_share(self) -> dict[str, float]:
        """Return, for each column of numbers, the share of rows that have one."""
        numbers, texts = self.parsed
        counts = {name: column.fill_nan(None).count() for name, column in numbers.items()}
        words = {name: column.count() for name, column in texts.items()}
        return {name: count / len(self.rows) for name, count in counts.items() if count > words.get(name, 0)}

    def long(self) -> dict[str, str] | None:
        """Return the columns of names and of values, if the table has a row for each reading."""
        names = [
            name for name in self.named("name") if name not in self.named(*IDENTIFYING, "tool", "context")
        ]
        values = [name for name in suggested("value", self.columns) if name in self.number_share]
        if names and len(values) == 1 and len(self.columns) <= 20 and self.rows_per(names[:1]) >= 2:
            return {"name": names[0], "value": values[0]}
        return None

    @property
    def text_columns(self) -> list[str]:
        """Return the columns that are not numbers."""
        return [name for name in self.columns if name not in self.number_share]

    def holds_labels(self, name: str) -> bool:
        text = self.text(name).drop_nulls()
        has_fractions = text.str.contains(r"^-?\d*[.,]\d+([eE].*)?$").any()
        return len(text) > len(self.rows) / 2 and not has_fractions


def dialect_for_guessing(**options: object) -> Dialect:
    return Dialect("sensors", Metrology.model_validate({"targets": "any", **options}), "UTC", Capacity())


def sort_into_kinds(readers: Iterable[Reader], *, likeness: float = 0.7) -> list[Kind]:
    """Group files by their columns, the kind with most data first."""
    kinds: dict[frozenset[str], Kind] = {}
    for reader in readers:
        names = frozenset(map(fold, reader.columns))
        alike = next((known for known in kinds if len(known & names) >= likeness * len(known | names)), names)
        kinds.setdefault(alike, Kind()).readers.append(reader)
    return sorted(kinds.values(), key=lambda kind: -sum(reader.cells for reader in kind.readers))


def _is_plain(dtype: pl.DataType) -> bool:
    return not dtype.is_nested() and dtype not in (pl.Duration, pl.Binary)
