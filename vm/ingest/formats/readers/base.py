"""What the readers of all formats share."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice

import polars as pl
import pyarrow as pa

from vm.config.sources import Capacity, InputConfig, Source
from vm.ingest.faults import DamagedError, Diagnostics, UnfinishedError, UnfitError
from vm.ingest.formats.columns import fold
from vm.ingest.formats.readers.filenames import named_columns
from vm.ingest.formats.readers.headers import Row
from vm.ingest.sources.files import File
from vm.schemas.names import some

_UNNAMED = re.compile(r"|Unnamed: \d+|__index_level_\d+__|__null_dask_index__")
_TEXT_BATCH_CELLS = 500_000  # as Python strings, each takes ten times the room


@dataclass(frozen=True)
class Dialect:
    """A dialect says how a section's files are written, with the config's time zone and capacity."""

    section: str
    source: Source
    timezone: str
    capacity: Capacity
    has_semicolons: bool = False  # such files often write fifteen hundred as 1.500

    @classmethod
    def of(cls, config: InputConfig, section: str, source: Source) -> "Dialect":
        return cls(section, source, source.timezone or config.timezone, config.capacity)

    def key(self, option: str) -> str:
        return f"{self.section}.{option}"


class Reader:
    """An open table. Its header is the row that has most of the `expected` names."""

    batch_cells = 25_000_000
    damage: tuple[type[Exception], ...] = (OSError, pa.ArrowException, csv.Error, UnicodeError)
    header: Sequence[str]
    fields: Sequence[str] = ()  # the columns that stand above the table, as labelled values
    cells: int  # roughly, to plan the work

    def __init__(self, file: File, dialect: Dialect, expected: Collection[str]) -> None:
        self.file = file
        self.dialect = dialect
        self.constants = file.partitions | self._columns_from_filename()
        with self._refusing_damage():
            if not file.size:
                raise UnfinishedError("the file is empty")
            self._open({fold(name) for name in expected} - set(map(fold, self.constants)))
        if len(self.header) > dialect.capacity.columns:
            raise UnfitError(f"{len(self.header):,} columns are more than capacity.columns allows")
        names = [unicodedata.normalize("NFC", name).strip() for name in self.header]
        self._places = {name: place for place, name in enumerate(names) if not _UNNAMED.fullmatch(name)}
        self._repeated = {name for name, count in Counter(names).items() if count > 1}
        self.columns = list(dict.fromkeys([*self._places, *self.constants]))

    def tables(self, columns: Sequence[str], diagnostics: Diagnostics) -> Iterator[pa.Table]:
        """Yield the rows of some columns, a bounded number at a time."""
        if repeated := sorted(self._repeated.intersection(columns)):
            raise UnfitError(f"more than one column is named {some(repeated)}; rename them")
        stored = [name for name in columns if name in self._places]
        constants = [(k, v) for k, v in self.constants.items() if k in columns and k not in stored]
        with self._refusing_damage():
            for batch in self._read([self._places[name] for name in stored], diagnostics):
                if len(batch):
                    cells = [*batch.columns, *(pa.repeat(value, len(batch)) for _, value in constants)]
                    yield pa.table(cells, names=[*stored, *(name for name, _ in constants)])

    def batches(self, columns: Sequence[str], diagnostics: Diagnostics) -> Iterator[pl.DataFrame]:
        return map(as_frame, self.tables(columns, diagnostics))

    def _open(self, expected: set[str]) -> None:
        raise NotImplementedError

    def _read(self, places: list[int], diagnostics: Diagnostics) -> Iterator[pa.Table]:
        raise NotImplementedError

    def _columns_from_filename(self) -> dict[str, str]:
        pattern = self.dialect.source.filename
        columns = named_columns(self.file.source, pattern) if pattern else {}
        if columns is None:
            raise UnfitError(f"its name does not fit {pattern!r} ({self.dialect.key('filename')})")
        return columns

    def _as_tables(self, rows: Iterable[Row], places: list[int]) -> Iterator[pa.Table]:
        """Gather rows of text into tables of the columns at `places`."""
        rows = iter(rows)
        while batch := list(islice(rows, max(_TEXT_BATCH_CELLS // len(self.header), 1))):
            yield pa.table(
                {str(place): pa.array([row[place] for row in batch], pa.string()) for place in places}
            )

    def _check_size(self, size: int, limit: str) -> None:
        if size > getattr(self.dialect.capacity, limit) * 1e9:
            raise UnfitError(f"its contents unpack to more than capacity.{limit} allows; split the file")

    @contextmanager
    def _refusing_damage(self) -> Iterator[None]:
        """Refuse the file for bad contents, which no retry cures. Let a failing disk's error through."""
        try:
            yield
        except self.damage as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            raise self._refusal(error) from error
        except BaseException as error:
            if is_panic(error):
                raise self._refusal(error) from error
            raise

    def _refusal(self, error: BaseException) -> UnfitError:
        return DamagedError(f"the file is damaged: {first_line(error)}")


def as_frame(table: pa.Table) -> pl.DataFrame:
    return pl.DataFrame(table.combine_chunks().to_reader())  # as a stream, all columns cross at once


def is_panic(error: BaseException) -> bool:
    """Tell whether an error is a Rust panic. Each library has its own class, which is no `Exception`."""
    return type(error).__name__ == "PanicException"


def first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0][:200] or type(error).__name__
