"""Gauges, bounds, means of lots, repeats and site plans, from the files to the export and the status."""

import numpy as np
import pandas as pd
import pytest

from vm.estimate.meaning.repeats import repeated_streaks
from vm.pipeline import export, jobs
from vm.report import sentences
from vm.results.estimates import open_store
from vm.results.status import read_status

COUNT = 300
NUMBERS = np.arange(COUNT)


class Line:
    """Wafers whose depth is a straight line in two of three sensors, with noise of 1."""

    def __init__(self, fab):
        rng = np.random.default_rng(7)
        x = rng.normal(size=(COUNT, 3))
        self.fab = fab
        self.truth = (200 + x @ [4, -3, 0] + rng.normal(size=COUNT)).round(2)
        self.runs = pd.DataFrame(50 + x, columns=list("abc")).assign(
            wafer=[f"W{n:03}" for n in NUMBERS],
            time=pd.date_range(fab.start, periods=COUNT, freq="30min"),
            lot=NUMBERS // 10,
            tool="A",
        )

    def results(self, values):
        return self.runs[["wafer"]].assign(depth=values)

    def run(self, results, **metrology):
        fab = self.fab
        fab.set(sensors={"layout": "summary", "tool": "tool", "lot": "lot"}, metrology=metrology)
        fab.write("fdc/a.csv", self.runs)
        fab.write("lab/a.csv", results)
        jobs.run(fab.config)
        self.status = read_status(fab.config, open_store(fab.config), pd.Timestamp.now("UTC"))
        self.figures = self.status.as_dict()["targets"]["depth"]
        self.told = export.estimates(fab.config)
        self.errors = self.told["estimate"] - self.truth
        self.rmse = np.sqrt(np.mean(self.errors**2))
        self.is_covered = pd.Series(self.truth).between(self.told["lower"], self.told["upper"])


@pytest.fixture
def line(fab):
    return Line(fab)


@pytest.mark.parametrize(("column", "keys"), [("met", {"gauge": "met"}), ("MetroTool", {})])
def test_a_gauges_offset_is_reported_and_is_in_neither_the_chamber_nor_the_error(line, column, keys):
    is_b = NUMBERS // 10 % 2 == 1
    line.runs["tool"] = np.where(is_b, "B", "A")
    is_second = is_b ^ (NUMBERS % 7 == 0)
    results = line.results(line.truth + 8 * is_second).assign(met=np.where(is_second, "M2", "M1"))[::3]
    line.run(results.rename(columns={"met": column}), **keys)
    assert line.errors.groupby(is_b).mean().abs().max() < 0.6
    assert line.told["measured"].dropna().tolist() == pytest.approx(results["depth"].tolist())
    assert [gauge["offset"] for gauge in line.figures["gauges"]] == pytest.approx([0, 8], abs=0.7)
    assert line.figures["rmse"] == pytest.approx(line.rmse, rel=0.25)
    assert any("M2 (" in text for text in sentences.verdict(line.status.comparisons[0]))


def test_a_gauge_that_serves_one_chamber_alone_lowers_its_trust(line):
    is_b = NUMBERS // 10 % 2 == 1
    line.runs["tool"] = np.where(is_b, "B", "A")
    line.run(line.results(line.truth + 8 * is_b).assign(met=np.where(is_b, "M2", "M1"))[::3], gauge="met")
    assert line.told["reason"].str.contains("its gauge").tolist() == is_b.tolist()
    assert line.figures["gauges"][1]["offset"] is None


def test_the_first_result_that_names_its_gauge_does_not_move_the_others(line):
    is_last = NUMBERS == COUNT - 3
    line.run(line.results(line.truth + 3 * is_last).assign(gauge=np.where(is_last, "M1", ""))[::3])
    assert abs(line.errors.mean()) < 0.4


def test_estimates_go_beyond_a_bound(line):
    is_under = line.truth < 197
    line.run(line.results(np.where(is_under, "<197", line.truth.astype(str)))[::3])
    assert abs(line.errors[is_under].mean()) < 0.8  # taken as exact, they leave about 2
    assert line.told["measured"][is_under].isna().all()
    assert line.figures["rmse"] == pytest.approx(line.rmse, rel=0.25)


def test_results_that_pile_up_without_a_sign_lower_the_trust_there(line):
    line.run(line.results(line.truth.clip(max=204))[::3])
    assert (line.told["trust"] == "low")[line.truth > 205].mean() > 0.9
    assert not line.told["reason"][line.truth < 198].str.contains("pile up").any()


@pytest.mark.parametrize("is_declared", [True, False])
def test_means_of_lots_give_each_wafer_an_estimate_and_an_honest_error(line, is_declared):
    means = line.results(line.truth).groupby(line.runs["lot"])["depth"]
    if is_declared:
        line.run(means.mean().reset_index(), key=["lot"])
    else:
        line.run(line.results(means.transform("mean")))
    assert line.rmse < 1.6
    assert line.is_covered.mean() > 0.8
    assert 0.8 < line.figures["rmse"] / line.rmse < 2
    assert (line.figures["count"], line.told["measured"].count()) == (30, 0)
    assert not line.figures["blind_spots"]
    assert (line.told["trust"] == "ok").mean() > 0.95


def test_chambers_that_share_each_lot_have_low_trust_under_its_mean(line):
    line.runs["tool"] = np.where(NUMBERS % 2, "B", "A")
    line.run(line.results(line.truth).groupby(line.runs["lot"])["depth"].mean().reset_index(), key=["lot"])
    assert line.told["reason"].str.contains("hides how its tools differ").all()


def test_one_wafers_result_on_its_whole_lot_is_put_on_that_wafer(line):
    line.run(line.results(line.truth[3::10].repeat(10)))
    assert line.told["measured"].dropna().index.tolist() == list(range(3, COUNT, 10))
    assert line.rmse < 1.5
    assert line.status.quarantine.empty


def test_short_and_full_site_plans_give_one_mean(line):
    profile = {"a": 6, "b": 2, "c": -3, "d": -5}
    sites = pd.concat(line.results(line.truth + effect).assign(site=site) for site, effect in profile.items())
    is_read = (sites.index % 4 == 0) & (sites["site"].isin(["a", "b"]) | (sites.index % 8 == 0))
    line.run(sites[is_read], site=["site"])
    assert line.rmse < 1.3
    assert line.figures["rmse"] == pytest.approx(line.rmse, rel=0.25)


@pytest.mark.parametrize("seed", range(3))
def test_honest_ties_are_no_repeats(seed):
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=400)
    drifting = np.cumsum(0.1 * noise).round()
    counts = np.where(rng.random(400) < 0.9, 0, np.exp(noise))
    for values in (drifting, 0.3937 * drifting, (3 * noise).round(), noise.clip(max=0), counts):
        assert repeated_streaks(values, []) == []


def test_a_value_that_each_tool_holds_counts_once():
    values = np.random.default_rng(0).normal(500, 5, (10, 2)).round(1).repeat(4, axis=0).ravel()
    streaks = repeated_streaks(values, [np.arange(80) % 2])
    assert [streak.tolist() for streak in streaks[:2]] == [[0, 2, 4, 6], [1, 3, 5, 7]]
    assert len(streaks) == 20
