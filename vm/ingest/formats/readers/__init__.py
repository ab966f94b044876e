"""Parquet, delimited text and workbooks as batches of rows."""

from collections.abc import Collection

from vm.ingest.formats.readers.base import Dialect, Reader, as_frame, first_line, is_panic
from vm.ingest.formats.readers.memory import MemoryReader
from vm.ingest.formats.readers.parquet import ParquetReader
from vm.ingest.formats.readers.text import TextReader
from vm.ingest.formats.readers.workbook import WorkbookReader
from vm.ingest.sources.files import PARQUET, WORKBOOK, File

__all__ = ["Dialect", "Reader", "as_frame", "first_line", "is_panic", "open_table"]


def open_table(file: File, dialect: Dialect, expected: Collection[str] = ()) -> Reader:
    """Open a file with the reader for its suffix. `expected` column names help to find the header."""
    if file.rows is not None:
        return MemoryReader(file, dialect, expected)
    name = file.source.lower()
    kind = (
        ParquetReader if name.endswith(PARQUET) else WorkbookReader if name.endswith(WORKBOOK) else TextReader
    )
    return kind(file, dialect, expected)
