"""A small fab with awkward names, a step with wafers in every state, and one browser."""

import os
import shutil
from dataclasses import replace
from datetime import timedelta

import numpy as np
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


TROUBLED = """
name = "etch"
[sensors]
path = "fdc/*.csv"
layout = "summary"
key = ["lot", "slot"]
time = "time"
lot = "lot"
context = ["recipe"]
[metrology]
path = "lab/*.csv"
targets = ["depth", "width"]
site = ["x", "y"]
screen_sites = false
spread = ["depth", "width"]
range = ["depth"]
time = "time"
limits = { depth = { lower = 0 } }
[specs.depth]
lower = 90
upper = 110
site_lower = 85
site_upper = 115
[specs.width]
upper = 60
by = [{ recipe = "misspelt", upper = 70 }]
"""


@pytest.fixture(scope="session")
def troubled(tmp_path_factory):
    """Return the config's path of a step with five targets and four lots, of which K110 has every trouble.

    Slot 3 is measured out of spec, 5 has a site outside, 7 a gross result, and 9 an impossible one. The
    sensors put 12 outside, and 25 has no readable time. K109 lost its sensor file, and left 60 results.
    """
    folder = tmp_path_factory.mktemp("troubled")
    random = np.random.default_rng(0)
    runs = pd.MultiIndex.from_product([["K110", "K111", "K11", "K112"], range(1, 26)], names=["lot", "slot"])
    runs = runs.to_frame(index=False).assign(recipe="oxide", power=random.normal(0, 1, 100).clip(-2, 2))
    runs["time"] = pd.date_range("2025-03-03", periods=100, freq="10min")
    runs.loc[[2, 11, 30, 60, 80], "power"] = [4.6, 4.5, 4, -3, 3]
    results = runs[runs.index % 2 == 0].assign(time=lambda rows: rows["time"] + pd.Timedelta("1h"))
    lost = pd.DataFrame({"lot": "K109", "slot": range(1, 31), "power": 0, "time": results["time"].max()})
    sites = pd.DataFrame({"x": [0, 100, 0, -100, 0], "y": [0, 0, 100, 0, -100]})
    results = pd.concat([results, lost]).merge(sites, how="cross")
    results["depth"] = 100 + 2.4 * results["power"] + random.normal(0, 0.5, len(results))
    results["width"] = 50 + results["power"] + random.normal(0, 0.5, len(results))
    results.loc[10:14, "depth"] = [100, 116, 100, 92, 92]
    results.loc[15:19, "depth"] += 900
    results.loc[20:24, "depth"] = -5
    runs["time"] = runs["time"].astype("str").mask(runs.index == 24, "soon")
    for name, rows in (("fdc", runs), ("lab", results.drop(columns=["power", "recipe"]))):
        (folder / name).mkdir()
        rows.to_csv(folder / name / "all.csv", index=False, float_format="%.2f")
    (folder / "fdc/K109.csv").write_bytes(b"\x00\x01 no table")
    for path in folder.glob("*/*.csv"):
        os.utime(path, (0, 0))  # or it may still be being copied
    (folder / "vm.toml").write_text(TROUBLED)
    jobs.run(load_config(folder / "vm.toml"))
    return folder / "vm.toml"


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
