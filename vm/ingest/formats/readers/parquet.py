"""Parquet files."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from vm.ingest.faults import DamagedError, Diagnostics, UnfinishedError
from vm.ingest.formats.readers.base import Reader


class ParquetReader(Reader):
    def _open(self, expected: set[str]) -> None:
        with self.file.open() as stream:
            start = stream.read(4)
            stream.seek(max(self.file.size - 4, 0))
            if not b"PAR1".startswith(start):
                raise DamagedError("it is not a Parquet file")
            if stream.read() != b"PAR1" or self.file.size < 12:
                raise UnfinishedError("the Parquet file is cut short")
            table = pq.ParquetFile(stream)
            schema, metadata = table.schema_arrow, table.metadata
        self._stored = schema.names
        # pandas writes no column for an index of evenly spaced numbers, only its bounds.
        indexes = (schema.pandas_metadata or {}).get("index_columns", [])
        self._ranges = [i for i in indexes if isinstance(i, dict) and i["name"] not in (None, *self._stored)]
        self.header = [*self._stored, *(str(index["name"]) for index in self._ranges)]
        self.cells = metadata.num_rows * len(self.header)
        written = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
        self._check_size(max(written, 8 * self.cells), "file_gb")

    def _read(self, places: list[int], diagnostics: Diagnostics) -> Iterator[pa.Table]:
        names, done = [self.header[place] for place in places], 0
        rows = max(self.batch_cells // len(self.header), 1)
        with self.file.open() as stream:
            table = pq.ParquetFile(stream, pre_buffer=False, buffer_size=1 << 16)
            for batch in table.iter_batches(rows, columns=names, use_threads=False):
                for index in self._ranges:
                    values = range(index["start"], index["stop"], index["step"])[done : done + len(batch)]
                    batch = batch.append_column(str(index["name"]), pa.array(values))
                done += len(batch)
                yield batch.select(names)
