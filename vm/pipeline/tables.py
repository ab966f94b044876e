"""The export as a table in a database."""

from datetime import datetime
from typing import Any

import pandas as pd

from vm.config import Config
from vm.errors import VmError
from vm.pipeline.export import with_run_ids
from vm.remote.databases import connected, sa

__all__ = ["write_estimates"]

_KEY = ("step", "run_id", "target")
_TYPES: dict[str, sa.types.TypeEngine[Any]] = {
    "f": sa.Double(),
    "i": sa.Integer(),
    "b": sa.Boolean(),
    "M": sa.DateTime(timezone=True),
}
_CHUNK_ROWS = 10_000


def write_estimates(
    config: Config, database: str, name: str, *, first: bool = False, since: datetime | str | None = None
) -> int:
    """Replace this step's rows of a table, or with `since` those that changed, in one transaction.

    The table is made if it is not there. Several steps can share one, if they have the same columns.
    """
    rows = with_run_ids(config, first=first, since=since)
    rows = rows.rename(columns={column: f"{column}_" for column in rows if column.lower() in _KEY[:2]})
    rows = rows.reset_index().assign(step=config.name)
    schema, _, table_name = name.rpartition(".")
    columns = (
        sa.Column(column, sa.Unicode(200), primary_key=True)
        if column in _KEY
        else sa.Column(column, _TYPES.get(kind.kind, sa.UnicodeText()))
        for column, kind in rows.dtypes.items()
    )
    table = sa.Table(table_name, sa.MetaData(), *columns, schema=schema or None)
    with connected(database, f"table {name}", must_exist=False) as connection:
        table.create(connection, checkfirst=True)
        present = {
            column["name"] for column in sa.inspect(connection).get_columns(table_name, schema or None)
        }
        if lacking := [column for column in rows if column not in present]:
            raise VmError(
                f"The table {name} is there, and lacks {', '.join(lacking)}. Name a new one with --table."
            )
        stale = table.delete().where(table.c["step"] == config.name)
        if since is None:
            connection.execute(stale)
        elif len(rows):
            stale = stale.where(
                table.c["run_id"] == sa.bindparam("run"), table.c["target"] == sa.bindparam("name")
            )
            connection.execute(
                stale, [{"run": run, "name": target} for run, target in rows[["run_id", "target"]].to_numpy()]
            )
        for start in range(0, len(rows), _CHUNK_ROWS):
            connection.execute(table.insert(), _records(rows[start : start + _CHUNK_ROWS]))
        connection.commit()
    return len(rows)


def _records(rows: pd.DataFrame) -> list[dict[str, object]]:
    return list(rows.astype(object).where(rows.notna(), None).to_dict("records"))
