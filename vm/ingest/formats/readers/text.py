"""CSV, TSV and other delimited text. Every cell is read as text, so that `007` stays as it is."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from vm.ingest.faults import DamagedError, Diagnostics, Entry, UnfinishedError, UnfitError
from vm.ingest.formats.readers.base import Reader, first_line
from vm.ingest.formats.readers.blocks import Blocks
from vm.ingest.formats.readers.headers import TITLE_ROWS, Header, Row, find_header

_COMPRESSIONS = {"gz": "gzip", "bz2": "bz2", "lz4": "lz4", "zst": "zstd"}
_BLOCK_BYTES = 1 << 23


class TextReader(Reader):
    def _open(self, expected: set[str]) -> None:
        self._check_size(self.file.size, "file_gb")
        lines = list(islice(self._lines(), TITLE_ROWS))
        if not lines:
            raise UnfinishedError("the file is empty")
        if "\0" in lines[0]:  # UTF-16 without its mark passes for UTF-8
            raise UnicodeError
        best = Header((-1, False, 0), None)
        top = list[Row]()
        ends = list[int]()
        for separator in self.dialect.source.separator or ",;\t|":
            parser = csv.reader(lines, delimiter=separator, skipinitialspace=True)
            try:
                rows = [(row, parser.line_num) for row in parser]
            except csv.Error:  # with the wrong separator, a wide row is one overlong cell
                continue
            header = find_header([row for row, _ in rows], expected)
            if header.score > best.score:
                best = header
                self._separator = separator
                top = [row for row, _ in rows]
                ends = [end for _, end in rows]
            if best.score[:2] == (len(expected), True) and expected and not best.has_fields:
                break
        if best.score[0] < 0:
            raise DamagedError("it is not a table")
        self._blocks = Blocks(top, best.place, expected) if best.has_fields else None
        place = best.place or 0
        self._skip = ends[place]
        self._has_rows = len(lines) == TITLE_ROWS or any(top[place + 1 :])
        self.header = self._blocks.header if self._blocks else _matched_to_rows(top[place], top[place + 1 :])
        self.fields = self._blocks.fields if self._blocks else ()
        self.dialect = replace(self.dialect, has_semicolons=self._separator == ";")
        self.cells = self.file.size if self._compression else self.file.size // 6

    def _read(self, places: list[int], diagnostics: Diagnostics) -> Iterator[pa.Table]:
        if self._blocks:
            yield from self._as_tables(self._blocks.rows(self._rows), places)
            return
        if not self._has_rows:
            return
        ragged: list[str] = []
        widths: list[int] = []

        def skip(row: Any) -> str:
            if row.text.strip(f"{self._separator} \t\x1a"):
                ragged.append(row.text[:200] + "\n" * row.text[200:].count("\n"))
                widths.append(row.actual_columns)
            return "skip"

        names = [str(place) for place in range(len(self.header))]
        size = 0
        wanted = [names[place] for place in places]
        parsed = pyarrow.csv.open_csv(
            self._unpacked(),
            pyarrow.csv.ReadOptions(
                column_names=names,
                skip_rows=self._skip,
                encoding="utf-8-sig" if self._encoding == "utf-8" else self._encoding,
                block_size=_BLOCK_BYTES if self._compression else min(4 * self.file.size, _BLOCK_BYTES),
                use_threads=False,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._separator, newlines_in_values=True, invalid_row_handler=skip
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                include_columns=[*dict.fromkeys([*wanted, names[-1]])],
            ),
        )
        first = list(islice(parsed, 1))
        batches = (batch.select(wanted) for batch in map(self._with_closed_quotes, chain(first, parsed)))
        if shortest := self._shortest_whole_row(widths, first):
            ragged.clear()
            batches = (table for table in self._as_tables(self._padded(shortest, ragged), places))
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
            diagnostics.set_aside(
                Entry("row", self.file.source, reason), sum(1 + r.count("\n") for r in ragged)
            )

    def _shortest_whole_row(self, widths: list[int], first: list[pa.RecordBatch]) -> int | None:
        """Return the fewest cells that a row may have, if the file's writer leaves out empty last cells.

        Otherwise a short row was cut off or has lost a cell, and its values cannot be trusted.
        """
        if widths and self._ends_within_a_row():
            widths = widths[:-1] if len(widths) > 1 else []
        width = len(self.header)
        short = [count for count in widths if width / 2 < count < width]
        if not short:
            return None
        last = [cell.strip() for batch in first for cell in batch[str(width - 1)][:1000].to_pylist()]
        if not all(last):  # the writer does write empty last cells
            return None
        if len(short) > 1:
            return min(short)
        return (
            width - 1 if short[0] == width - 1 and not any(re.match(r"[+-]?[\d.]", c) for c in last) else None
        )

    def _padded(self, shortest: int, ragged: list[str]) -> Iterator[Row]:
        width = len(self.header)
        for row in self._rows(self._skip):
            if any("\n" in cell for cell in row[-1:]):
                self._check_quote(row[-1])
            if shortest <= len(row) <= width:
                yield [*row, *[""] * (width - len(row))]
            elif any(cell.strip(" \t\x1a") for cell in row):
                ragged.append(self._separator.join(row)[:200])

    def _with_closed_quotes(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        last = batch[str(len(self.header) - 1)]
        if b"\n" in last.buffers()[-1].to_pybytes():  # far quicker than looking cell by cell
            for cell in last.filter(pc.match_substring(last, "\n")).to_pylist():
                self._check_quote(cell)
        return batch

    def _check_quote(self, cell: str) -> None:
        """Refuse a quote left open in the last column. It swallows the rows below, leaving none ragged."""
        counts = {line.count(self._separator) for line in cell.splitlines()[1:]}
        if counts & ({len(self.header) - 1, len(self.header) - 2} - {0}):
            raise UnfitError(f"the quote before {cell[:30]!r} is never closed")

    @property
    def _compression(self) -> str | None:
        return _COMPRESSIONS.get(self.file.source.rpartition(".")[2].lower())

    @cached_property
    def _encoding(self) -> str:
        """The section's encoding, unless the file has the mark that Excel's "CSV UTF-8" begins with."""
        if self.dialect.source.encoding == "utf-8":
            return "utf-8"
        with self._unpacked() as stream:
            return "utf-8" if stream.read(3) == codecs.BOM_UTF8 else self.dialect.source.encoding

    def _unpacked(self) -> pa.NativeFile:
        return pa.input_stream(self.file.open(), self._compression)

    def _lines(self) -> Iterator[str]:
        with io.TextIOWrapper(self._unpacked(), self._encoding) as text:
            lines = iter(lambda: text.readline(1 << 22), "")
            yield from (line.removeprefix("\ufeff") for line in islice(lines, 1))
            yield from lines

    def _rows(self, skip: int = 0) -> Iterator[Row]:
        return csv.reader(islice(self._lines(), skip, None), delimiter=self._separator, skipinitialspace=True)

    def _ends_within_a_row(self) -> bool:
        with self.file.open() as stream:
            stream.seek(-1, io.SEEK_END)
            return not self._compression and stream.read() not in b"\r\n\0"

    def _refusal(self, error: BaseException) -> UnfitError:
        if isinstance(error, UnicodeError):
            return UnfitError(
                f"it is not {self.dialect.source.encoding} text. Save it as CSV UTF-8, or set "
                f'{self.dialect.key("encoding")}, such as "cp1252", "cp949" or "utf-16"'
            )
        if self._compression and isinstance(error, OSError):  # it may still be being written
            return UnfinishedError(f"the file is cut short or damaged: {first_line(error)}")
        return super()._refusal(error)


def _matched_to_rows(header: Row, below: list[Row]) -> Row:
    """Match the header's width to the rows'. Some tools end only one of the two with a separator."""
    first = below[0] if below else []
    if len(first) == len(header) + 1 and not first[-1].strip():
        return [*header, ""]
    return header[:-1] if len(first) == len(header) - 1 and not header[-1].strip() else header
