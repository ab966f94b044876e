"""Inputs from queries, and estimates into a table."""

import os

import pandas as pd
import pytest
import sqlalchemy as sa

from vm.errors import ConfigError, OutageError
from vm.ingest.sources import queries
from vm.remote.databases import connected

pytestmark = pytest.mark.xdist_group("remote")


def append(database, table, rows):
    with connected(database, "test", must_exist=False) as connection:
        rows.to_sql(table, connection, index=False, if_exists="append")
        connection.commit()


def execute(database, statement, **values):
    with connected(database, "test") as connection:
        result = connection.execute(sa.text(statement), values)
        rows = pd.DataFrame(result.all()) if result.returns_rows else None
        connection.commit()
    return rows


def source(database, query):
    return f'database = "{database}"\nquery = "{query}"'


@pytest.fixture
def step(database, line, step_with):
    append(database, "results", line.metrology)
    results = "SELECT * FROM results WHERE wafer NOT LIKE '%:x' -- a colon and a percent sign are just text"
    return step_with(source(database, "SELECT * FROM fdc;"), source(database, results))


def test_queries_give_the_estimates_of_local_files(step, database, line, from_files):
    append(database, "fdc", line.traces)
    step.run()
    pd.testing.assert_frame_equal(step.estimates()[list(from_files)], from_files)
    assert step.run().intake.files_read == 0


def test_new_late_corrected_and_deleted_rows_are_followed_and_purged_ones_stay(
    step, database, line, monkeypatch
):
    traces, wafers = line.traces, line.metrology["wafer"].sort_values().tolist()
    is_last_lot, is_late = traces["lot"] == traces["lot"].iloc[-1], traces["wafer"] == "W05"
    append(database, "fdc", traces[~is_last_lot & ~is_late])
    step.run()
    append(database, "fdc", traces[is_last_lot])
    fetched, convert = [], queries._as_parquet
    monkeypatch.setattr(
        queries, "_as_parquet", lambda names, rows: fetched.extend(rows) or convert(names, rows)
    )
    assert step.run().read == traces.loc[is_last_lot, "wafer"].nunique()
    assert len(fetched) == is_last_lot.sum()

    append(database, "fdc", traces[is_late])
    execute(database, "UPDATE results SET thickness_nm = 511.5 WHERE wafer = :wafer", wafer=wafers[3])
    execute(database, "DELETE FROM results WHERE wafer = :wafer", wafer=wafers[8])
    execute(database, "DELETE FROM fdc WHERE wafer IN ('W01', 'W02', 'W30', 'W60')")
    step.run()
    measured = step.estimates().set_index("wafer")["measured"]
    assert set(line.summary["wafer"]) - set(measured.index) == {"W30", "W60"}
    assert (measured[wafers[3]], pd.isna(measured[wafers[8]])) == (511.5, True)
    for table in ("fdc", "results"):
        execute(database, f"DELETE FROM {table}")
    step.run()
    pd.testing.assert_series_equal(step.estimates().set_index("wafer")["measured"], measured)


def test_estimates_are_written_to_a_table_once_however_often(step_with, database, line, command, tmp_path):
    step = step_with()
    step.run(as_of=line.summary["processed_at"][50])
    for _ in range(2):
        assert command("export", step.path, database)[0] == 0
    since = step.estimates()["known_at"].max()
    assert step.estimates(since=since).empty
    step.run()
    for _ in range(2):
        assert command("export", step.path, database, "--since", since)[0] == 0
    stored = execute(database, "SELECT wafer, estimate, measured FROM vm_estimates ORDER BY wafer")
    pd.testing.assert_frame_equal(stored, step.estimates()[list(stored)], check_dtype=False)
    append(database, "results", line.metrology)
    assert "Name a new one" in command("export", step.path, database, "--table", "results")[1]
    assert command("export", step.path, database, "--table", 'x"; DROP TABLE results; --')[0] == 0
    assert len(execute(database, "SELECT * FROM results")) == len(line.metrology)


def test_nothing_is_written_over_a_database_file(step_with, line, tmp_path, command):
    append(address := f"sqlite:///{tmp_path}/fab.db", "results", line.metrology[:3])
    step = step_with(metrology=source(address, "SELECT * FROM results"))
    step.run()
    assert "Choose another place" in command("report", step.path, "--out", tmp_path / "fab.db")[1]


def test_an_outage_is_no_empty_source_and_no_password_shows(
    postgres, postgres_address, line, step_with, files_in, command
):
    written = sa.make_url(postgres_address).set(password=os.environ["FAB_PASSWORD"]).render_as_string(False)
    append(written, "results", line.metrology)
    step = step_with(metrology=source(written, "SELECT * FROM results"))
    step.run()
    with postgres.away(), pytest.raises(OutageError, match="sql:results") as outage:
        step.run()
    assert step.estimates()["measured"].count() == len(line.metrology)
    with pytest.raises(ConfigError, match="does not exist") as refusal:
        step_with(metrology=source(written, "SELECT * FROM reslts")).run()
    shown = [str(outage.value), str(refusal.value), repr(step.config), command("validate", step.path)[1]]
    for text in [*map(str.encode, shown), *files_in(step.config.store).values()]:
        assert b"w0rd" not in text


def test_init_drafts_a_config_for_queries_without_their_password(
    postgres_address, line, tmp_path, command, monkeypatch
):
    append(postgres_address, "fdc", line.traces)
    append(postgres_address, "results", line.metrology)
    written = sa.make_url(postgres_address).set(password=os.environ["FAB_PASSWORD"]).render_as_string(False)
    path = tmp_path / "vm.toml"
    assert "--query" in command("init", written, "--out", path)[1]
    code, printed = command(
        "init", written, "--query", "SELECT * FROM fdc", "--query", "SELECT * FROM results", "--out", path
    )
    assert (code, "w0rd" in printed + path.read_text()) == (0, False)
    assert "VM_DB_PASSWORD" in command("validate", path)[1]
    monkeypatch.setenv("VM_DB_PASSWORD", os.environ["FAB_PASSWORD"])
    assert "60 usable" in command("validate", path)[1]
