"""Rows that are still in memory, and are yet to be written as a Parquet file."""

from collections.abc import Iterator

import pyarrow as pa

from vm.ingest.faults import Diagnostics
from vm.ingest.formats.readers.base import Reader
from vm.ingest.formats.readers.types import polars_compatible


class MemoryReader(Reader):
    def _open(self, expected: set[str]) -> None:
        assert self.file.rows is not None
        self._rows = self.file.rows
        self.header = self._rows.column_names
        self.cells = len(self._rows) * len(self.header)
        self._check_size(max(self._rows.get_total_buffer_size(), 8 * self.cells), "file_gb")

    def _read(self, places: list[int], diagnostics: Diagnostics) -> Iterator[pa.Table]:
        for batch in self._rows.select(places).to_batches(max(self.batch_cells // len(self.header), 1)):
            yield pa.table(list(map(polars_compatible, batch.columns)), names=batch.column_names)
