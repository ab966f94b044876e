"""Parquet, delimited text and workbooks as batches of rows."""

from collections.abc import Collection

from vm.ingest.formats.readers.base import Dialect, Reader, as_frame
from vm.ingest.formats.readers.parquet import ParquetReader
from vm.ingest.formats.readers.text import TextReader
from vm.ingest.formats.readers.workbook import WorkbookReader
from vm.ingest.sources.files import PARQUET, WORKBOOK, File

__all__ = ["Dialect", "Reader", "as_frame", "open_table"]


def open_table(file: File, dialect: Dialect, expected: Collection[str] = ()) -> Reader:
    suffix = file.path.suffix.lower()
    kind = ParquetReader if suffix in PARQUET else WorkbookReader if suffix in WORKBOOK else TextReader
    return kind(file, dialect, expected)
