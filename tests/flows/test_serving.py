import os
import shutil
import signal

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from vm.config import load_config
from vm.pipeline.export import estimates
from vm.store import writing

pytestmark = pytest.mark.xdist_group("prefect")

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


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


@pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium on PATH")
def test_a_schedule_fires_and_the_browser_shows_the_run(served, tmp_path):
    def fired():
        return [run for run in served.runs("served at") if run["auto_scheduled"] and run["end_time"]]

    run = served.until(fired, "the schedule")[0]
    assert run["state_type"] == "COMPLETED"
    served.wait_for(f"{run['name']}: Completed")
    artifacts = {own["key"]: own["id"] for own in served.within(run, "artifacts")}
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        page, requested = browser.new_page(viewport={"width": 1280, "height": 900}), []
        page.on("request", lambda request: requested.append(request.url))

        page.goto(f"{served.address}/v2/runs/flow-run/{run['id']}?tab=Artifacts")
        for text in (run["name"], "served-counts", "served-estimate-against-baseline", "served-chart"):
            expect(page.get_by_text(text).first).to_be_visible()
        page.screenshot(path=tmp_path / "run.png")

        page.goto(f"{served.address}/v2/artifacts/artifact/{artifacts['served-chart']}")
        expect(page.get_by_alt_text("Estimates and measurements")).to_have_js_property("naturalWidth", 810)
        page.screenshot(path=tmp_path / "chart.png")

        page.goto(f"{served.address}/v2/artifacts/artifact/{artifacts['served-quarantine']}")
        expect(page.get_by_role("cell", name="<img src=x> **b** | [c](d)", exact=True)).to_be_visible()
        assert not page.locator("img[src=x]").count()
        page.screenshot(path=tmp_path / "quarantine.png")
    assert all(url.startswith((served.address, "data:", "blob:")) for url in requested)


def test_after_server_and_runner_are_killed_the_schedule_resumes(served):
    def deployment(flow):
        return served.post("deployments/filter", flows={"name": {"any_": [flow]}})[0]

    def backfill_states():
        return [run["state_type"] for run in served.runs("served from the start to 2025-01-07, every 3h")]

    served.wait_for("Completed")
    config = load_config(served.config)
    before = estimates(config)
    with writing(config.store):  # so that the backfill is sure to be caught half-way
        parameters = {"end": "2025-01-07", "every": "3h"}  # as the UI's form sends them
        served.post(f"deployments/{deployment('vm-backfill')['id']}/create_flow_run", parameters=parameters)
        served.until(lambda: backfill_states() == ["RUNNING"], "the backfill")
        served.signal(signal.SIGKILL, send=os.killpg)  # the runner and its runs
        served.until(lambda: not served.is_listening(), "the server to follow its parent")

    served.start()
    served.wait_for("UTC: Completed")
    assert backfill_states() == ["CRASHED"]
    assert [schedule["active"] for schedule in deployment("vm-run")["schedules"]] == [True]
    assert estimates(config).equals(before)
