import os
import signal
from contextlib import suppress
from functools import partial

import httpx
import pandas as pd
import psutil
import pytest
from prefect import get_client
from prefect.client.schemas.objects import DeploymentSchedule
from prefect.client.schemas.schedules import CronSchedule
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from vm.config import load_config
from vm.flows import serving
from vm.flows.schedules import merged
from vm.pipeline.export import estimates
from vm.store import writing

pytestmark = pytest.mark.xdist_group("prefect")

YEARLY = "0 0 1 1 *"


def schedule_path(served):
    deployment = served.deployment("vm-run")
    return f"deployments/{deployment['id']}/schedules/{deployment['schedules'][0]['id']}"


def test_other_web_pages_cannot_call_the_server(served):
    url, body = f"{served.address}/api/flows/", b'{"name": "from-a-page"}'
    # With no content type, a browser sends this without asking first.
    assert httpx.post(url, content=body, headers={"origin": "http://127.0.0.1:1"}).status_code == 403
    assert httpx.post(url, content=body, headers={"origin": "null"}).status_code == 403
    assert httpx.post(url, content=body, headers={"host": "rebound.test"}).status_code == 403
    with pytest.raises(InvalidStatus, match="403"):
        connect(f"ws://127.0.0.1:{served.port}/api/events/in", origin="http://127.0.0.1:1", proxy=None)
    assert not served.post("flows/filter", flows={"name": {"any_": ["from-a-page"]}})
    assert httpx.post(url, content=body, headers={"origin": served.address}).status_code == 201


def test_a_schedule_fires(served):
    def fired():
        return [run for run in served.runs("served at") if run["auto_scheduled"] and run["end_time"]]

    run = served.until(fired, "the schedule")[0]
    assert run["state_type"] == "COMPLETED"
    served.wait_for(f"{run['name']}: Completed")

    # A run every minute would only slow the other tests down.
    served.config.write_text(served.config.read_text().replace("* * * * *", YEARLY))
    served.request("PATCH", schedule_path(served), schedule={"cron": YEARLY})


def start_and_stop(config):
    """Deploy a step as `vm serve` does, and return what it said."""
    said = []
    stop = partial(signal.raise_signal, signal.SIGTERM)
    steps = {config: load_config(config)}
    serving.serve(steps, limit=1, waits_for_server=False, on_ready=stop, say=said.append)
    return said


@pytest.mark.parametrize("switch", ["deployment", "schedule"])
def test_a_restart_leaves_a_paused_step_paused(server, step, switch):
    config = step(switch, f'[schedule]\ncron = "{YEARLY}"')
    said = start_and_stop(config)
    deployment = server.deployment("vm-run", switch)
    assert not said
    with get_client(sync_client=True) as client:
        if switch == "deployment":
            client.pause_deployment(deployment["id"])
        else:
            client.update_deployment_schedule(
                deployment["id"], deployment["schedules"][0]["id"], active=False
            )
    said = start_and_stop(config)
    deployment = server.deployment("vm-run", switch)
    assert (deployment["paused"], deployment["schedules"][0]["active"]) == (switch == "deployment",) * 2
    assert "is paused" in said[0]
    runs = server.post("flow_runs/filter", deployments={"id": {"any_": [deployment["id"]]}})
    assert sum(not run["auto_scheduled"] for run in runs) == 1  # that of the first start


def test_a_restart_keeps_the_schedules_added_in_the_ui_and_says_which_it_resets(server, step):
    config = step("timed", f'[schedule]\ncron = "{YEARLY}"')
    start_and_stop(config)
    added = {"schedule": {"cron": "0 0 2 2 *", "timezone": "UTC"}, "active": True}
    for flow in ("vm-run", "vm-backfill"):
        path = f"{server.address}/api/deployments/{server.deployment(flow, 'timed')['id']}/schedules"
        httpx.post(path, json=[added | {"parameters": {"config": flow}}]).raise_for_status()
    config.write_text(config.read_text().replace(YEARLY, "0 0 3 3 *"))
    said = "\n".join(start_and_stop(config))

    def deployed(flow):
        schedules = server.deployment(flow, "timed")["schedules"]
        return {found["schedule"]["cron"]: found["parameters"] for found in schedules}

    assert deployed("vm-run") == {"0 0 2 2 *": {"config": "vm-run"}, "0 0 3 3 *": {}}
    assert deployed("vm-backfill") == {"0 0 2 2 *": {"config": "vm-backfill"}}
    assert 'vm-run/timed also runs at "0 0 2 2 *"' in said
    assert f'vm-run/timed no longer runs at "{YEARLY}"' in said


def test_the_schedule_of_an_earlier_release_is_not_doubled():
    cron = CronSchedule(cron=YEARLY, timezone="UTC")
    (kept,) = merged(cron, [DeploymentSchedule(schedule=cron, active=False)]).kept
    assert (kept.schedule, kept.active) == (cron, False)


def running_backfill(served, every):
    """Start a backfill as the UI's form does, and return a function that reads its flow run."""
    path = f"deployments/{served.deployment('vm-backfill')['id']}/create_flow_run"
    served.post(path, name="mine", parameters={"end": "2025-01-11", "every": every})

    def run():
        return next(iter(served.runs(f"served from the start to 2025-01-11, every {every}")), {})

    served.until(lambda: run().get("state_type") == "RUNNING", "the backfill")
    return run


@pytest.fixture(scope="class")
def busy_backfill(served):
    """Yield once a backfill of 7,000 cut-offs is under way, and cancel it after the tests."""
    served.wait_for("UTC: Completed")
    run = running_backfill(served, "1min")
    served.until(lambda: len(served.within(run(), "task_runs")) > 3, "the first cut-offs")
    yield
    state_after_tests = run()["state_type"]
    served.post(f"flow_runs/{run()['id']}/set_state", state={"type": "CANCELLING"})
    served.wait_for("every 1min: Cancelled")
    served.until(lambda: run()["state_type"] == "CANCELLED", "the backfill to be cancelled")
    assert state_after_tests == "RUNNING"
    assert run()["name"] == "mine: served from the start to 2025-01-11, every 1min"


@pytest.mark.usefixtures("busy_backfill")
class TestDuringABackfill:
    def test_the_requests_of_the_ui_succeed_at_the_first_attempt(self, served):
        path = f"deployments/{served.deployment('vm-run')['id']}"
        later = {"type": "SCHEDULED", "state_details": {"scheduled_time": "2100-01-01T00:00:00Z"}}
        for attempt in range(25):
            run = served.post(f"{path}/create_flow_run", state=later)
            served.request("DELETE", f"flow_runs/{run['id']}")
            is_paused = attempt % 2 == 1
            served.request("PATCH", path, paused=is_paused)
            served.request("PATCH", schedule_path(served), active=not is_paused)
            deployment = served.deployment("vm-run")
            assert (deployment["paused"], deployment["schedules"][0]["active"]) == (is_paused, not is_paused)

    def test_a_run_of_the_same_step_gets_the_one_slot_and_estimates_a_new_wafer(self, served):
        sensors = served.config.parent / "sensors"
        newest = pd.read_parquet(min(sensors.iterdir())).tail(1)
        new = newest.assign(wafer="NEW", processed_at=pd.Timestamp("2025-01-06 20:30"))
        new.to_parquet(sensors / "new.parquet")
        run = served.post(f"deployments/{served.deployment('vm-run')['id']}/create_flow_run")

        def ending():
            found = served.request("GET", f"flow_runs/{run['id']}").json()
            return found["end_time"] and found["state_type"]

        assert served.until(ending, "the run") == "COMPLETED"
        assert estimates(load_config(served.config)).set_index("wafer").loc["NEW", "estimate"] > 0


def test_a_run_whose_process_is_killed_is_marked_as_crashed(served):
    with writing(load_config(served.config).store):  # so that the backfill cannot end
        run = running_backfill(served, "2h")
        for child in psutil.Process(served.process.pid).children():
            if "--multiprocessing-fork" in child.cmdline():
                child.kill()
        served.wait_for("every 2h: Crashed")
        assert run()["state_type"] == "CRASHED"


@pytest.mark.parametrize(
    ("every", "stop", "send", "ending"),
    [("3h", signal.SIGKILL, os.kill, "CRASHED"), ("4h", signal.SIGINT, os.killpg, "CANCELLED")],
)
def test_after_a_kill_or_ctrl_c_the_schedule_resumes(served, every, stop, send, ending):
    served.wait_for("UTC: Completed")
    config = load_config(served.config)
    before = estimates(config)
    with writing(config.store):
        run = running_backfill(served, every)
        family = psutil.Process(served.process.pid).children(recursive=True)
        served.signal(stop, send=send)
        served.until(lambda: not any(map(is_alive, family)), "the server and the runs to follow")
        assert "Traceback" not in served.output

    served.start()
    served.wait_for("UTC: Completed")
    assert run()["state_type"] == ending
    assert [schedule["active"] for schedule in served.deployment("vm-run")["schedules"]] == [True]
    assert estimates(config).equals(before)


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
