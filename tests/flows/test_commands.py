import os
import re
import socket
import subprocess
import sys
from functools import partial
from unittest.mock import ANY

import pytest
from prefect.blocks.system import Secret
from prefect.filesystems import LocalFileSystem
from prefect.settings import Settings
from typer.testing import CliRunner

import vm.demo
from vm.cli import app
from vm.errors import VmError
from vm.flows.server.settings import server_variables

pytestmark = pytest.mark.xdist_group("prefect")


def vm_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_a_run_needs_no_server_and_keeps_its_task_history(served):
    assert served.beside.returncode == 0, served.beside.stderr
    assert served.beside.stdout.startswith("150 runs read = 150 estimated + 0 refused + 0 quarantined")
    assert all(line.startswith(("Reading", "Estimating")) for line in served.beside.stderr.splitlines())
    (run,) = served.runs("beside at")
    assert run["state_type"] == "COMPLETED"
    assert {task["name"]: task["state_type"] for task in served.within(run, "task_runs")} == dict.fromkeys(
        [
            "Read new files",
            "Estimate new runs",
            "Publish the results of beside",
        ],
        "COMPLETED",
    )


def test_a_run_with_nothing_new_is_on_record_and_loads_no_learning_library(served):
    code = (
        "import atexit, sys, vm.cli; slow = set(sys.argv.pop().split());"
        "atexit.register(lambda: print(slow & set(sys.modules))); vm.cli.main()"
    )
    slow = "scipy sklearn xgboost matplotlib polars pandera"
    output, errors = served.command("run", served.beside.args[-1], slow, code=code).communicate()
    assert (output[:11], output[-6:], errors) == ("0 runs read", "set()\n", "")
    first, second = served.runs("beside at")
    assert second["state_type"] == "COMPLETED"
    for kind, label in (("task_runs", "name"), ("artifacts", "key")):
        labels = [sorted(found[label] for found in served.within(run, kind)) for run in (first, second)]
        assert labels[0] == labels[1] != []
    assert "0 runs read = 0 estimated + 0 refused + 0 quarantined" in served.log(second)
    assert served.events("beside").count("vm.stale-feed") == 2


def test_the_databases_of_another_prefect_are_left_alone(served):
    served.wait_for("UTC: Completed")
    theirs = {path.name: path.stat().st_size for path in (served.home / ".prefect").iterdir()}
    assert theirs == {"prefect.db": 0, "named.db": 0, "profiles.toml": ANY}
    assert (served.home / ".vm/prefect/prefect.db").stat().st_size


def test_a_run_finds_the_blocks_in_a_prefect_home_that_the_user_points_to(server, step, tmp_path):
    Secret(value="hunter2").save("found")
    LocalFileSystem(basepath=str(tmp_path)).save("found")
    process = server.command(
        *("run", step("pointed", '[secrets]\nFAB_PASSWORD = "found"'), "--as-of", "2025-01-06 00:00"),
        HOME=str(tmp_path),
        PREFECT_HOME=str(server.home / ".vm/prefect"),
        PREFECT_RESULTS_DEFAULT_STORAGE_BLOCK="local-file-system/found",
    )
    _, errors = process.communicate()
    assert process.returncode == 0, errors
    assert [run["state_type"] for run in server.runs("pointed as of")] == ["COMPLETED"]


@pytest.mark.parametrize("prefix", ["PREFECT_SERVER", "PREFECT_API"])
def test_a_database_that_the_environment_names_is_used(monkeypatch, tmp_path, prefix):
    url = f"sqlite+aiosqlite:///{tmp_path}/theirs.db"
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path), f"{prefix}_DATABASE_CONNECTION_URL": url})
    os.environ.update(server_variables("http://127.0.0.1:4200"))
    assert Settings().server.database.connection_url.get_secret_value() == url


def test_a_bad_config_does_not_stop_the_other_steps(server, step, command):
    mistyped, unfit, good = step("mistyped", "[nonsense]"), step("unfit"), step("good")
    unfit.write_text(unfit.read_text().replace('key = ["wafer"]', 'key = ["absent"]'))
    nowhere = step("nowhere", '[dask]\nscheduler = "nonsense://"')
    code, output = command("run", mistyped, nowhere, unfit, good, "--as-of", "2025-01-06 03:00")
    assert code == 1
    assert re.match(r"good\n[1-9]\d* runs read", output)
    for fault in (
        "3 of 4 steps failed",
        f"{mistyped}: nonsense",
        "unfit: .*absent",
        "nowhere: dask: no cluster",
    ):
        assert re.search(fault, output)


def test_the_demo_can_be_repeated(server, tmp_path, monkeypatch):
    monkeypatch.setattr(vm.demo, "write_demo", partial(vm.demo.write_demo, lots=10))
    (tmp_path / ".vm-demo").touch()
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "store").mkdir()
    (tmp_path / "store" / "manifest.json").write_text("left by an earlier demo")
    (tmp_path / "sensors").mkdir()
    (tmp_path / "sensors" / "old.parquet").write_text("left by an earlier demo")
    output = vm_command("demo", tmp_path)
    assert "Simulated" in output
    assert "250 runs read = 250 estimated" in output
    assert not (tmp_path / "sensors" / "old.parquet").exists()
    assert "stale-feed" not in {alert.kind for alert in vm.Step(tmp_path / "vm.toml").status().conditions}
    assert "against the baseline's" in output or "the same as the baseline's" in output
    assert (tmp_path / "report.html").stat().st_size
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_the_demo_leaves_a_strangers_folder_alone(tmp_path):
    (tmp_path / "vm.toml").write_text("mine")
    with pytest.raises(VmError, match="not the demo's"):
        vm_command("demo", tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("vm.toml", "mine")]


@pytest.mark.parametrize(
    ("command", "extra_config", "message"),
    [
        (["run"], "[nonsense]", "nonsense: unknown key"),
        (["run", "--as-of", "noon"], "", "'noon' is not a time"),
        (["backfill", "--to", "noon"], "", "'noon' is not a time"),
        (["backfill", "--from", "2025-02-01", "--to", "2025-01-01"], "", "lies after the end"),
        (["backfill", "--every", "often"], "", "--every: 'often' is not a duration"),
        (["serve"], '[schedule]\ncron = "hourly"', "schedule.cron"),
    ],
)
def test_a_mistake_is_reported_before_any_server_starts(step, monkeypatch, command, extra_config, message):
    monkeypatch.setattr("vm.flows.connection.connected", lambda **_: pytest.fail("asked for a server"))
    with pytest.raises(VmError, match=message):
        vm_command(*command, step("mistaken", extra_config))


def test_two_steps_with_one_name_are_not_served(step, tmp_path):
    config = step("twin")
    config.with_name("other.toml").write_text(config.read_text())
    with pytest.raises(VmError, match="2 configs are named 'twin'"):
        vm_command("serve", config, config.with_name("other.toml"))


def test_a_port_that_is_taken_is_named(server, monkeypatch):
    monkeypatch.delenv("PREFECT_API_URL")
    with pytest.raises(VmError, match=f"Cannot listen on port {server.port}"):
        vm_command("serve", server.config, "--port", server.port)


def test_a_server_that_is_down_is_named(server, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("PREFECT_API_URL", f"http://127.0.0.1:{closed.getsockname()[1]}/api")
        with pytest.raises(VmError, match="No Prefect server answers at"):
            vm_command("run", server.config)


def test_the_command_line_starts_without_prefect_and_the_flows_without_telemetry():
    check = "import os, sys, vm.cli, vm.flows; print('prefect' in sys.modules, os.environ['DO_NOT_TRACK'])"
    assert subprocess.check_output([sys.executable, "-c", check], env={}, text=True) == "False 1\n"
