"""What the readers of all formats share."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import polars as pl
import pyarrow as pa
from python_calamine import CalamineError

from vm.config.sources import Capacity, Inputs, Source
from vm.ingest.faults import DamagedError, Diagnostics, UnfinishedError, UnfitError, some
from vm.ingest.formats.columns import fold
from vm.ingest.sources.files import PARQUET, WORKBOOK, File

TITLE_ROWS = 100  # how far down a header may stand
_UNNAMED = re.compile(r"|Unnamed: \d+|__index_level_\d+__|__null_dask_index__")


@dataclass(frozen=True)
class Dialect:
    """A section of the config, with what it takes from the rest."""

    section: str
    source: Source
    timezone: str
    capacity: Capacity
    has_semicolons: bool = False  # as files do whose 1.500 is fifteen hundred

    @classmethod
    def of(cls, config: Inputs, section: str, source: Source) -> "Dialect":
        return cls(section, source, source.timezone or config.timezone, config.capacity)

    def key(self, option: str) -> str:
        return f"{self.section}.{option}"


class Reader:
    """An open table. Its header is the row that has most of the `expected` names."""

    batch_cells = 12_500_000
    header: Sequence[str]
    cells: int  # roughly, to plan the work

    def __init__(self, file: File, dialect: Dialect, expected: Collection[str]) -> None:
        self.file, self.dialect = file, dialect
        with self._explained():
            if not file.size:
                raise UnfinishedError("the file is empty")
            self._open({fold(name) for name in expected})
        if len(self.header) > dialect.capacity.columns:
            raise UnfitError(f"{len(self.header):,} columns are more than capacity.columns allows")
        names = [unicodedata.normalize("NFC", name).strip() for name in self.header]
        self._places = {name: place for place, name in enumerate(names) if not _UNNAMED.fullmatch(name)}
        self._repeated = {name for name, count in Counter(names).items() if count > 1}
        self.columns = list(dict.fromkeys([*self._places, *file.partitions]))

    def tables(self, columns: Sequence[str], diagnostics: Diagnostics) -> Iterator[pa.Table]:
        """Yield the rows of some columns, a bounded number at a time."""
        if repeated := sorted(self._repeated.intersection(columns)):
            raise UnfitError(f"more than one column is named {some(repeated)}; rename them")
        stored = [name for name in columns if name in self._places]
        folders = [(k, v) for k, v in self.file.partitions.items() if k in columns and k not in stored]
        with self._explained():
            for batch in self._read([self._places[name] for name in stored], diagnostics):
                if len(batch):
                    cells = [*batch.columns, *(pa.repeat(value, len(batch)) for _, value in folders)]
                    yield pa.table(cells, names=[*stored, *(name for name, _ in folders)])

    def batches(self, columns: Sequence[str], diagnostics: Diagnostics) -> Iterator[pl.DataFrame]:
        return map(as_frame, self.tables(columns, diagnostics))

    def _open(self, expected: set[str]) -> None:
        raise NotImplementedError

    def _read(self, places: list[int], diagnostics: Diagnostics) -> Iterator[pa.Table]:
        raise NotImplementedError

    def _check_size(self, size: int, limit: str) -> None:
        if size > getattr(self.dialect.capacity, limit) * 1e9:
            raise UnfitError(f"its contents unpack to more than capacity.{limit} allows; split the file")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Tell bad contents, which no retry cures, from a failing disk or share."""
        try:
            yield
        except (UnicodeError, OSError, pa.ArrowException, CalamineError, csv.Error) as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            if isinstance(error, UnicodeError) and not self.file.source.lower().endswith(PARQUET + WORKBOOK):
                raise UnfitError(
                    f"it is not {self.dialect.source.encoding} text. Save it as CSV UTF-8, or set "
                    f'{self.dialect.key("encoding")}, such as "cp1252", "cp949" or "utf-16"'
                ) from error
            kind = UnfinishedError if "Truncated" in str(error) else DamagedError
            raise kind(f"the file is damaged: {str(error).splitlines()[0][:200]}") from error


def as_frame(table: pa.Table) -> pl.DataFrame:
    # polars has no decimal as wide as the one that some databases export.
    if any(pa.types.is_decimal256(field.type) for field in table.schema):
        fields = (f.with_type(pa.string()) if pa.types.is_decimal256(f.type) else f for f in table.schema)
        table = table.cast(pa.schema(fields))
    return pl.DataFrame(table.combine_chunks())


def header_score(row: Sequence[str], expected: set[str]) -> tuple[int, int]:
    """The expected names in a row; then its words, so that a message can list the likeliest header."""
    words = [cell for cell in row if re.match(r"\s*[^\d\s+.-]", cell)]
    return len(expected.intersection(map(fold, row))), len(words)
