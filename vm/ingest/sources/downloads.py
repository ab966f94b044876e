"""Remote files, fetched once and together, and held in a temporary file while a job reads them."""

import io
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import IO, Any

import pyarrow as pa

from vm.ingest.sources.files import File

_LARGEST, _ROOM = 64 << 20, 4 << 30  # bytes; beyond either, a file is read in place if it can be

Opener = Callable[[], pa.NativeFile]


class Download:
    def __init__(
        self,
        fetch: Callable[[list[str]], Iterator[tuple[str, bytes]]],
        in_place: Callable[[str], Opener] | None = None,
    ) -> None:
        self._fetch, self._in_place, self._lock = fetch, in_place, threading.Lock()
        self._held: dict[str, tuple[int, int]] = {}  # offset and length

    def opener(self, name: str) -> Opener:
        return _Opener(self, name)

    def fetch(self, sizes: dict[str, int]) -> None:
        with self._lock:
            names, room = [], _ROOM - self._spool.seek(0, io.SEEK_END)
            for name, size in sizes.items():
                if name not in self._held and (not self._in_place or size <= min(_LARGEST, room)):
                    names.append(name)
                    room -= size
            for name, data in self._fetch(names) if names else ():
                self._held[name] = self._spool.tell(), self._spool.write(data)

    def portable(self, name: str) -> Opener:
        """An opener that needs nothing of this process."""
        if self._in_place and name not in self._held:
            return self._in_place(name)
        self.fetch({name: 0})
        with self._lock:
            offset, length = self._held[name]
            self._spool.seek(offset)
            return partial(pa.BufferReader, self._spool.read(length))

    @cached_property
    def _spool(self) -> IO[bytes]:
        """It has no name, so not even a kill leaves it behind."""
        spool = tempfile.TemporaryFile(prefix="vm-")  # noqa: SIM115
        weakref.finalize(self, spool.close)
        return spool


@dataclass(frozen=True)
class _Opener:
    download: Download
    name: str

    def __call__(self) -> pa.NativeFile:
        return self.download.portable(self.name)()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (self.download.portable(self.name),)


def fetch_ahead(files: Iterable[File]) -> None:
    """One query, or several requests at a time, cost far less than one for each file as it is opened."""
    wanted: dict[Download, dict[str, int]] = {}
    for file in files:
        if isinstance(file.open, _Opener):
            wanted.setdefault(file.open.download, {})[file.open.name] = file.size
    for download, sizes in wanted.items():
        download.fetch(sizes)


def as_parquet(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> bytes:
    import pyarrow.parquet as pq

    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(sink, schema, use_dictionary=False, write_statistics=False) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return bytes(sink.getvalue())
