"""Parquet, delimited text and workbooks as batches of rows. Text cells stay text here."""

import csv
import io
import re
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineWorkbook

from vm.config.sources import Capacity, Inputs, Source
from vm.ingest.columns import fold
from vm.ingest.faults import DamagedError, Entry, Tally, UnfinishedError, UnfitError, some
from vm.ingest.files import PARQUET, WORKBOOK, File

BATCH_CELLS = 4_000_000
_TITLE_ROWS = 100  # how far down a header may stand
_UNNAMED = re.compile(r"|Unnamed: \d+|__index_level_\d+__|__null_dask_index__")


@dataclass(frozen=True)
class Dialect:
    """A section of the config, with what it takes from the rest."""

    section: str
    source: Source
    timezone: str
    capacity: Capacity

    @classmethod
    def of(cls, config: Inputs, section: str, source: Source) -> "Dialect":
        return cls(section, source, source.timezone or config.timezone, config.capacity)

    def key(self, option: str) -> str:
        return f"{self.section}.{option}"


class Reader:
    """An open table. Its header is the row that has most of the `expected` names."""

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

    def tables(self, columns: Sequence[str], tally: Tally) -> Iterator[pa.Table]:
        """Yield the rows of some columns, a bounded number at a time."""
        if repeated := sorted(self._repeated.intersection(columns)):
            raise UnfitError(f"more than one column is named {some(repeated)}; rename them")
        stored = [name for name in columns if name in self._places]
        folders = [(k, v) for k, v in self.file.partitions.items() if k in columns and k not in stored]
        with self._explained():
            for batch in self._read([self._places[name] for name in stored], tally):
                if len(batch):
                    cells = [*batch.columns, *(pa.repeat(value, len(batch)) for _, value in folders)]
                    yield pa.table(cells, names=[*stored, *(name for name, _ in folders)])

    def batches(self, columns: Sequence[str], tally: Tally) -> Iterator[pl.DataFrame]:
        return map(as_frame, self.tables(columns, tally))

    def _open(self, expected: set[str]) -> None:
        raise NotImplementedError

    def _read(self, places: list[int], tally: Tally) -> Iterator[pa.Table]:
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
            if isinstance(self, _Text) and (isinstance(error, UnicodeError) or "UTF8" in str(error)):
                raise UnfitError(
                    f"it is not {self.dialect.source.encoding} text. Save it as CSV UTF-8, or set "
                    f'{self.dialect.key("encoding")}, such as "cp1252", "cp949" or "utf-16"'
                ) from error
            kind = UnfinishedError if "Truncated" in str(error) else DamagedError
            raise kind(f"the file is damaged: {str(error).splitlines()[0][:200]}") from error


class _Parquet(Reader):
    def _open(self, expected: set[str]) -> None:
        with self.file.path.open("rb") as stream:
            start = stream.read(4)
            stream.seek(max(self.file.size - 4, 0))
            if not b"PAR1".startswith(start):
                raise DamagedError("it is not a Parquet file")
            if stream.read() != b"PAR1" or self.file.size < 12:
                raise UnfinishedError("the Parquet file is cut short")
        with pq.ParquetFile(self.file.path) as table:
            schema, metadata = table.schema_arrow, table.metadata
        self._stored = schema.names
        # pandas writes no column for an index of evenly spaced numbers, only its bounds.
        indexes = (schema.pandas_metadata or {}).get("index_columns", [])
        self._ranges = [i for i in indexes if isinstance(i, dict) and i["name"] not in (None, *self._stored)]
        self.header = [*self._stored, *(str(index["name"]) for index in self._ranges)]
        self.cells = metadata.num_rows * len(self.header)
        written = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
        self._check_size(max(written, 8 * self.cells), "file_gb")

    def _read(self, places: list[int], tally: Tally) -> Iterator[pa.Table]:
        names, done = [self.header[place] for place in places], 0
        rows = max(BATCH_CELLS // len(self.header), 1)
        with pq.ParquetFile(self.file.path, pre_buffer=False, buffer_size=1 << 16) as table:
            for batch in table.iter_batches(rows, columns=names, use_threads=self.cells > 1e6):
                for index in self._ranges:
                    values = range(index["start"], index["stop"], index["step"])[done : done + len(batch)]
                    batch = batch.append_column(str(index["name"]), pa.array(values))
                done += len(batch)
                yield batch.select(names)


class _Text(Reader):
    def _open(self, expected: set[str]) -> None:
        source = self.dialect.source
        self._check_size(self.file.size, "file_gb")
        with io.TextIOWrapper(pa.input_stream(self.file.path), source.encoding) as text:
            lines = list(islice(iter(lambda: text.readline(1 << 22), ""), _TITLE_ROWS))
        if not lines:
            raise UnfinishedError("the file is empty")
        if "\0" in lines[0]:  # UTF-16 without its mark passes for UTF-8
            raise UnicodeError
        lines[0] = lines[0].removeprefix("\ufeff")
        best = (-1, -1)
        for separator in source.separator or ",;\t|":
            rows = csv.reader((line[: 1 << 22] for line in lines), delimiter=separator, skipinitialspace=True)
            try:
                for row in rows:
                    if (score := _header_score(row, expected)) > best:
                        best, self.header, self._separator, self._skip = score, row, separator, rows.line_num
                    if expected and best[0] == len(expected):
                        break
            except csv.Error:  # with the wrong separator, a wide row is one overlong cell
                continue
        if best[0] < 0:
            raise DamagedError("it is not a table")
        self.cells = self.file.size if self.file.path.suffix == ".gz" else self.file.size // 6

    def _read(self, places: list[int], tally: Tally) -> Iterator[pa.Table]:
        ragged: list[str] = []

        def skip(row: Any) -> str:
            if row.text.strip(f"{self._separator} \t\x1a"):
                ragged.append(row.text[:200] + "\n" * row.text[200:].count("\n"))
            return "skip"

        names, size = [str(place) for place in range(len(self.header))], 0
        try:
            batches = pyarrow.csv.open_csv(
                self.file.path,
                pyarrow.csv.ReadOptions(
                    column_names=names,
                    skip_rows=self._skip,
                    encoding=self.dialect.source.encoding,
                    block_size=1 << 23,
                    use_threads=False,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self._separator, newlines_in_values=True, invalid_row_handler=skip
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    include_columns=[names[place] for place in places],
                ),
            )
        except pa.ArrowInvalid as error:
            if "Empty CSV" in str(error) or "Could not skip" in str(error):  # a header and no rows
                return
            raise
        for batch in batches:
            size += batch.nbytes
            self._check_size(size, "file_gb")
            yield batch
        if ragged:
            if self.file.is_recent and self._ends_within_a_row():
                raise UnfinishedError("its last row is cut short")
            reason = f"rows do not have the header's {len(names)} cells, such as {ragged[0][:60]!r}"
            if not size:
                raise UnfitError(f"its {reason}. Check {self.dialect.key('separator')} and the quoting")
            tally.set_aside(Entry("row", self.file.source, reason), sum(1 + r.count("\n") for r in ragged))

    def _ends_within_a_row(self) -> bool:
        with self.file.path.open("rb") as stream:
            stream.seek(-1, io.SEEK_END)
            return self.file.path.suffix != ".gz" and stream.read() not in b"\r\n\0"


class _Workbook(Reader):
    def _open(self, expected: set[str]) -> None:
        if self.file.path.suffix.lower() != ".xls":
            try:
                with zipfile.ZipFile(self.file.path) as archive:
                    self._check_size(sum(part.file_size for part in archive.infolist()), "workbook_gb")
            except zipfile.BadZipFile as error:
                raise UnfinishedError("the workbook is cut short, or has a password") from error
        key, wanted = self.dialect.key("sheet"), self.dialect.source.sheet
        with CalamineWorkbook.from_path(self.file.path) as book:
            names = [name for name in book.sheet_names if wanted is None or fold(name) == fold(wanted)]
            if not names:
                raise UnfitError(f"no sheet {wanted!r} ({key}). Its sheets are {some(book.sheet_names)}")
            tops = {name: _sheet_rows(book, name, _TITLE_ROWS) for name in names}
        headers = [
            (_header_score([str(cell) for cell in row], expected), name, place)
            for name, rows in tops.items()
            for place, row in enumerate(rows)
        ]
        if not headers:
            raise DamagedError("the workbook is empty")
        best, self._sheet, self._skip = max(headers, key=lambda header: header[0])
        fitting = {name for score, name, _ in headers if score[0] == best[0] == len(expected) > 0}
        if len(fitting) > 1:
            raise UnfitError(f"the sheets {some(sorted(fitting))} all have the columns; set {key}")
        self.header = [self._text(cell) for cell in tops[self._sheet][self._skip]]
        self.cells = self.file.size

    def _read(self, places: list[int], tally: Tally) -> Iterator[pa.Table]:
        with CalamineWorkbook.from_path(self.file.path) as book:
            rows = _sheet_rows(book, self._sheet)[self._skip + 1 :]
        yield pa.table({str(place): self._column([row[place] for row in rows]) for place in places})

    def _column(self, cells: list[Any]) -> pa.Array:
        if all(isinstance(cell, int | float) or cell == "" for cell in cells):
            return pa.array([None if cell == "" else float(cell) for cell in cells], pa.float64())
        return pa.array([self._text(cell) for cell in cells], pa.string())

    def _text(self, cell: object) -> str:
        if isinstance(cell, float):
            return repr(cell).removesuffix(".0").replace(".", self.dialect.source.decimal or ".")
        return str(cell)


def _sheet_rows(book: CalamineWorkbook, name: str, count: int | None = None) -> list[list[Any]]:
    """A cell merged downwards, such as a wafer's id beside its sites, stands for each of its rows."""
    sheet = book.get_sheet_by_name(name, load_merged_cells=count is None)
    rows = sheet.to_python(skip_empty_area=False, nrows=count)
    for (top, column), (bottom, _) in () if count else sheet.merged_cell_ranges:
        for row in rows[top + 1 : bottom + 1]:
            row[column : column + 1] = rows[top][column : column + 1]
    return rows


def open_table(file: File, dialect: Dialect, expected: Collection[str] = ()) -> Reader:
    suffix = file.path.suffix.lower()
    kind = _Parquet if suffix in PARQUET else _Workbook if suffix in WORKBOOK else _Text
    return kind(file, dialect, expected)


def as_frame(table: pa.Table) -> pl.DataFrame:
    try:
        return pl.DataFrame(table.combine_chunks())
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise UnfitError(f"a column has a type that cannot be read: {str(error).splitlines()[0]}") from error


def _header_score(row: Sequence[str], expected: set[str]) -> tuple[int, int]:
    """The expected names in a row; then its words, so that a message can list the likeliest header."""
    words = [cell for cell in row if re.match(r"\s*[^\d\s+.-]", cell)]
    return len(expected.intersection(map(fold, row))), len(words)
