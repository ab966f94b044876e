import errno
import os
import runpy
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from prefect.blocks.system import Secret

import vm.estimate.target
from vm.errors import ConfigError, OutageError, VmError
from vm.flows import NO_TELEMETRY, jobs
from vm.flows.names import slug
from vm.flows.progress import watched_by
from vm.store import Store

pytestmark = pytest.mark.xdist_group("prefect")

EXAMPLES = Path(__file__).parents[2] / "flows"


@pytest.fixture
def failing_commit(monkeypatch):
    """Return a function that makes the store's next commits raise errors, and lists the attempts."""
    monkeypatch.setattr("vm.flows.failures.RETRY_DELAYS_S", [0, 0, 0])
    attempts = []
    commit = Store.commit

    def fail_with(*errors):
        def flaky(store):
            attempts.append(store)
            if len(attempts) <= len(errors):
                raise errors[len(attempts) - 1]
            commit(store)

        monkeypatch.setattr(Store, "commit", flaky)
        return attempts

    return fail_with


def test_a_transient_error_is_retried_from_the_last_commit(server, step, failing_commit):
    attempts = failing_commit(OSError(errno.ESTALE, "Stale file handle"), OutageError("No answer"))
    outcome = jobs.run(str(step("flaky")), as_of="2025-01-06 01:00")
    assert len(attempts) == 3
    assert (outcome.intake.files_read, len(outcome.intake.changed_runs)) == (2, 150)


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), VmError("Bad data")])
def test_a_lasting_error_is_not_retried(server, step, failing_commit, error):
    attempts = failing_commit(error)
    state = jobs.run(str(step("lasting")), as_of="2025-01-06 01:00", return_state=True)
    assert (len(attempts), state.is_failed(), state.message) == (1, True, str(error))


def test_a_failed_run_says_why_in_one_line(server, step):
    config = step("broken", "[one]\n[two]")
    with pytest.raises(ConfigError):
        jobs.run(str(config))
    (message,) = [run["state"]["message"] for run in server.runs(str(config))]
    assert message.startswith(f"{config}: one: unknown key")
    assert "two: unknown key" in message
    assert "\n" not in message


def test_a_typo_in_the_config_logs_one_error_for_its_task_and_one_for_the_run(server, step):
    config = step("typo")
    config.write_text(config.read_text().replace('key = ["wafer"]', 'key = ["http://a.test/wafer"]'))
    with pytest.raises(ConfigError):
        jobs.run(str(config))
    (run,) = server.runs("typo at")
    _, *errors = "\n".join(server.log(run)).splitlines()
    assert len(errors) == 2
    assert all("a.test/wafer" in error and "http://" not in error for error in errors)  # the UI would link it


def test_a_mistake_in_the_code_keeps_its_traceback(server, step, failing_commit):
    failing_commit(ZeroDivisionError())
    jobs.run(str(step("buggy")), as_of="2025-01-06 01:00", return_state=True)
    assert "Traceback" in "".join(server.log(*server.runs("buggy as of")))


def test_the_tasks_show_which_cutoff_and_target_failed(server, step, monkeypatch):
    def with_second_target(fab):
        return replace(fab, metrology=fab.metrology.assign(dishing_nm=1.0))

    def failing(task, state, **options):
        if (task.target, task.cutoff.hour) == ("dishing_nm", 2):
            raise VmError("Bad data")
        return estimate_target(task, state, **options)

    config = step("parted", "", with_second_target)
    estimate_target = vm.estimate.target.estimate_target
    config.write_text(config.read_text().replace('["thickness_nm"]', '["thickness_nm", "dishing_nm"]'))
    monkeypatch.setattr(vm.estimate.target, "estimate_target", failing)
    jobs.backfill(str(config), None, "2025-01-06 03:00", "1h", return_state=True)
    (run,) = server.runs("parted from the start")

    def ended():
        tasks = [(task["name"], task["state_type"]) for task in server.within(run, "task_runs")]
        return sum(state in ("COMPLETED", "FAILED") for _, state in tasks) == 7 and sorted(tasks)

    assert server.until(ended, "its tasks") == [
        ("Cut-off 1 of 3: 2025-01-06 01:00 UTC", "COMPLETED"),
        ("Cut-off 2 of 3: 2025-01-06 02:00 UTC", "FAILED"),
        ("Estimate dishing_nm", "COMPLETED"),
        ("Estimate dishing_nm", "FAILED"),
        *[("Estimate thickness_nm", "COMPLETED")] * 2,
        ("Read new files", "COMPLETED"),
    ]


def test_a_repeated_backfill_says_why_it_did_nothing(server, step, command):
    arguments = "backfill", step("again"), "--to", "2025-01-06 02:00", "--every", "1h"
    note = "already held all 2 of these cut-offs"
    assert [note in command(*arguments)[1] for _ in range(2)] == [False, True]
    run = server.runs("again from the start")[1]
    pages = {artifact["key"]: artifact["data"] for artifact in server.within(run, "artifacts")}
    assert note in pages["again-backfill-counts"]
    assert note in "".join(server.log(run))


def test_a_name_given_in_python_is_kept(server, step):
    jobs.run.with_options(flow_run_name="night shift")(str(step("named")), as_of="2025-01-06 00:10 UTC")
    assert server.runs("night shift: named as of 2025-01-06 00:10 UTC")


def test_a_drift_and_worse_or_unapproved_settings_become_events(server, tmp_path):
    random = np.random.default_rng(0)
    runs = pd.DataFrame(random.normal(size=(450, 3)), columns=["power", "flow", "heat"])
    runs = runs.assign(wafer=runs.index, tool=np.tile(list("ABC"), 150))
    runs["time"] = pd.date_range("2025-03-01", periods=450, freq="20min")
    runs["power"] += (runs["tool"] == "B") * np.maximum(runs.index - 250, 0) / 40
    runs["depth"] = (100 + 5 * runs["power"] + runs["flow"] + random.normal(size=450))[::5]
    runs.to_parquet(tmp_path / "runs.parquet")
    settings = 'name = "eventful"\n[metrology]\ntargets = ["depth"]\n[sensors]\npath = "runs.parquet"\n'
    settings += 'layout = "summary"\nkey = ["wafer"]\ntime = "time"\ntool = "tool"\n'

    def message(event):
        wanted = {"resource": {"id": ["vm.step.eventful"]}, "event": {"name": [event]}}
        return "".join(
            found["payload"]["message"] for found in server.post("events/filter", filter=wanted)["events"]
        )

    for edit, event, words in [
        ("", "vm.drift", "depth on B has drifted"),
        ('ignore = ["power"]\n', "vm.worse-settings", "sensors.ignore"),
        ("[model]\napproval = true\ncoverage = 0.8", "vm.unapproved-settings", "model.coverage"),
    ]:
        assert not message(event)
        settings += edit
        (tmp_path / "vm.toml").write_text(settings)
        jobs.run(str(tmp_path / "vm.toml"))
        assert words in server.until(partial(message, event), event)


def test_secrets_are_in_the_environment_only_while_their_step_runs(server, step, monkeypatch):
    Secret(value="hunter2").save("fab-password")
    monkeypatch.setenv("FAB_USER", "before")
    config = step("guarded", '[secrets]\nFAB_PASSWORD = "fab-password"\nFAB_USER = "fab-password"')
    seen = set()
    with watched_by(lambda *_: seen.add((os.getenv("FAB_PASSWORD"), os.getenv("FAB_USER")))):
        jobs.run(str(config), as_of="2025-01-06 01:00")
    assert seen == {("hunter2", "hunter2")}
    assert (os.getenv("FAB_PASSWORD"), os.getenv("FAB_USER")) == (None, "before")

    text = config.read_text()
    for block, message in (("absent", "no Secret block named absent"), ("Hunter2!", "write VARIABLE =")):
        config.write_text(text.replace("fab-password", block))
        with pytest.raises(ConfigError, match=f"secrets.FAB_PASSWORD: .*{message}") as refusal:
            jobs.run(str(config))
        assert "Hunter2" not in str(refusal.value)


def test_the_example_flow_lists_wafers_at_risk(server, step, tmp_path):
    hold_wafers = runpy.run_path(str(EXAMPLES / "hold_wafers.py"))["hold_wafers"]
    count = hold_wafers(str(step("held")), tmp_path / "holds.csv", risk=0.05)
    holds = pd.read_csv(tmp_path / "holds.csv")
    assert 0 < count == len(holds) < 150
    assert (holds["out_of_spec"] >= 0.05).all()


def test_the_work_pool_file_names_the_flows_and_turns_telemetry_off():
    from prefect.flows import load_flow_from_entrypoint

    deployments = yaml.safe_load((EXAMPLES / "prefect.yaml").read_text())["deployments"]
    assert [load_flow_from_entrypoint(entry["entrypoint"]) for entry in deployments] == [
        jobs.run,
        jobs.backfill,
    ]
    assert all(entry["work_pool"]["job_variables"]["env"] == NO_TELEMETRY for entry in deployments)


def test_names_that_prefect_would_refuse_stay_distinct():
    slugs = [slug(name) for name in ("cmp-1", "CMP 1", "cmp/1", "연마", "식각")]
    assert slugs[0] == "cmp-1"
    assert len(set(slugs)) == 5
    assert all(name.replace("-", "").isalnum() and name.isascii() and name.islower() for name in slugs)
