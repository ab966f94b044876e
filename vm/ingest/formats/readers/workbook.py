"""Excel workbooks."""

import zipfile
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from python_calamine import CalamineWorkbook

from vm.ingest.faults import DamagedError, Diagnostics, UnfinishedError, UnfitError, some
from vm.ingest.formats.columns import fold
from vm.ingest.formats.readers.base import TITLE_ROWS, Reader, header_score


class WorkbookReader(Reader):
    def _open(self, expected: set[str]) -> None:
        if not self.file.source.lower().endswith(".xls"):
            try:
                with self.file.open() as stream, zipfile.ZipFile(stream) as archive:
                    self._check_size(sum(part.file_size for part in archive.infolist()), "workbook_gb")
            except zipfile.BadZipFile as error:
                raise UnfinishedError("the workbook is cut short, or has a password") from error
        key, wanted = self.dialect.key("sheet"), self.dialect.source.sheet
        with self.file.open() as stream, CalamineWorkbook.from_filelike(stream) as book:
            names = [name for name in book.sheet_names if wanted is None or fold(name) == fold(wanted)]
            if not names:
                raise UnfitError(f"no sheet {wanted!r} ({key}). Its sheets are {some(book.sheet_names)}")
            tops = {name: _sheet_rows(book, name, TITLE_ROWS) for name in names}
        headers = [
            (header_score([str(cell) for cell in row], expected), name, place)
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

    def _read(self, places: list[int], diagnostics: Diagnostics) -> Iterator[pa.Table]:
        with self.file.open() as stream, CalamineWorkbook.from_filelike(stream) as book:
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
