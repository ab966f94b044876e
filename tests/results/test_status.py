"""`vm status` on a small step whose exports give the right figures."""

import json
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from vm.config import load_config
from vm.flows import artifacts
from vm.pipeline import export, jobs
from vm.report.page import write_report

RUNS = np.arange(250)
TIMES = pd.date_range("2025-03-01", periods=250, freq="20min")
SENSORS = np.random.default_rng(0).normal(size=(250, 3))
TRUTH = 500 + SENSORS @ [4, -3, 0] + np.random.default_rng(1).normal(size=250)
CONFIG = """name = "step"
metrology = { path = "results.csv", targets = ["thk"], delay = "DELAY" }
[sensors]
path = "sensors.csv"
layout = "summary"
key = ["wafer"]
time = "at"
tool = "tool"
lot = "lot"
"""


@pytest.fixture
def step(tmp_path):
    def write(is_measured, *, values=TRUTH, tool="A", delay="30min"):
        runs = pd.DataFrame(SENSORS, columns=["a", "b", "c"]).assign(
            wafer=RUNS, at=TIMES, tool=tool, lot=RUNS // 25
        )
        runs.to_csv(tmp_path / "sensors.csv", index=False)
        pd.DataFrame({"wafer": RUNS, "thk": values})[is_measured].to_csv(
            tmp_path / "results.csv", index=False
        )
        (tmp_path / "vm.toml").write_text(CONFIG.replace("DELAY", delay))
        return load_config(tmp_path / "vm.toml")

    return write


@pytest.fixture
def status(command, tmp_path):
    return lambda: json.loads(command("status", tmp_path / "vm.toml", "--json")[1])


def rmse(estimate, truth):
    return np.sqrt(np.mean((estimate - truth) ** 2))


def figures(rows):
    rows = rows.dropna(subset="measured")
    bounded = rows.dropna(subset="lower")
    return {
        "observed_rmse": pytest.approx(rmse(rows["estimate"], rows["measured"])),
        "coverage": pytest.approx(bounded["measured"].between(bounded["lower"], bounded["upper"]).mean()),
        "count": len(rows),
        "first_at": rows["processed_at"].min().isoformat(),
        "last_at": rows["processed_at"].max().isoformat(),
    }


def alerts(found):
    return {alert["kind"]: alert["message"] for alert in found["alerts"]}


def test_one_live_measurement_displaces_nothing_and_every_place_tells_the_same(
    step, status, command, tmp_path
):
    config = step(RUNS % 5 == 0)
    jobs.run(config, as_of=TIMES[246])
    outcome = jobs.run(config)
    found = status()["targets"]["thk"]
    assert found == found | figures(export.estimates(config)) | {"evidence": "held-out", "blind_spots": []}
    rows = export.estimates(config).dropna(subset="measured")
    gain = rmse(rows["estimate"], rows["measured"]) / rmse(rows["baseline"], rows["measured"])
    assert found["rmse"] / found["baseline_rmse"] == pytest.approx(gain)
    assert list(alerts(status())) == ["stale-feed"]

    write_report(config, tmp_path / "report.html")
    printed = command("status", tmp_path / "vm.toml")[1]
    for text in (printed, artifacts.comparison(outcome), (tmp_path / "report.html").read_text("utf-8")):
        assert "Held out, 50 wafers of 2025-03-01 to 2025-03-04" in text
        assert f"expect an RMSE of {found['rmse']:.4g}" in text
        assert "Not judged on: Live, 1 wafer of 2025-03-04" in text
    assert json.loads(command("status", *[tmp_path / "vm.toml"] * 2, "--json")[1]) == [status()] * 2


def test_the_expected_error_allows_for_unmeasured_wafers_that_are_harder(step, status, tmp_path):
    config, is_hard = step(RUNS % 5 == 0), RUNS % 5 == 2
    sensors = pd.read_csv(tmp_path / "sensors.csv")
    sensors.assign(a=sensors["a"].mask(is_hard)).to_csv(tmp_path / "sensors.csv", index=False)
    jobs.run(config)
    real = rmse(export.estimates(config)["estimate"][RUNS % 5 > 0], TRUTH[RUNS % 5 > 0])
    found = status()["targets"]["thk"]
    assert found["observed_rmse"] < 0.6 * real
    assert found["rmse"] == pytest.approx(real, rel=0.25)


def test_a_short_backfill_does_not_displace_a_long_one(step, status):
    config = step(RUNS % 5 == 0, delay="12h")
    jobs.backfill(config, every=timedelta(hours=12))
    expected = figures(export.estimates(config, first=True).query("model != ''"))
    outcome = jobs.backfill(config, start="2025-03-04", every=timedelta(hours=6))
    found = status()["targets"]["thk"]
    assert found == found | expected | {"evidence": "replayed", "rmse": found["observed_rmse"]}
    assert [replay.series for replay in outcome.comparisons[0].replays] == ["backfill-1", "backfill-2"]


def test_blind_spots_limit_the_verdict_and_are_proposed_for_measuring(step, status, command, tmp_path):
    jobs.run(step((RUNS % 5 == 2) & (RUNS < 225), tool=np.where(RUNS < 225, "A", "B")))
    assert status()["targets"]["thk"]["blind_spots"] == [
        {"wafers": "tool B", "runs": 25},
        {"wafers": "the first wafer of a lot", "runs": 10},
    ]
    printed = command("status", tmp_path / "vm.toml")[1]
    assert "on wafers like the measured ones" in printed or "by enough to undo that" in printed
    assert "does not cover: tool B (25 of 250 runs); the first wafer of a lot (10 of 250 runs)" in printed
    assert "blind spot" in printed.split("Measure next")[1]


def test_with_nothing_measured_there_are_no_figures_but_a_starter_set(step, status, command, tmp_path):
    jobs.run(step(RUNS < 0))
    found = status()["targets"]["thk"]
    assert (found["rmse"], found["coverage"], found["count"], found["verdict"]) == (
        None,
        None,
        0,
        "no model yet",
    )
    assert command("measure-next", tmp_path / "vm.toml", "-n", 10)[1].count("starter") == 10


def test_measurements_that_stop_raise_an_alert(step, status):
    jobs.run(step((RUNS % 5 == 0) & (RUNS <= 150)))
    assert "none of the last 99 runs on A, since 2025-03-03 02:20" in alerts(status())["measurements-stopped"]


def test_another_unit_raises_an_alert_and_moves_no_estimate_until_it_is_put_right(step, status):
    config = step((RUNS % 5 == 0) & (RUNS < 200))
    jobs.run(config)
    before = export.estimates(config)
    jobs.run(step(RUNS % 5 == 0, values=TRUTH * np.where(RUNS < 200, 1, 10)))
    np.testing.assert_allclose(export.estimates(config)["estimate"], before["estimate"], atol=0.1)
    assert "10 measurements, from the run of 2025-03-03 18:40" in alerts(status())["gauge-change"]
    jobs.run(step(RUNS % 5 == 0))
    assert "gauge-change" not in alerts(status())


def test_a_gauge_offset_in_bulk_history_raises_an_alert_and_leaves_earlier_wafers(step, status):
    config = step(RUNS % 5 == 0, values=TRUTH + 60 * (RUNS >= 200))
    jobs.run(config)
    assert "At 2025-03-03 18:40 UTC on A" in alerts(status())["shift"]
    assert np.sqrt(np.mean((export.estimates(config)["estimate"] - TRUTH)[175:200] ** 2)) < 2
