"""The overview of several steps, in the terminal and in Chromium."""

import json

import pandas as pd
import pytest

from vm import processes
from vm.config import load_config
from vm.errors import VmError
from vm.pipeline import jobs
from vm.report.site import write_overview
from vm.simulate import simulate


@pytest.fixture(scope="module")
def paths(fab_config, tmp_path_factory):
    """A fresh step without a model, a stale one, one that never ran, and a config with a typo."""
    folder, fab = tmp_path_factory.mktemp("steps"), simulate(wafers=30, share=0.1)
    times = fab.summary["processed_at"]
    times.update(times + (pd.Timestamp.now("UTC").floor("s") - pd.Timedelta("3h") - times.max()))
    fab.summary["processed_at"] = times
    fresh = fab.write(folder / "fresh", name="../<img src=x>", layout="summary")
    jobs.run(load_config(fresh))
    (folder / "typo.toml").write_text("nmae = 1")
    return [
        fresh,
        fab_config,
        fab.write(folder / "idle", name="idle", layout="summary"),
        folder / "typo.toml",
    ]


def test_status_lists_broken_steps_first_and_does_not_fail(paths, command):
    code, printed = command("status", *paths)
    assert code == 0
    assert printed.index("idle") < printed.index("polish") < printed.index("<img")
    assert "Start with `vm run`" in printed
    found = json.loads(command("status", *paths, "--json")[1])
    assert [[alert["kind"] for alert in step["alerts"]][:1] for step in found[1:]] == [
        ["stale-feed"],
        ["broken"],
        ["broken"],
    ]


def test_the_overview_sorts_and_leads_to_any_wafer_in_two_clicks(paths, command, open_page, tmp_path):
    assert command("report", *paths, "--out", tmp_path / "all #1.html")[0] == 0
    assert {path.name for path in (tmp_path / "all #1-steps").iterdir()} == {
        "plotly.min.js",
        "polish.html",
        "img-src-x.html",
    }
    page = open_page(tmp_path / "all #1.html")

    def steps():
        return page.locator("td:first-child").all_inner_texts()

    assert steps() == [str(paths[3]), "idle", "polish", "../<img src=x>"]
    for expected in (["polish", "../<img src=x>"], ["../<img src=x>", "polish"]):
        page.get_by_role("button", name="Newest run").click()
        assert steps()[:2] == expected

    page.fill("#find", "w100")
    page.locator("#found a").click()
    page.wait_for_selector("body[aria-busy=false]")
    assert (page.inner_text("#found summary b"), page.locator("#found dl").is_visible()) == ("W100", True)
    assert page.locator("[data-chart=trend] .point").count()
    page.get_by_role("link", name="All steps").click()
    page.wait_for_selector(".overview")
    assert [fault for fault in page.faults if not fault.startswith(tmp_path.as_uri())] == []


def test_several_processes_give_what_one_does(paths, command, tmp_path, monkeypatch):
    def results(name):
        rows = write_overview(paths, tmp_path / f"{name}.html")
        pages = sorted(page.name for page in (tmp_path / f"{name}-steps").iterdir())
        return (
            [(row.step, row.at_risk, row.error) for row in rows],
            pages,
            command("status", *paths, "--json"),
        )

    alone = results("alone")
    monkeypatch.setattr(processes, "FEWEST_ITEMS", 1)
    monkeypatch.setattr(processes, "cores", lambda: 2)
    monkeypatch.setattr("vm.report.overview.read_status", None)  # so that only another process can do it
    assert results("spread") == alone


def test_the_overview_is_not_written_into_any_steps_store(paths):
    with pytest.raises(VmError, match="Choose another place"):
        write_overview(paths, paths[1].parent / "store" / "all.html")
