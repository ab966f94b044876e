"""A step with five targets and wafers in every state, as its page and the commands show it."""

import json
import re

import pandas as pd
import pytest

from vm import Step
from vm.flows import artifacts
from vm.report.site import write_overview

PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
TABLET = PHONE | {"viewport": {"width": 768, "height": 1024}}


@pytest.fixture(scope="module")
def report(troubled):
    return Step(troubled).report()


@pytest.fixture(scope="module")
def page(report, open_page):
    return open_page(report)


@pytest.fixture(scope="module")
def at_risk(troubled):
    """The wafers at risk for depth, from the lab's file and the export."""
    readings = pd.read_csv(troubled.parent / "lab/all.csv").query("lot != 'K109' and depth > 0")
    depths = readings.groupby(["lot", readings["slot"].astype("str")])["depth"]
    is_outside = ~depths.mean().between(90, 110) | (depths.min() < 85) | (depths.max() > 115)
    rows = Step(troubled).estimates().query("target == 'depth'").set_index(["lot", "slot"])
    chances = rows.loc[rows["measured"].isna(), ["out_of_spec", "site_out_of_spec"]].max(axis=1)
    return {" / ".join(key) for key in (*is_outside.index[is_outside], *chances.index[chances >= 0.25])}


def found(page, query):
    """Return the state of each wafer that the search lists, in its order."""
    page.fill("#find", query)
    names, states = (
        page.locator(f".wafer > :first-child > {part}").all_inner_texts() for part in ("b", ".state")
    )
    return dict(zip(names, states, strict=True))


def is_in_view(page, selector):
    return 0 <= page.locator(selector).bounding_box()["y"] < page.viewport_size["height"] - 40


def test_a_lot_is_listed_whole_with_its_worst_wafers_first(page, tmp_path):
    states = found(page, "k110")
    page.screenshot(path=tmp_path / "lot.png")
    assert set(states) == {f"K110 / {slot}" for slot in range(1, 26)}
    assert list(states.items())[:2] == [("K110 / 3", "out of spec"), ("K110 / 5", "out of spec at a site")]
    assert [states[f"K110 / {slot}"] for slot in (7, 12, 25)] == [*["may be out of spec"] * 2, "not known"]
    worst = page.locator(".wafer").first
    assert re.search(r"depth: measured 110\.\d+; spec 90 to 110, sites 85 to 115", worst.inner_text())
    assert worst.locator(".badge.good").count() == 0
    assert "1 out of spec" in page.inner_text(".counts")
    assert page.locator(".wafer").count() == 25
    assert len(found(page, "K11")) == 25  # a lot's whole name is not taken as a part of others
    assert page.faults == []


@pytest.mark.parametrize("query", ["K110/3", "k110 3", " K110-3 ", "K110 / 3", "K110\t3"])
def test_a_key_is_found_however_its_parts_are_joined(page, query):
    assert list(found(page, query)) == ["K110 / 3"]


def test_the_parts_of_a_key_do_not_run_together(page):
    assert found(page, "K11/03") == {}


@pytest.mark.parametrize(
    ("key", "words"),
    [
        ("K110 7", r"(?s)result 10\d\d[\d.]*, in the quarantine.*Gross"),
        ("K110 9", "(?s)result in the quarantine.*is in the quarantine: site"),
        ("K110 25", "a run from fdc/all.csv is in the quarantine"),
        ("K109 1", "a measurement of depth, .*width.* from lab/all.csv is in the quarantine"),
    ],
)
def test_the_page_and_explain_both_tell_what_is_in_the_quarantine(page, troubled, command, key, words):
    found(page, key)
    assert re.search(words, page.inner_text("#found"))
    assert re.search(words, command("explain", troubled, *key.split())[1])


@pytest.mark.parametrize("key", ["K110 5", "K110 7", "K110 12"])
def test_the_page_and_explain_give_the_same_states_and_trail(page, troubled, command, key):
    def without_digits(lines):
        return sorted(re.sub(r"-?\d[\d.]*( utc)?", "0", line.strip().lower()) for line in lines)

    found(page, key)
    printed = command("explain", troubled, *key.split())[1].splitlines()
    trail = [
        re.sub(r"^(First.*\d\d:\d\d): .*", r"\1", line)
        for line in page.locator("#found li").all_inner_texts()
    ]
    assert without_digits(trail) == without_digits(line for line in printed if re.match(r"  \w.* UTC", line))
    states = [re.sub(r" \w+:", ":", line, count=1) for line in page.locator("#found h3").all_inner_texts()]
    assert without_digits(states) == without_digits(
        line for line in printed if re.match(r"  \w[\w ]+: ", line)
    )
    assert len(states) == 5
    assert "settings" not in page.inner_text("#found")


def test_page_overview_status_and_artifact_count_the_same_wafers(page, troubled, at_risk, command):
    assert {"K110 / 3", "K110 / 5", "K110 / 7", "K110 / 12"} <= at_risk
    assert set(page.locator("#risks-0 td:first-child").all_inner_texts()) == at_risk
    assert page.locator(".targets td:nth-child(2)").first.inner_text() == str(len(at_risk))
    assert f"At risk: {len(at_risk)} of the 99 wafers" in command("status", troubled)[1]
    assert json.loads(command("status", troubled, "--json")[1])["targets"]["depth"]["at_risk"] == len(at_risk)
    listed = re.findall(r"^\| (K[^|]*) \|", artifacts.wafers_at_risk(Step(troubled).status()), re.MULTILINE)
    assert (listed[0], set(listed)) == ("K110 / 3", at_risk)
    marks = page.evaluate(
        "document.querySelector('[data-chart=trend]').data.find(t => t.name == 'at risk').x"
    )
    assert len(marks) == len(at_risk)


def test_a_damaged_file_leads_the_entries_that_it_caused(page, troubled, command):
    status = Step(troubled).status()
    assert len(status.quarantine) > 50
    assert "| file | fdc/K109.csv |" in artifacts.quarantine(status).splitlines()[2]
    assert "fdc/K109.csv" in page.locator("#quarantine tbody tr").first.inner_text()
    assert "fdc/K109.csv" in command("quarantine", troubled)[1]
    assert "Refused whole: fdc/K109.csv" in page.inner_text(".banner")


def test_a_rule_that_fits_no_run_raises_an_alert(page):
    assert "Doubtful limits. specs.width: no run has recipe misspelt" in page.inner_text(".banner")


def test_the_search_and_the_target_outlast_a_reload_and_back_and_links_work_twice(page):
    def shown():
        return page.input_value("#find"), page.inner_text("nav [aria-current=true]")

    page.get_by_role("navigation").get_by_role("link", name="width", exact=True).click()
    found(page, "K111")
    page.reload()
    page.wait_for_selector("body[aria-busy=false]")
    assert (shown(), page.locator(".wafer").count()) == (("K111", "width"), 25)

    for _ in range(2):
        page.get_by_role("link", name=re.compile("Review .* at risk")).click()
        assert (shown(), is_in_view(page, "#risks-0")) == (("K111", "depth"), True)
    for _ in range(2):
        page.locator("#risks-0").get_by_role("link", name="K110 / 3", exact=True).click()
        assert (shown(), is_in_view(page, ".wafer")) == (("K110 / 3", "depth"), True)
    page.go_back()
    assert shown() == ("K111", "depth")
    page.go_back()
    assert shown() == ("K111", "width")
    assert page.faults == []


def test_on_a_phone_the_actions_come_first_and_a_tap_reads_a_site(report, open_page, tmp_path):
    page = open_page(report, **PHONE)
    page.screenshot(path=tmp_path / "top.png")
    assert is_in_view(page, ".actions li:first-child")
    found(page, "K110/5")
    site = page.locator("#found svg[aria-label='Measured map']").first.locator(
        "circle", has_text="100 / 0: 116"
    )
    site.tap()
    page.screenshot(path=tmp_path / "site.png")
    readout = page.locator("#found output").first.inner_text()
    assert re.fullmatch(r"Site 100 / 0, spec 85 to 115\nEstimated .*\nMeasured 116\.0+, outside", readout)
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_the_overview_follows_a_wafers_route_and_fits_a_tablet(troubled, at_risk, open_page, tmp_path):
    runs = pd.read_csv(troubled.parent / "fdc/all.csv").head(5)
    (tmp_path / "fdc").mkdir()
    runs.assign(time=runs["time"].str.replace("-03-03", "-03-01"), depth=1.0).to_csv(
        tmp_path / "fdc/a.csv", index=False
    )
    settings = troubled.read_text().partition("[metrology]")[0].replace("etch", "litho")
    (earlier := tmp_path / "vm.toml").write_text(settings + '[metrology]\ntargets = ["depth"]')
    Step(earlier).run()
    rows = write_overview([troubled, earlier], tmp_path / "all.html")
    assert (rows[0].target, rows[0].at_risk) == ("depth", len(at_risk))

    page = open_page(tmp_path / "all.html", **TABLET)
    page.screenshot(path=tmp_path / "overview.png")
    page.get_by_role("button", name="Step").tap()
    page.get_by_role("button", name="Step").tap()
    page.fill("#find", "k110/3")
    page.locator("#found a").last.tap()
    page.wait_for_selector(".wafer")
    page.go_back()
    page.wait_for_selector(".route")
    assert page.locator(".route a").all_inner_texts() == ["litho", "etch"]
    assert page.locator(".route .badge").all_inner_texts() == ["no limits", "out of spec"]
    assert page.locator("td").first.inner_text() == "litho"
    for width in (390, 768, 1024, 1101):
        page.set_viewport_size({"width": width, "height": 900})
        assert page.evaluate("document.documentElement.scrollWidth") == width
