"""A query's parts: its rows of about an hour each. A digest of each part shows which have to be fetched.

That finds a late or corrected row wherever it lies, and needs no column that says when a row was written.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import partial
from itertools import chain, groupby
from operator import itemgetter
from typing import Any
from urllib.parse import quote

import pyarrow as pa

from vm.config import Query
from vm.errors import ConfigError
from vm.ingest.faults import some
from vm.ingest.formats.columns import find, hint
from vm.ingest.sources.downloads import Download, as_parquet
from vm.ingest.sources.files import File
from vm.remote.databases import connected, sa
from vm.schemas.names import PART

_CHUNK_ROWS = 20_000
_SAMPLE_ROWS = 100_000
_MOST_BOUND = 900  # values in one statement, which some databases limit
# How much of a value's text names its part: 2025-03-14 08, or epoch seconds to within a few hours.
_OF_TIME, _OF_NUMBER = 13, 6
_ALIAS = "vm_rows"


@dataclass(frozen=True)
class _Part:
    rows: int
    digest: str
    lowest: Any  # of the column that divides the rows; it lets the database use an index
    highest: Any


def in_database(query: Query, split_by: str | None, now_ns: int) -> Iterator[File]:
    name = str(query)
    with connected(query.database, name) as connection:
        rows = _subquery(query, [])
        found = connection.execute(
            sa.select(sa.text("*")).select_from(rows).limit(1 if split_by else _SAMPLE_ROWS)
        )
        names, sample = list(found.keys()), found.all()
        if len(set(names)) < len(names):
            raise ConfigError(f"{name}: the query gives two columns one name; use AS to tell them apart.")
        if not split_by:
            data = _as_parquet(names, sample)
            yield File(f"{name}{PART}sample.parquet", partial(pa.BufferReader, data), len(data), now_ns)
            return
        column = _spelling(split_by, names, name)
        rows = _subquery(query, names)
        first = connection.scalar(sa.select(rows.c[column]).where(rows.c[column].is_not(None)).limit(1))
        text = sa.cast(rows.c[column], sa.String(64))
        label = sa.func.coalesce(
            sa.func.substring(text, sa.literal_column("1"), sa.literal_column(str(_label_length(first)))),
            sa.literal_column("'-'"),
        )
        is_ordered = isinstance(first, date | int | float | Decimal)
        parts = _digests(connection, rows, rows.c[column] if is_ordered else label, label)

    def fetch(labels: list[str]) -> Iterator[tuple[str, bytes]]:
        statement, left = sa.select(label, rows).order_by(label, rows.c[column]), set(labels)
        if len(labels) <= _MOST_BOUND:
            statement = statement.where(label.in_(labels))
        lows, highs = ([getattr(parts[key], end) for key in labels] for end in ("lowest", "highest"))
        if is_ordered and None not in lows:
            statement = statement.where(rows.c[column].between(min(lows), max(highs)))
        with connected(query.database, name) as connection:
            for key, group in groupby(_streamed(connection, statement), itemgetter(0)):
                if key in left:
                    left.remove(key)
                    yield key, _as_parquet(["", *names], list(group))
        yield from ((key, _as_parquet(names, [])) for key in left)  # deleted since they were counted

    download = Download(fetch)
    for key, part in parts.items():
        yield File(
            f"{name}{PART}{quote(key, ' :')}.parquet", download.opener(key), part.rows, now_ns, part.digest
        )


def _streamed(connection: sa.Connection, statement: sa.Executable) -> Iterator[Any]:
    result = connection.execute(statement, execution_options={"stream_results": True})
    return chain.from_iterable(result.partitions(_CHUNK_ROWS))


def _subquery(query: Query, names: Sequence[str]) -> sa.Subquery:
    """The user's text goes to the database as it is: a colon in it is no parameter."""
    text = sa.text(query.text.replace(":", r"\:") + "\n")
    return text.columns(*map(sa.column, names)).subquery(_ALIAS)


def _spelling(wanted: str, names: list[str], query: str) -> str:
    if column := find(wanted, names):
        return column
    raise ConfigError(
        f"{query}: no column {wanted!r}{hint(wanted, names)}. Its columns are {some(names, 12)}."
    )


def _label_length(value: object) -> int:
    return _OF_NUMBER if isinstance(value, int | float | Decimal) else _OF_TIME


def _digests(
    connection: sa.Connection, rows: sa.Subquery, value: sa.ColumnElement[Any], label: sa.ColumnElement[Any]
) -> dict[str, _Part]:
    if connection.dialect.name == "postgresql":
        digest = sa.func.sum(sa.func.hashtextextended(sa.cast(sa.literal_column(_ALIAS), sa.Text), 0))
        ends = sa.func.min(value), sa.func.max(value)
        found = connection.execute(sa.select(label, sa.func.count(), digest, *ends).group_by(label))
        return {key: _Part(count, str(total), low, high) for key, count, total, low, high in found}
    # Other databases share no function that hashes a row, so their rows pass through here.
    counts: dict[str, int] = {}
    totals: dict[str, int] = {}
    for row in _streamed(connection, sa.select(label, rows)):
        hashed = int.from_bytes(hashlib.blake2b(repr(tuple(row)).encode(), digest_size=8).digest())
        counts[row[0]], totals[row[0]] = counts.get(row[0], 0) + 1, totals.get(row[0], 0) + hashed
    return {key: _Part(count, str(totals[key]), None, None) for key, count in counts.items()}


def _as_parquet(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> bytes:
    """A column without a name is left out."""
    columns = zip(*rows, strict=True) if rows else [()] * len(names)
    table = pa.table({name: _array(values) for name, values in zip(names, columns, strict=True) if name})
    return as_parquet(table.schema, table.to_batches())


def _array(values: Sequence[Any]) -> pa.Array:
    """Text where the values have no one type, as in SQLite, or one that Arrow lacks."""
    try:
        array = pa.array(values)
        if not pa.types.is_nested(array.type) and not isinstance(array.type, pa.BaseExtensionType):
            return array
    except (pa.ArrowException, OverflowError, TypeError):
        pass
    return pa.array([None if value is None else str(value) for value in values], pa.string())
