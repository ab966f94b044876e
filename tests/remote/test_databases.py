"""Inputs from queries, and estimates into a table."""

import gc
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest
import sqlalchemy as sa
from sqlalchemy.dialects import mysql

import vm
from vm.config import Query
from vm.config.sources import Sensors
from vm.errors import ConfigError, OutageError
from vm.ingest.sources import find_files
from vm.remote import selecting
from vm.remote.databases import connected

pytestmark = pytest.mark.xdist_group("remote")


def append(database, table, rows):
    with connected(database, "test", must_exist=False) as connection:
        types = {}
        if connection.dialect.name == "mysql":
            connection.exec_driver_sql("SET time_zone = '+00:00'")
            types = dict.fromkeys(rows.select_dtypes("datetimetz"), mysql.TIMESTAMP(fsp=6))
            rows = rows.assign(**{name: rows[name].dt.tz_localize(None) for name in types})
        rows.to_sql(table, connection, index=False, if_exists="append", dtype=types)
        connection.commit()


def execute(database, statement, **values):
    with connected(database, "test") as connection:
        result = connection.execute(sa.text(statement), values)
        rows = pd.DataFrame(result.all()) if result.returns_rows else None
        connection.commit()
    return rows


def source(database, query):
    return f'database = "{database}"\nquery = "{query}"'


def selected(database, text):
    """The rows that vm takes from a query whose time column is `at`."""
    section = Sensors(path="unused", key="wafer", time="at")
    parts = find_files([Query.of(database, text, Path())], Path("store"), section=section)
    return pd.concat([pq.read_table(part.open()).to_pandas() for part in parts.values()], ignore_index=True)


def assert_table_holds(database, export):
    with connected(database, "test") as connection:
        stored = pd.read_sql("SELECT * FROM vm_estimates", connection).sort_values(
            "processed_at", ignore_index=True
        )
    times = {name: pd.to_datetime(stored[name], utc=True) for name in ("processed_at", "known_at")}
    stored = stored.assign(**times)[list(export)].astype(export.dtypes)
    pd.testing.assert_frame_equal(stored, export, check_exact=True)


@pytest.fixture
def step(database, line, step_with):
    append(database, "results", line.metrology)
    results = "SELECT * FROM results WHERE wafer NOT LIKE '%:x' -- a colon and a percent sign are just text"
    return step_with(source(database, "SELECT * FROM fdc;"), source(database, results))


def test_queries_give_the_export_of_local_files(step, database, line, from_files, command, tmp_path):
    append(database, "fdc", line.traces.sample(frac=1, random_state=0))
    assert step.run().read == len(line.summary)
    assert command("export", step.path, tmp_path / "out.parquet")[0] == 0
    pd.testing.assert_frame_equal(
        pd.read_parquet(tmp_path / "out.parquet")[list(from_files)], from_files, check_exact=True
    )
    assert step.run().intake.files_read == 0


@pytest.mark.parametrize("server", ["postgres", "mariadb"])
def test_the_command_reads_instants_in_any_zone(
    server, request, step_with, line, from_files, tmp_path_factory
):
    """The server, this process and the config each have another zone. None of them is that of an instant."""
    database = request.getfixturevalue(f"{server}_address")
    append(database, "fdc", line.traces)
    append(database, "results", line.metrology)
    zone = '\ntimezone = "Europe/Berlin"'
    step = step_with(*(source(database, f"SELECT * FROM {table}") + zone for table in ("fdc", "results")))
    home = tmp_path_factory.getbasetemp() / "prefect-of-databases"  # shared, since a new one takes seconds
    environment = os.environ | {"TZ": "Asia/Kolkata", "PREFECT_HOME": str(home)}
    environment.pop("PREFECT_API_URL", None)
    for arguments in (["run", step.path], ["export", step.path, database]):
        subprocess.run([Path(sys.executable).with_name("vm"), *arguments], env=environment, check=True)
    pd.testing.assert_frame_equal(step.estimates()[list(from_files)], from_files, check_exact=True)
    assert_table_holds(database, step.estimates())


def test_the_hour_that_a_mysql_servers_clock_repeats_is_read_as_two(mariadb_address):
    times = pd.date_range("2025-11-02 05:30", periods=4, freq="30min", tz="UTC", unit="us")
    append(mariadb_address, "results", pd.DataFrame({"at": times}))
    assert selected(mariadb_address, "SELECT * FROM results ORDER BY at")["at"].tolist() == times.tolist()
    local = selected(mariadb_address, "SELECT CAST(at AS DATETIME) AS at FROM results ORDER BY 1")
    assert local["at"][0] == pd.Timestamp("2025-11-02 00:30")  # as any other client of that server sees it


def test_a_query_may_use_all_of_its_databases_sql(database):
    append(database, "t", pd.DataFrame({"wafer": ["a1", "A1", "b%"], "at": [1.1, 2.2, 3.3]}))
    rows = selected(database, "-- why\nWITH u AS (SELECT * FROM t) SELECT * FROM u ORDER BY at DESC;")
    assert sorted(rows["wafer"]) == ["A1", "a1", "b%"]


def test_a_query_changes_nothing(database):
    append(database, "t", pd.DataFrame({"at": [1, 2]}))
    for text in ("DROP TABLE t", "WITH u AS (SELECT 1) DELETE FROM t", "SELECT * FROM t; DELETE FROM t"):
        with pytest.raises(ConfigError):
            selected(database, text)
    assert len(selected(database, "SELECT * FROM t")) == 2


def test_no_row_is_lost_to_single_precision_times(postgres_address):
    rows = selected(postgres_address, "SELECT (45000 + n / 7.0)::real AS at FROM generate_series(1, 500) n")
    assert len(rows) == 500


def test_no_row_is_lost_to_a_servers_limit(mariadb_address):
    append(mariadb_address, "t", pd.DataFrame({"at": range(50)}))
    execute(mariadb_address, "SET GLOBAL sql_select_limit = 10")
    try:
        assert len(selected(mariadb_address, "SELECT * FROM t")) == 50
    finally:
        execute(mariadb_address, "SET GLOBAL sql_select_limit = DEFAULT")


def test_a_part_is_whole_where_its_rows_come_in_chunks_of_different_types(sqlite_address, monkeypatch):
    for size in ("_CHUNK_CELLS", "_FEWEST_ROWS"):
        monkeypatch.setattr(selecting, size, 1)
    append(sqlite_address, "t", pd.DataFrame({"at": [0]}))
    rows = selected(sqlite_address, "SELECT 1 AS at, NULL AS v UNION ALL VALUES (1, 2), (1, 2.5)")
    assert rows["v"].fillna(0).tolist() == [0, 2, 2.5]


# PyMySQL's finalisers try to read the rest of a result from the connection that it has itself closed.
@pytest.mark.filterwarnings("ignore:Exception ignored in.*(MySQLResult.__del__|SSCursor.close)")
@pytest.mark.parametrize("server", ["postgres", "mariadb"])
def test_a_result_that_is_cut_off_is_an_outage(server, request, relay, caplog):
    caplog.set_level("CRITICAL", "sqlalchemy")  # a record of the error would keep the cursor alive
    port, address = request.getfixturevalue(server).port, request.getfixturevalue(f"{server}_address")
    append(address, "t", pd.DataFrame({"at": range(5000), "note": ["early"] * 4999 + ["last"]}))
    through = relay(port, lambda _, answer: None if b"last" in answer else answer)
    with pytest.raises(OutageError):
        selected(address.replace(f":{port}/", f":{through}/"), "SELECT * FROM t")
    gc.collect()  # so that they run within this test


@pytest.mark.parametrize("server", ["postgres", "mariadb"])
def test_a_lasting_mistake_is_no_outage(server, request, monkeypatch):
    address = request.getfixturevalue(f"{server}_address")
    append(address, "t", pd.DataFrame({"at": [1]}))
    with pytest.raises(ConfigError, match="thikness"):
        selected(address, "SELECT thikness FROM t")
    with pytest.raises(ConfigError, match="_typo"):
        selected(f"{address}_typo", "SELECT * FROM t")
    with request.getfixturevalue(server).away(), pytest.raises(OutageError):
        selected(address, "SELECT * FROM t")
    monkeypatch.setenv("FAB_PASSWORD", "mistaken")
    with pytest.raises(ConfigError, match="password"):
        selected(address, "SELECT * FROM t")


def test_numbers_among_text_are_not_read_with_the_texts_decimal_mark(sqlite_address, line, step_with):
    results = line.metrology.assign(thickness_nm=line.metrology["thickness_nm"].round(3))
    append(sqlite_address, "results", results)
    execute(sqlite_address, "UPDATE results SET thickness_nm = '500,5' WHERE rowid = 1")
    step = step_with(metrology=source(sqlite_address, "SELECT * FROM results") + '\ndecimal = ","')
    step.run()
    measured = step.estimates().set_index("wafer")["measured"][results["wafer"]]
    assert measured.tolist() == [500.5, *results["thickness_nm"][1:]]


def test_new_late_corrected_and_deleted_rows_are_followed_and_purged_ones_stay(step, database, line):
    traces, wafers = line.traces, line.metrology["wafer"].sort_values().tolist()
    is_last_lot, is_late = traces["lot"] == traces["lot"].iloc[-1], traces["wafer"] == "W05"
    append(database, "fdc", traces[~is_last_lot & ~is_late])
    step.run()
    append(database, "fdc", traces[is_last_lot])
    assert step.run().read == traces.loc[is_last_lot, "wafer"].nunique()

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
    assert_table_holds(database, step.estimates())
    append(database, "results", line.metrology)
    assert "Name a new one" in command("export", step.path, database, "--table", "results")[1]
    assert command("export", step.path, database, "--table", 'x"; DROP TABLE results; --')[0] == 0
    assert len(execute(database, "SELECT * FROM results")) == len(line.metrology)


def summary_step(fab, wafers, folder):
    """A step named "polish", with a context column that is called like one of the export's."""
    rows = fab.summary.assign(wafer=wafers, Model="X")
    folder.mkdir()
    rows.to_parquet(folder / "fdc.parquet")
    rows[["wafer"]].assign(thk=range(len(rows)))[:3].to_parquet(folder / "results.parquet")
    (folder / "vm.toml").write_text(
        'name = "polish"\n[sensors]\npath = "fdc.parquet"\nlayout = "summary"\nkey = ["wafer"]\n'
        'time = "processed_at"\ncontext = ["Model"]\n'
        '[metrology]\npath = "results.parquet"\ntargets = ["thk"]\n'
    )
    step = vm.Step(folder / "vm.toml")
    step.run()
    return step


def test_a_step_replaces_no_row_of_another_with_its_name(database, line, command, tmp_path):
    first, second = (
        summary_step(line, f"{name}웨" + line.summary["wafer"], tmp_path / name) for name in "AB"
    )
    assert command("export", first.path, database)[0] == 0
    assert "`name` of its own" in command("export", second.path, database)[1]
    second.path.write_text(second.path.read_text().replace("polish", "polish B"))
    assert command("export", second.path, database)[0] == 0
    stored = execute(database, "SELECT * FROM vm_estimates")
    assert sorted(stored["wafer"]) == [*first.estimates()["wafer"], *second.estimates()["wafer"]]
    assert set(stored["Model_"]) == {"X"}

    assert command("prune", first.path, "--before", line.summary["processed_at"][30], "--yes")[0] == 0
    assert command("export", first.path, database)[0] == 0
    assert len(execute(database, "SELECT * FROM vm_estimates")) == 30 + 60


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
