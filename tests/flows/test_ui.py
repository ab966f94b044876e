"""The Prefect UI in Chromium. Each test leaves its screenshots in its temporary folder."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from threading import Event

import pytest
from playwright.sync_api import expect, sync_playwright

from vm.flows import jobs
from vm.flows.progress import watched_by

pytestmark = [
    pytest.mark.xdist_group("prefect"),
    pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium on PATH"),
]

FLAGS = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"),
    *("--disable-gpu", "--disable-3d-apis"),
]


@pytest.fixture(scope="module")
def page(served):
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        page = browser.new_page(base_url=served.address, viewport={"width": 1280, "height": 900})
        requested = []
        page.on("request", lambda request: requested.append(request.url))
        yield page
    assert all(url.startswith((served.address, "data:", "blob:")) for url in requested)


def test_the_artifacts_show_and_users_text_stays_text(served, page, tmp_path):
    def first_run():
        return [run for run in served.runs("served at") if run["state_type"] == "COMPLETED"]

    run = served.until(first_run, "a run")[0]
    artifacts = {artifact["key"]: artifact["id"] for artifact in served.within(run, "artifacts")}

    def check(name, *locators):
        page.goto(f"/v2/artifacts/artifact/{artifacts[f'served-{name}']}")
        for locator in locators:
            expect(locator.first).to_be_visible()
        assert not page.locator("img[src=x], a[href*='.test']").count()
        page.screenshot(path=tmp_path / f"{name}.png")

    page.goto(f"/v2/runs/flow-run/{run['id']}?tab=Artifacts")
    for text in (run["name"], "served-counts", "served-wafers-at-risk", "served-chart"):
        expect(page.get_by_text(text).first).to_be_visible()
    check("chart", chart := page.get_by_alt_text("Estimates and measurements"))
    expect(chart).to_have_js_property("naturalWidth", 810)
    check("counts", page.locator("strong", has_text="Quarantined: 1 file, 2 measurements"))
    assert not page.locator("strong", has_text="0 quarantined").count()
    cells = "<img src=x> **b** | [c](d)", "http://a.test/b c@d.test", "sensors/www.e.test.parquet"
    check("quarantine", *(page.get_by_role("cell", name=text, exact=True) for text in cells))
    check("wafers-at-risk", page.get_by_text("of the 150 wafers of the last seven days"))


def test_the_backfill_form_has_its_boxes_keeps_the_runs_name_and_names_swapped_dates(served, page, tmp_path):
    page.goto(f"/v2/deployments/deployment/{served.deployment('vm-backfill')['id']}/run")
    page.get_by_role("textbox", name="start").fill("2025-01-08 06:00 UTC")
    page.get_by_role("textbox", name="end").fill("2025-01-06")
    page.get_by_role("textbox", name="Run name").fill("pad study")
    page.screenshot(path=tmp_path / "form.png")
    with page.expect_response("**/create_flow_run") as answer:
        page.get_by_role("button", name="Submit").click()
    assert answer.value.ok
    served.wait_for("Failed: The start, 2025-01-08 06:00 UTC, lies after the end, 2025-01-06. Swap them.")
    (run,) = served.runs("pad study: served from 2025-01-08")
    assert "Traceback" not in "".join(served.log(run))


def test_an_open_page_follows_a_backfill(server, step, page, monkeypatch, tmp_path):
    monkeypatch.setattr("vm.flows.progress.SHOW_EVERY_S", 0)
    gates = {2: Event(), 4: Event()}  # the backfill stops before it shows these

    def replay():
        with watched_by(lambda stage, done, _: "cut-offs" in stage and done in gates and gates[done].wait()):
            jobs.backfill(str(step("followed")), end="2025-01-06 04:00", every="1h")

    with ThreadPoolExecutor() as pool:
        backfill = pool.submit(copy_context().run, replay)
        try:
            (run,) = server.until(lambda: server.runs("followed from"), "the backfill")
            page.goto(f"/v2/runs/flow-run/{run['id']}")
            for done, gate in gates.items():
                text = f"Replaying cut-offs: {done - 1} of 4"
                expect(page.get_by_text(f"[{text}").first).to_be_visible()
                expect(page.get_by_role("tabpanel").get_by_text(text)).to_be_visible()  # the log
                page.screenshot(path=tmp_path / f"progress-{done}.png")
                gate.set()
        finally:
            for gate in gates.values():
                gate.set()
        backfill.result()
    assert server.runs("followed from")[0]["name"].startswith("followed")
