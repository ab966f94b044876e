"""An input file, wherever it is kept."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

PARQUET = (".parquet", ".pq", ".parq")
WORKBOOK = (".xlsx", ".xlsm", ".xls")
TEXT = (".csv", ".tsv", ".tab", ".csv.gz", ".tsv.gz")
NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class File:
    """An input file as it was when listed. `source` is its name in the store and in messages."""

    source: str
    open: Callable[[], pa.NativeFile]  # its bytes as stored, seekable
    size: int  # in bytes; of a query's part, in rows
    mtime_ns: int
    version: str = ""
    is_recent: bool = False  # so that its writer may still be at work
    rows: pa.Table | None = field(default=None, compare=False)  # its contents, if they are at hand

    def is_as_stamped(self, size: int, mtime_ns: int, version: str) -> bool:
        """A version tells the contents, so an object that was uploaded again is not fetched again."""
        return (self.size, self.version) == (size, version) and (bool(version) or self.mtime_ns == mtime_ns)

    @property
    def partitions(self) -> dict[str, str]:
        """The columns that Hive-style folders such as `lot=007` stand for."""
        pairs = (folder.split("=", 1) for folder in Path(self.source).parent.parts if "=" in folder)
        return {unquote(k): "" if v == NO_PARTITION else unquote(v) for k, v in pairs}
