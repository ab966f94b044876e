import errno
import runpy
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pandas as pd
import pytest
import yaml

from vm.errors import ConfigError, VmError
from vm.flows import NO_TELEMETRY, jobs
from vm.flows.names import slug
from vm.flows.progress import watched_by
from vm.store import Store

pytestmark = pytest.mark.xdist_group("prefect")

EXAMPLES = Path(__file__).parents[2] / "flows"


@pytest.fixture
def failing_commit(monkeypatch):
    """Makes the store's next commits raise the given errors, and counts the attempts."""
    monkeypatch.setattr(jobs._update_store, "retry_delay_seconds", 0)
    attempts, commit = [], Store.commit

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
    attempts = failing_commit(OSError(errno.ESTALE, "Stale file handle"))
    outcome = jobs.run(str(step("flaky")), as_of="2025-01-06 01:00")
    assert len(attempts) == 2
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


def test_a_backfill_shows_its_progress_with_a_fixed_number_of_tasks(server, step):
    seen = []
    with watched_by(lambda *report: seen.append(report)):
        outcome = jobs.backfill(str(step("replayed")), end="2025-01-06 12:00", every="2h")
    assert seen[-1] == ("Replaying cut-offs", outcome.cutoffs, outcome.cutoffs)
    (run,) = server.runs("replayed from the start to 2025-01-06 12:00, every 2h")
    artifacts = server.within(run, "artifacts")
    assert [own["data"] for own in artifacts if own["type"] == "progress"] == [100]
    assert "replayed-backfill-chart" in {own["key"] for own in artifacts}
    tasks = server.until(lambda: len(found := server.within(run, "task_runs")) >= 4 and found, "its tasks")
    assert len(tasks) == 4 < outcome.cutoffs


def test_a_step_that_fails_does_not_stop_the_others(server, step):
    bad, good = step("bad"), step("good")
    bad.write_text(bad.read_text().replace('key = ["wafer"]', 'key = ["absent"]'))
    with pytest.raises(VmError, match=r"1 of 2 steps failed\nbad: .*absent"):
        jobs.run_many([str(bad), str(good)], as_of="2025-01-06 03:00")
    assert Store(good.with_name("store")).state


def test_events_reach_a_webhook_through_the_example_automation(server, step):
    from prefect.blocks.notifications import CustomWebhookNotificationBlock

    bodies = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["content-length"])).decode())
            self.send_response(204)
            self.end_headers()

    def with_maintenance(fab):
        done_at = fab.summary["processed_at"].iloc[100]
        return replace(fab, maintenance=pd.DataFrame({"tool": fab.summary["tool"][:1], "done_at": done_at}))

    log = '[maintenance]\npath = "maintenance.csv"\ntime = "done_at"\ntool = "tool"'
    config = step("alarming", log, with_maintenance)
    pd.DataFrame({"unrelated": [1]}).to_parquet(config.parent / "sensors" / "other.parquet")
    with HTTPServer(("127.0.0.1", 0), Hook) as hook:
        threading.Thread(target=hook.serve_forever, daemon=True).start()
        block = CustomWebhookNotificationBlock(
            name="hook",
            url=f"http://127.0.0.1:{hook.server_port}",
            json_data={"text": "{{subject}} {{body}}"},
        )
        automation = yaml.safe_load((EXAMPLES / "automation.yaml").read_text())
        automation["trigger"]["match"]["prefect.resource.id"] = "vm.step.alarming"
        automation["actions"][0]["block_document_id"] = str(block.save("hook"))
        server.post("automations/", **automation)
        jobs.run(str(config))
        server.until(lambda: len(bodies) == 2, "two notifications")
        hook.shutdown()
    assert "alarming: vm.quarantine-jump New entries" in min(bodies)
    assert "alarming: vm.stale-feed The newest run ended" in max(bodies)

    def raised():
        found = server.post("events/filter", filter={"resource": {"id": ["vm.step.alarming"]}})["events"]
        return [event["event"] for event in found]

    assert server.until(lambda: raised().count("vm.maintenance"), "the maintenance event") == 1


def test_the_example_flow_lists_wafers_at_risk(server, step, tmp_path):
    hold_wafers = runpy.run_path(str(EXAMPLES / "hold_wafers.py"))["hold_wafers"]
    count = hold_wafers(str(step("held")), tmp_path / "holds.csv", risk=0.05)
    holds = pd.read_csv(tmp_path / "holds.csv")
    assert 0 < count == len(holds) < 150
    assert (holds["out_of_spec"] >= 0.05).all()


def test_the_work_pool_file_names_the_flows_and_turns_telemetry_off():
    from prefect.flows import load_flow_from_entrypoint

    deployments = yaml.safe_load((EXAMPLES / "prefect.yaml").read_text())["deployments"]
    assert [load_flow_from_entrypoint(own["entrypoint"]) for own in deployments] == [jobs.run, jobs.backfill]
    assert all(own["work_pool"]["job_variables"]["env"] == NO_TELEMETRY for own in deployments)


def test_names_that_prefect_would_refuse_stay_distinct():
    slugs = [slug(name) for name in ("cmp-1", "CMP 1", "cmp/1", "연마", "식각")]
    assert slugs[0] == "cmp-1"
    assert len(set(slugs)) == 5
    assert all(own.replace("-", "").isalnum() and own.isascii() and own.islower() for own in slugs)
