"""CSV, TSV and other delimited text. Every cell is read as text, so that `007` stays as it is."""

import csv
import io
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from vm.ingest.faults import DamagedError, Diagnostics, Entry, UnfinishedError, UnfitError
from vm.ingest.formats.readers.base import TITLE_ROWS, Reader, header_score

_COMPRESSIONS = {"gz": "gzip", "bz2": "bz2", "lz4": "lz4", "zst": "zstd"}


class TextReader(Reader):
    def _open(self, expected: set[str]) -> None:
        source = self.dialect.source
        self._check_size(self.file.size, "file_gb")
        with io.TextIOWrapper(self._unpacked(), source.encoding) as text:
            lines = list(islice(iter(lambda: text.readline(1 << 22), ""), TITLE_ROWS))
        if not lines:
            raise UnfinishedError("the file is empty")
        if "\0" in lines[0]:  # UTF-16 without its mark passes for UTF-8
            raise UnicodeError
        lines[0] = lines[0].removeprefix("\ufeff")
        best = (-1, -1)
        for separator in source.separator or ",;\t|":
            rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
            try:
                for row in rows:
                    if (score := header_score(row, expected)) > best:
                        best, self.header, self._separator, self._skip = score, row, separator, rows.line_num
                    if expected and best[0] == len(expected):
                        break
            except csv.Error:  # with the wrong separator, a wide row is one overlong cell
                continue
        if best[0] < 0 or not any(self.header):
            raise DamagedError("it is not a table")
        # Some tools end each row, or only the header, with a separator.
        first = next(csv.reader(lines[self._skip : self._skip + 1], delimiter=self._separator), [])
        if len(first) == len(self.header) + 1 and not first[-1].strip():
            self.header = [*self.header, ""]
        elif len(first) == len(self.header) - 1 and not self.header[-1].strip():
            self.header = self.header[:-1]
        self.dialect = replace(self.dialect, has_semicolons=self._separator == ";")
        self.cells = self.file.size if self._compression else self.file.size // 6

    @property
    def _compression(self) -> str | None:
        return _COMPRESSIONS.get(self.file.source.rpartition(".")[2].lower())

    def _unpacked(self) -> pa.NativeFile:
        return pa.input_stream(self.file.open(), self._compression)

    def _read(self, places: list[int], diagnostics: Diagnostics) -> Iterator[pa.Table]:
        ragged: list[str] = []

        def skip(row: Any) -> str:
            if row.text.strip(f"{self._separator} \t\x1a"):
                ragged.append(row.text[:200] + "\n" * row.text[200:].count("\n"))
            return "skip"

        names, size = [str(place) for place in range(len(self.header))], 0
        wanted, encoding = [names[place] for place in places], self.dialect.source.encoding
        try:
            batches = pyarrow.csv.open_csv(
                self._unpacked(),
                pyarrow.csv.ReadOptions(
                    column_names=names,
                    skip_rows=self._skip,
                    encoding="utf-8-sig" if encoding == "utf-8" else encoding,
                    block_size=1 << 23,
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
        except pa.ArrowInvalid as error:
            if "Empty CSV" in str(error) or "Could not skip" in str(error):  # a header and no rows
                return
            raise
        for batch in batches:
            size += batch.nbytes
            self._check_size(size, "file_gb")
            self._check_quotes(batch[names[-1]])
            yield batch.select(wanted)
        if ragged:
            if self.file.is_recent and self._ends_within_a_row():
                raise UnfinishedError("its last row is cut short")
            reason = f"rows do not have the header's {len(names)} cells, such as {ragged[0][:60]!r}"
            if not size:
                raise UnfitError(f"its {reason}. Check {self.dialect.key('separator')} and the quoting")
            diagnostics.set_aside(
                Entry("row", self.file.source, reason), sum(1 + r.count("\n") for r in ragged)
            )

    def _check_quotes(self, last: pa.Array) -> None:
        """A quote left open in the last column swallows the rows below it, and leaves none ragged."""
        for cell in last.filter(pc.match_substring(last, "\n")).to_pylist():
            if any(line.count(self._separator) == len(self.header) - 1 for line in cell.splitlines()[1:]):
                raise UnfitError(f"the quote before {cell[:30]!r} is never closed")

    def _ends_within_a_row(self) -> bool:
        with self.file.open() as stream:
            stream.seek(-1, io.SEEK_END)
            return not self._compression and stream.read() not in b"\r\n\0"
