"""One small simulated fab with awkward names, and one browser, for all of the report's tests."""

import shutil
from dataclasses import replace
from datetime import timedelta

import pandas as pd
import pytest

from vm.config import load_config
from vm.pipeline import jobs
from vm.report.contents import read_contents
from vm.simulate import simulate


@pytest.fixture(scope="session")
def fab_config(tmp_path_factory):
    """The path of a config whose history was replayed, and then loaded by `run`."""
    fab = simulate(wafers=260, share=0.3)
    names = {"CMP1": "<img src=x>", "CMP2": "</script>%{x}", "R1": "<b>온도</b>", "R2": "&amp;"}
    summary = fab.summary.replace(names).rename(columns={"platen_speed_rpm": "<i>P[mTorr]</i>"})
    summary.loc[250, "<i>P[mTorr]</i>"] *= 2
    fab = replace(fab, summary=summary, traces=summary, maintenance=fab.maintenance.replace(names))
    late = fab.metrology.assign(measured_at=fab.metrology["measured_at"] + timedelta(hours=12))
    path = replace(fab, metrology=late).write(tmp_path_factory.mktemp("fab"), layout="summary")
    jobs.backfill(load_config(path), every=timedelta(days=1))
    jobs.run(load_config(path))
    return path


@pytest.fixture(scope="session")
def contents(fab_config):
    return read_contents(load_config(fab_config), pd.Timestamp("2025-02-01", tz="UTC"))


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with playwright.sync_playwright() as driver:
        flags = ["--disable-gpu", "--disable-3d-apis", "--disable-quic", "--disable-background-networking"]
        yield driver.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture(scope="module")
def open_page(browser, tmp_path_factory):
    """Open a page and wait for its charts. Its `faults` are its console messages, errors and requests."""

    def open_page(html, **device):
        """`html` is a text, or the path of a file."""
        path = html
        if isinstance(html, str):
            path = tmp_path_factory.mktemp("page") / "report.html"
            path.write_text(html, encoding="utf-8")
        # A zone far from UTC shows any time that is read as local.
        page = browser.new_page(
            **{"viewport": {"width": 1280, "height": 900}} | device, timezone_id="Asia/Seoul"
        )
        page.set_default_timeout(120_000)  # for a busy machine
        page.faults = []
        page.on("console", lambda message: page.faults.append(message.text))
        page.on("pageerror", lambda error: page.faults.append(str(error)))
        page.on("request", lambda request: request.url == path.as_uri() or page.faults.append(request.url))
        page.goto(path.as_uri())
        page.wait_for_selector("body[aria-busy=false]")
        return page

    return open_page
