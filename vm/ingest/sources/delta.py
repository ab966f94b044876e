"""A Delta table's parts: the files that its log lists now. Its folder also holds rows that were deleted."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa

from vm.config import Address
from vm.errors import ConfigError, OutageError, missing_extra
from vm.ingest.sources.downloads import Download, as_parquet
from vm.ingest.sources.files import NO_PARTITION, File
from vm.ingest.sources.folders import objects
from vm.ingest.sources.patterns import covers
from vm.remote.secrets import redacted
from vm.schemas.names import PART


def through_log(name: str, root: Path | Address, pattern: Path | Address) -> list[File]:
    """The parts of the table at `root` that the pattern covers."""
    try:
        from deltalake import DeltaTable
    except ImportError as error:
        raise missing_extra("delta", f"The Delta table {name}") from error
    with _explained(name, root):
        table = DeltaTable(str(root), storage_options=_options(root))
        actions = pa.table(table.get_add_actions(flatten=True))
    listed = {unquote(action["path"]): action for action in actions.to_pylist()}
    listed = {path: action for path, action in listed.items() if covers(pattern, root / path)}
    is_mapped = table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none"
    if is_mapped or any(action.get("deletion_vector.storageType") for action in listed.values()):
        if len(listed) < len(actions):
            raise ConfigError(
                f"{name} has deletion vectors or mapped columns, so `path` must name all of it."
            )
        return [_as_one_part(name, root, table, listed)] if listed else []

    sizes: dict[str, tuple[int, str | None]] = {path: (a["size_bytes"], None) for path, a in listed.items()}
    download = objects(root, sizes) if isinstance(root, Address) else None
    columns, parts = table.metadata().partition_columns, []
    for path, action in listed.items():
        values = (
            NO_PARTITION if (v := action[f"partition.{c}"]) is None else quote(str(v), "") for c in columns
        )
        folders = "".join(
            f"{quote(column, '')}={value}/" for column, value in zip(columns, values, strict=True)
        )
        source = f"{name}{PART}{folders}{path.rpartition('/')[2].removesuffix('.parquet')}.parquet"
        opener = download.opener(path) if download else partial(pa.OSFile, str(root / path))
        parts.append(File(source, opener, action["size_bytes"], action["modification_time"] * 10**6, "delta"))
    return parts


def _as_one_part(name: str, root: Path | Address, table: Any, listed: dict[str, Any]) -> File:
    """Only the library's engine knows which rows of such a table's files count, and under what names."""
    from deltalake import QueryBuilder

    def fetch(names: list[str]) -> Iterator[tuple[str, bytes]]:
        with _explained(name, root):
            rows = pa.RecordBatchReader.from_stream(
                QueryBuilder().register("rows", table).execute('SELECT * FROM "rows"')
            )
            yield names[0], as_parquet(rows.schema, rows)

    size, modified_ms = (
        how(a[key] for a in listed.values()) for how, key in ((sum, "size_bytes"), (max, "modification_time"))
    )
    return File(
        f"{name}{PART}all.parquet",
        Download(fetch).opener("all"),
        size,
        modified_ms * 10**6,
        str(table.version()),
    )


def _options(root: Path | Address) -> dict[str, str] | None:
    if isinstance(root, Path):
        return None
    from vm.remote.buckets import endpoint

    options = {"AWS_ALLOW_HTTP": "true", "max_retries": "6", "retry_timeout": "20s"}
    return options | ({"AWS_ENDPOINT_URL": url} if (url := endpoint()) else {})


@contextmanager
def _explained(name: str, root: Path | Address) -> Iterator[None]:
    from deltalake.exceptions import DeltaError

    try:
        yield
    except (DeltaError, OSError, pa.ArrowException) as error:
        kind = OutageError if isinstance(root, Address) else ConfigError
        raise kind(f"The Delta table {name} cannot be read: {redacted(str(error))[:300]}") from None
