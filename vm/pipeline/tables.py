"""The export as a table in a database."""

from datetime import datetime

import pandas as pd

from vm.config import Config
from vm.errors import VmError
from vm.history.series import Series
from vm.pipeline.export import OWN_COLUMNS, with_run_ids
from vm.remote.databases import connected, sa
from vm.remote.tables import absent_columns, insert, table_for
from vm.results.estimates import open_store
from vm.schemas.inputs import RUNS
from vm.schemas.results import ESTIMATES
from vm.store.inbox import Inbox, answers_in

__all__ = ["write_estimates"]

KEY_LENGTHS = {"step": 200, "run_id": 40, "target": 200}  # within the 900 bytes of a key in SQL Server


def write_estimates(
    config: Config, database: str, name: str, *, first: bool = False, since: datetime | str | None = None
) -> int:
    """Replace this step's rows of a table, or with `since` those that changed, in one transaction.

    The table is made if it is not there. Several steps can share one, if they have the same columns.
    """
    store = open_store(config, with_inbox=True)
    rows = _with_key(with_run_ids(config, store, first=first, since=since), config.name)
    table = table_for(rows, name, KEY_LENGTHS)
    with connected(database, f"table {name}", must_exist=False) as connection:
        table.create(connection, checkfirst=True)
        if lacking := absent_columns(connection, table):
            raise VmError(
                f"The table {name} is there, and lacks {', '.join(lacking)}. Name a new one with --table."
            )
        is_of_step = table.c["step"] == config.name
        present = sa.select(table.c["run_id"], table.c["target"], table.c["processed_at"]).where(is_of_step)
        _check_ownership(config, name, pd.read_sql(present, connection))
        stale = table.delete().where(is_of_step)
        if since is None:
            connection.execute(stale)
        elif len(rows):
            stale = stale.where(
                table.c["run_id"] == sa.bindparam("run"), table.c["target"] == sa.bindparam("name")
            )
            connection.execute(
                stale, [{"run": run, "name": target} for run, target in rows[["run_id", "target"]].to_numpy()]
            )
        insert(connection, table, rows)
        connection.commit()
    return len(rows)


def _with_key(rows: pd.DataFrame, step: str) -> pd.DataFrame:
    """Add `run_id` and `step`. Most databases ignore case, so a user's column gives way to one like it."""
    taken = {"step", "run_id"}
    names = {}
    own = [name for name in rows if name in OWN_COLUMNS]
    for name in [*own, *rows.columns.difference(own, sort=False)]:
        names[name] = name
        while names[name].casefold() in taken:
            names[name] += "_"
        taken.add(names[name].casefold())
    return rows.rename(columns=names).reset_index().assign(step=step)


def _check_ownership(config: Config, table: str, present: pd.DataFrame) -> None:
    """Refuse to replace rows that another step of the same name wrote: those that this store never knew."""
    store = open_store(config, with_inbox=True)
    columns = ["run_id", "started_at"]
    known = [store.read(runs, columns=columns) for runs in (RUNS, RUNS.retired)]
    runs = pd.concat([*known, answers_in(Inbox(store).pending())[columns]])
    targets = set(config.metrology.all_targets)
    for series in Series.all(store):
        targets.update(store.read(ESTIMATES, series=series.name, columns=["target"])["target"])
    is_known = present["run_id"].isin(runs["run_id"]) & present["target"].isin(targets)
    is_older = pd.to_datetime(present["processed_at"], utc=True) < runs["started_at"].min()
    is_pruned = is_older & is_known.any()
    if foreign := int((~is_known & ~is_pruned).sum()):
        raise VmError(
            f"The table {table} has {foreign:,} rows of a step named {config.name!r} that this store did not "
            "write. Give each step a `name` of its own, or another --table. If they are left from an earlier "
            "store of this step, delete them."
        )
