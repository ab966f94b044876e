"""The main job on inputs of other shapes."""

import json

import numpy as np
import pandas as pd

from vm.config import load_config
from vm.pipeline import export, jobs
from vm.report import sentences
from vm.report.page import write_report
from vm.results.explanations import target_drivers
from vm.schemas.results import MODELS
from vm.store import Store

CONFIG = """
name = "plain"
[sensors]
path = "runs.parquet"
layout = "summary"
key = "wafer"
time = "at"
[metrology]
targets = {targets}
"""


def run(folder, sensors, *, more="", **targets):
    """Wafers ten minutes apart, with the targets as mostly empty columns."""
    labels = {"wafer": [f"W{row:04}" for row in range(len(sensors))]}
    labels["at"] = pd.date_range("2025-01-01", periods=len(sensors), freq="10min")
    pd.concat([pd.DataFrame(labels | targets), sensors], axis=1).to_parquet(folder / "runs.parquet")
    (folder / "vm.toml").write_text(CONFIG.format(targets=json.dumps(list(targets))) + more)
    config = load_config(folder / "vm.toml")
    return config, jobs.run(config)


def every(step, values):
    return np.where(np.arange(len(values)) % step == 0, values, np.nan)


def test_8000_columns_half_of_them_duplicate_or_constant(tmp_path):
    rng = np.random.default_rng(0)
    truth, X = rng.normal(size=500), rng.normal(size=(500, 4000))
    X[:, :40] += 2 * truth[:, None]
    sensors = pd.DataFrame(np.hstack([X, X[:, :2000], np.ones((500, 2000))])).add_prefix("s")
    config, _ = run(tmp_path, sensors, depth=every(10, truth))
    assert np.mean((export.estimates(config)["estimate"] - truth) ** 2) < 0.1


def test_each_target_has_its_own_model_and_one_without_measurements_is_refused(tmp_path):
    rng = np.random.default_rng(0)
    sensors = pd.DataFrame(rng.normal(size=(150, 3)), columns=["gas", "power", "idle"])
    sensors["kit"] = rng.choice(["old", "new"], 150)
    depth, width = 3 * sensors["gas"] + 5 * (sensors["kit"] == "new"), 1e-9 * sensors["power"]
    config, outcome = run(
        tmp_path, sensors, depth=every(4, depth), width=every(5, width), angle=np.full(150, np.nan)
    )
    assert sentences.account(outcome) == "150 runs read = 150 estimated + 0 refused + 0 quarantined"
    rows = export.estimates(config).pivot(index="wafer", columns="target", values="estimate")
    assert np.corrcoef(rows["depth"], depth)[0, 1] > 0.97
    assert np.corrcoef(rows["width"], width)[0, 1] > 0.97
    assert rows["angle"].isna().all()
    drivers = target_drivers(config).groupby("target")["sensor"].agg(list)
    assert (set(drivers["depth"][:2]), drivers["width"][0]) == ({"gas", "kit"}, "power")
    write_report(config, tmp_path / "report.html")
    assert "angle" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_an_upstream_measurement_is_an_input(tmp_path):
    rng = np.random.default_rng(0)
    incoming, sensors = (
        rng.normal(size=120),
        pd.DataFrame(rng.normal(size=(120, 2)), columns=["gas", "power"]),
    )
    pd.DataFrame({"wafer": [f"W{row:04}" for row in range(120)], "before": incoming}).to_csv(
        tmp_path / "in.csv", index=False
    )
    config, _ = run(
        tmp_path,
        sensors,
        more='[[upstream]]\npath = "in.csv"\ninputs = "before"',
        after=every(4, incoming - 1),
    )
    assert np.mean((export.estimates(config)["estimate"] - (incoming - 1)) ** 2) < 0.1


def test_where_unmeasured_wafers_carry_nothing_the_baseline_is_served_and_the_summary_says_so(tmp_path):
    rng = np.random.default_rng(0)
    sensors = pd.DataFrame(rng.uniform(size=(300, 4))).add_prefix("s")
    config, outcome = run(tmp_path, sensors, depth=every(3, sensors["s0"] + rng.normal(0, 0.3, 300)))
    rows = export.estimates(config)
    assert rows["estimate"].equals(rows["baseline"])
    assert "Unmeasured wafers do not help here" in " ".join(sentences.verdict(outcome.comparisons[0]))
    assert json.loads(Store(config.store).read(MODELS, series="live")["weights"][0])["baseline"] == 1
