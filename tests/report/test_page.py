"""The page in Chromium, without WebGL."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from vm.cli import app
from vm.config import load_config
from vm.errors import VmError
from vm.pipeline import jobs
from vm.pipeline.export import estimates
from vm.report.page import render, write_report
from vm.report.reasons import meaning_of
from vm.simulate import simulate

TOOLS = {"<img src=x>", "</script>%{x}"}


def drawn(chart, name, field="y"):
    script = "(chart, [name, field]) => chart.data.filter(t => t.name === name).flatMap(t => t[field])"
    return chart.evaluate(script, [name, field])


def hover_over(page, mark):
    mark.scroll_into_view_if_needed()
    box = mark.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    return mark.locator("xpath=ancestor::div[@data-chart]").locator(".hovertext").text_content()


@pytest.fixture(scope="module")
def page(fab_config, open_page):
    assert CliRunner().invoke(app, ["report", str(fab_config)]).exit_code == 0
    return open_page(fab_config.with_name("report.html").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def latest(fab_config):
    return estimates(load_config(fab_config))


@pytest.fixture(scope="module")
def live(fab_config):
    """First estimates whose result, by the metrology file, came after they were made."""
    results = pd.read_parquet(fab_config.parent / "metrology" / "thickness.parquet")
    rows = estimates(load_config(fab_config), first=True).merge(results[["wafer", "measured_at"]])
    return rows[rows["measured_at"] > rows["known_at"]].dropna(subset=["estimate", "measured"])


def test_every_chart_is_drawn_offline_and_without_errors(page):
    charts = page.locator(".chart").all()
    assert [chart.get_attribute("data-chart") for chart in charts] == [
        *("trend", "trend", "pairs", "periods", "biases")
    ]
    assert all(chart.locator(".point").count() for chart in charts)
    assert page.locator("a:not([href^='#'])[href], canvas, [data-title*=loud]").count() == 0
    assert "default-src 'none'" in page.locator("meta[http-equiv]").get_attribute("content")
    assert page.faults == []


def test_the_verdict_gives_the_replayed_errors(page, live):
    errors = [np.sqrt(np.mean((live[name] - live["measured"]) ** 2)) for name in ("estimate", "baseline")]
    shown = page.locator(".verdict .bar b").all_inner_texts()[:2]
    assert [float(text) for text in shown] == pytest.approx(errors, abs=0.006)
    assert f"replayed from history, {len(live)} wafers" in page.inner_text(".evidence")


def test_the_counts_and_wafers_at_risk_are_those_of_the_export(page, latest, contents):
    spec, is_measured = contents.config.specs["thickness_nm"], latest["measured"].notna()
    is_outside = ~latest["measured"].between(spec.lower, spec.upper)
    risks = latest[np.where(is_measured, is_outside, latest["out_of_spec"] >= 0.25)]
    tiles = page.locator(".tile b").all_inner_texts()
    assert (tiles[0], tiles[1], tiles[3]) == ("260", f"{is_measured.mean():.1%}", str(len(risks)))
    assert len(risks)
    assert page.locator(".risks td:first-child").all_inner_texts() == list(
        risks[::-1].sort_values("measured", key=pd.isna, kind="stable")["wafer"]
    )


def test_the_charts_hold_the_exported_numbers(page, latest, live):
    busiest = latest[latest["tool"] == latest["tool"].mode()[0]]
    trend = page.locator("[data-chart=trend]").first
    assert sorted(drawn(trend, "estimate")) == pytest.approx(sorted(busiest["estimate"]), abs=0.006)
    assert drawn(trend, "measured") == pytest.approx(list(busiest["measured"].dropna()), abs=0.006)
    biases = page.locator("[data-chart=biases]").evaluate("chart => chart.data.flatMap(t => t.x)")
    expected = (live["estimate"] - live["measured"]).groupby(live["tool"]).mean()
    assert sorted(biases) == pytest.approx(sorted(expected))


def test_users_text_stays_text(page):
    assert page.locator("img").count() == 0
    assert set(page.locator("[data-chart=biases] .ytick").all_text_contents()) == TOOLS
    assert set(page.locator(".contexts span").all_inner_texts()) == {"<b>온도</b>", "&amp;"}
    assert "<i>P[mTorr]</i>" in page.inner_text(".drivers")
    assert hover_over(page, page.locator("[data-chart=biases] .point").first).split("Bias")[0] in TOOLS


def test_a_hover_tells_of_its_wafer(page, latest):
    text = hover_over(page, page.locator("[data-chart=trend]").first.locator(".point").first)
    wafer = latest[latest["wafer"].map(text.startswith)].squeeze()
    assert f"{wafer['processed_at']:%Y-%m-%d %H:%M} · {wafer['recipe']}" in text
    assert f"Estimate: {wafer['estimate']:.2f}" in text


def test_idle_time_puts_the_wafers_at_their_times(page, latest):
    page.get_by_label("Show idle time").check()
    page.wait_for_selector("body[aria-busy=false]")
    times = drawn(page.locator("[data-chart=trend]").first, "estimate", "x")
    busiest = latest[latest["tool"] == latest["tool"].mode()[0]]
    assert list(pd.to_datetime(sorted(times), unit="ms", utc=True)) == list(
        busiest["processed_at"].dt.floor("ms")
    )
    assert page.faults == []


def test_the_first_screen_gives_what_to_do_then_fitness_then_the_baseline(page, live, contents):
    spec, rmse = (
        contents.config.specs["thickness_nm"],
        np.sqrt(np.mean((live["estimate"] - live["measured"]) ** 2)),
    )
    assert f"{6 * rmse / (spec.upper - spec.lower):.0%} of the spec's width" in page.inner_text(".fitness")
    tops = [
        page.locator(part).evaluate("part => part.offsetTop")
        for part in (".banner", ".actions", ".fitness", ".versus")
    ]
    assert tops == sorted(tops)
    assert tops[-1] < 700
    assert page.locator(".banner b").all_inner_texts() == ["Stale feed."]
    links = page.locator(".actions a").evaluate_all("links => links.map(link => link.hash)")
    sections = [link.partition("at=")[2] for link in links]
    assert "risks" in sections
    assert all(page.locator(f"#{section}-0").count() == 1 for section in sections)


def test_a_wafer_is_found_by_its_name_its_lot_or_a_link(page, latest, fab_config):
    first = estimates(load_config(fab_config), first=True).set_index("wafer")
    wafer = latest[latest["reason"].str.startswith("tool fault: <i>")].iloc[-1]
    page.fill("#find", wafer["wafer"].lower())
    text = page.inner_text("#found")
    assert (
        f"{wafer['estimate']:.2f} ({wafer['lower']:.2f} to {wafer['upper']:.2f}), trust {wafer['trust']}"
        in text
    )
    assert all(fact in text for fact in (wafer["drivers"], wafer["tool"], meaning_of(wafer["reason"])))
    assert f"{first['estimate'][wafer['wafer']]:.2f}" in page.locator("#found li").first.inner_text()
    page.fill("#find", wafer["lot"])
    in_lot = latest.loc[latest["lot"] == wafer["lot"], "wafer"]
    assert set(page.locator("#found summary b").all_inner_texts()) == set(in_lot)
    page.fill("#find", "<img src=y>")
    assert page.inner_text("#found") == "No wafer or lot has that name"
    link = page.locator(".risks a").first
    link.click()
    page.wait_for_selector("#found details[open]")
    assert page.inner_text("#found summary b") == link.inner_text()
    page.fill("#find", "")
    assert page.faults == []


def test_on_a_phone_nothing_is_cut_off_and_a_swipe_scrolls(contents, open_page):
    page = open_page(render(contents), viewport={"width": 390, "height": 800}, has_touch=True, is_mobile=True)
    rights = page.locator("td:visible").evaluate_all(
        "cells => cells.map(c => c.getBoundingClientRect().right)"
    )
    assert max(*rights, page.evaluate("document.documentElement.scrollWidth")) <= 390
    trend = page.locator("[data-chart=trend]").first
    points = trend.locator(".scatterlayer .trace:has(.point)").first.locator(".point").all()
    for point in points[:: len(points) // 6]:
        hover_over(page, point)
        # Plotly fits the text into the chart, and may cut off the padding after it.
        label, chart = trend.locator(".hovertext text.nums").bounding_box(), trend.bounding_box()
        assert chart["x"] - 1 <= label["x"] <= label["x"] + label["width"] <= chart["x"] + chart["width"] + 1

    before, span = page.evaluate("scrollY"), trend.evaluate("chart => chart.layout.xaxis.range")
    touch = page.context.new_cdp_session(page)
    for step, kind in enumerate(["touchStart", *["touchMove"] * 5]):
        point = {"x": 200 + 5 * step, "y": chart["y"] + 150 - 20 * step}
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.wait_for_function(f"() => scrollY > {before + 40}", timeout=20_000)
    assert trend.evaluate("chart => chart.layout.xaxis.range") == span


def test_a_long_trend_keeps_its_excursions_and_zooms_to_every_wafer(contents, open_page):
    target = contents.targets[0]
    rows = pd.concat([target.estimates] * 40, ignore_index=True).assign(tool="one")
    rows["processed_at"] = rows["processed_at"].min() + pd.to_timedelta(rows.index, unit="min")
    rows.loc[5003, "estimate"], rows.loc[7001, "measured"] = 600, 400
    changes = pd.DataFrame(
        {"kind": ["maintenance"], "tool": "one", "subject": "", "happened_at": rows["processed_at"][5000]}
    )
    page = open_page(render(replace(contents, changes=changes, targets=[replace(target, estimates=rows)])))
    trend = page.locator("[data-chart=trend]")
    assert len(drawn(trend, "estimate")) <= 600
    assert (max(drawn(trend, "estimate")), min(drawn(trend, "measured"))) == (600, 400)
    assert drawn(trend, "maintenance", "x") == [4999.5]

    trend.scroll_into_view_if_needed()
    box = trend.locator(".nsewdrag").first.bounding_box()
    page.mouse.move(box["x"] + 0.47 * box["width"], box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.50 * box["width"], box["y"] + 50, steps=2)
    page.mouse.up()
    page.wait_for_selector(".thinned:empty", state="attached")
    places = sorted(drawn(trend, "estimate", "x"))
    assert 5003 in places
    assert places == list(range(places[0], places[-1] + 1))
    assert page.faults == []


def test_further_targets_and_tools_are_drawn_when_asked_for(contents, open_page):
    first = contents.targets[0]
    rows = first.estimates.assign(tool=[f"T{i % 7}" for i in range(260)], is_at_risk=False)
    second = replace(
        first, estimates=rows, comparison=replace(first.comparison, target="<a>%{y}", replays=[])
    )
    empty = replace(
        first, estimates=rows.iloc[:0], comparison=replace(first.comparison, replays=[], held_out=None)
    )
    page = open_page(render(replace(contents, targets=[empty, second])))
    assert (page.locator(".verdict").count(), page.locator(".point").count()) == (2, 0)
    page.get_by_role("navigation").get_by_role("link", name="<a>%{y}").click()
    page.locator(".target summary").click()
    assert page.locator("details .ytitle").text_content() == "<a>%{y}"
    page.wait_for_selector("[data-chart=biases] .point")
    assert "these are held-out errors" in page.inner_text(".target:visible")
    assert "sets no spec limits" in page.inner_text(".target:visible")
    assert page.faults == []


@pytest.mark.parametrize(("measurements", "estimated"), [(0, "0"), (3, "30")])
def test_a_fab_without_a_model_or_a_tool_column(tmp_path, open_page, measurements, estimated):
    fab = simulate(wafers=30, share=0.5)
    path = replace(fab, metrology=fab.metrology.head(measurements)).write(tmp_path, layout="summary")
    path.write_text(path.read_text().replace('tool = "tool"', ""))
    config = load_config(path)
    jobs.run(config)
    write_report(config, tmp_path / "out" / "page.html")
    page = open_page((tmp_path / "out" / "page.html").read_text(encoding="utf-8"))
    assert page.inner_text(".versus b") == "No model yet."
    assert page.locator(".tile b").first.inner_text() == estimated
    assert page.locator(".untrusted tbody tr").count() == 30 - measurements
    assert "no chances are known yet" in page.inner_text(".tiles")
    assert not {"nan", "nan%", "NaT", "None", "Tool"} & set(page.inner_text("body").split())
    assert page.faults == []


def test_the_page_is_not_written_into_the_store(fab_config):
    config = load_config(fab_config)
    with pytest.raises(VmError, match="Choose another place"):
        write_report(config, config.store / "manifest.json")
