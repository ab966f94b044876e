import os
import signal
from contextlib import suppress
from functools import partial

import httpx
import psutil
import pytest
from prefect import get_client
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from vm.config import load_config
from vm.flows import serving
from vm.pipeline.export import estimates
from vm.store import writing

pytestmark = pytest.mark.xdist_group("prefect")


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


@pytest.mark.parametrize("switch", ["deployment", "schedule"])
def test_a_restart_leaves_a_paused_step_paused(server, step, switch):
    def start_and_stop():
        said = []
        steps, stop = {config: load_config(config)}, partial(signal.raise_signal, signal.SIGTERM)
        serving.serve(steps, limit=1, on_ready=stop, say=said.append)
        return server.deployment("vm-run", switch), said

    config = step(switch, '[schedule]\ncron = "0 0 1 1 *"')
    deployment, said = start_and_stop()
    assert not said
    with get_client(sync_client=True) as client:
        if switch == "deployment":
            client.pause_deployment(deployment["id"])
        else:
            client.update_deployment_schedule(
                deployment["id"], deployment["schedules"][0]["id"], active=False
            )
    deployment, said = start_and_stop()
    assert (deployment["paused"], deployment["schedules"][0]["active"]) == (switch == "deployment",) * 2
    assert "is paused" in said[0]
    runs = server.post("flow_runs/filter", deployments={"id": {"any_": [deployment["id"]]}})
    assert sum(not run["auto_scheduled"] for run in runs) == 1  # that of the first start


def caught_backfill(served, every):
    """Start one as the UI's form does. While the test holds the store, it cannot end."""
    path = f"deployments/{served.deployment('vm-backfill')['id']}/create_flow_run"
    served.post(path, parameters={"end": "2025-01-07", "every": every})

    def run():
        return next(iter(served.runs(f"served from the start to 2025-01-07, every {every}")), {})

    served.until(lambda: run().get("state_type") == "RUNNING", "the backfill")
    return run


def test_a_run_can_be_cancelled_and_a_killed_worker_is_replaced(served):
    with writing(load_config(served.config).store):
        run = caught_backfill(served, "1h")
        served.post(f"flow_runs/{run()['id']}/set_state", state={"type": "CANCELLING"})
        served.wait_for("every 1h: Cancelled")
        assert run()["state_type"] == "CANCELLED"

        run = caught_backfill(served, "2h")
        for fork_server in psutil.Process(served.process.pid).children():
            for worker in fork_server.children():
                worker.kill()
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
        run = caught_backfill(served, every)
        family = psutil.Process(served.process.pid).children(recursive=True)
        served.signal(stop, send=send)
        served.until(lambda: not any(map(is_alive, family)), "the server and the workers to follow")
        assert "Traceback" not in served.output

    served.start()
    served.wait_for("UTC: Completed")
    assert run()["state_type"] == ending
    assert [schedule["active"] for schedule in served.deployment("vm-run")["schedules"]] == [True]
    assert estimates(config).equals(before)


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
