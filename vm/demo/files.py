"""The demo's folder: the simulated line's exports, and a config for each of its two process steps."""

from pathlib import Path

import numpy as np
import pandas as pd

from vm.demo.line import NEW_CHAMBER, PRODUCTS, simulate_line
from vm.demo.readings import maps, traces

__all__ = ["WRITTEN", "write_demo"]

# The folders that the demo and its jobs fill. Left from an earlier demo, they would repeat its wafers.
WRITTEN = ("sensors", "metrology", "deposition", "later", "store")

_AGE = pd.Timedelta(minutes=10)  # of the last sample: a job waits until a trace has been quiet
_LIMITS_NM = {"lower": -14, "upper": 14, "site_lower": -20, "site_upper": 20}  # around the nominal
_POLISH = """\
# A simulated oxide polish. None of it is real data. Relative paths start at this file.
name = "simulated polish"
timezone = "UTC"  # of timestamps that carry none
store = "store"

[sensors]
path = "sensors/*.parquet"
key = ["wafer"]  # identifies a run
time = "sampled_at"
step = "recipe_step"
tool = "chamber"  # runs in one chamber share its drift
context = ["product"]
lot = "lot"
controls = ["polish_time_s"]  # a run-to-run controller sets it

[metrology]
path = "metrology/*.csv"
targets = ["thickness_nm"]
time = "measured_at"  # when the result became available
site = ["x_mm", "y_mm"]  # a row for each
nominal = { thickness_nm = "nominal_nm" }  # a column of the sensor files

[maintenance]  # a row per pad change
path = "maintenance.csv"
time = "done_at"
tool = "chamber"

[specs.thickness_nm]
path = "limits.csv"  # a row per product

[plan]  # for `vm plan`
minutes_per_wafer = 4
hour_cost = 150
escape_cost = 800
hold_cost = 60
"""
_DEPOSITION = """\
# The simulated deposition before the polish. None of it is real data.
name = "simulated deposition"
timezone = "UTC"
store = "store"

[sensors]
path = "runs.csv"
layout = "summary"  # a row per run
key = ["wafer"]
time = "processed_at"
tool = "tool"
context = ["product"]
lot = "lot"

[metrology]
path = "results.csv"
targets = ["deposited_nm"]
time = "measured_at"
"""


def write_demo(
    folder: Path, *, lots: int = 48, seed: int = 0, end: pd.Timestamp | None = None
) -> tuple[Path, pd.DataFrame]:
    """Write the demo's files, with data up to `end`, by default a few minutes ago.

    Return the path of the polish's config, and the true thickness of each wafer in its sensor files.
    """
    end = end or pd.Timestamp.now("UTC").floor("min") - _AGE
    rng = np.random.default_rng(seed)
    line = simulate_line(rng, lots=lots + 1, end=end)
    for name in set(WRITTEN) - {"store"}:
        (folder / name).mkdir(parents=True, exist_ok=True)
    _write_deposition(folder / "deposition", line.deposition, end)

    # The how-to pages bring in what `later` holds: the last lot, and the new chamber's results.
    samples = traces(rng, line.polish)
    last_lot = line.polish["lot"].iloc[-1]
    samples[samples["lot"] == last_lot].to_parquet(folder / "later" / "next-lot.parquet", index=False)
    for lot, rows in samples[samples["lot"] != last_lot].groupby("lot"):
        rows.to_parquet(folder / "sensors" / f"{lot}.parquet", index=False)
    runs = line.polish[line.polish["lot"] != last_lot]
    sites = maps(rng, runs).query("measured_at <= @end")
    is_held_back = sites["wafer"].isin(runs.loc[runs["chamber"] == NEW_CHAMBER, "wafer"])
    sites[is_held_back].to_csv(folder / "later" / "qualification.csv", index=False)
    sites[~is_held_back].to_csv(folder / "metrology" / "thickness.csv", index=False)

    new_pads = runs[runs["pad_usage"] == 0]
    log = new_pads[["chamber"]].assign(done_at=new_pads["processed_at"] - pd.Timedelta(minutes=2))
    log.to_csv(folder / "maintenance.csv", index=False)
    limits = pd.DataFrame({name: PRODUCTS["nominal_nm"] + nm for name, nm in _LIMITS_NM.items()})
    limits.to_csv(folder / "limits.csv", index_label="product")
    truth = runs[["wafer", "chamber", "product", "thickness_nm"]].round(2)
    truth[["wafer", "thickness_nm"]].to_csv(folder / "truth.csv", index=False)
    (folder / "vm.toml").write_text(_POLISH, encoding="utf-8")
    return folder / "vm.toml", truth


def _write_deposition(folder: Path, runs: pd.DataFrame, end: pd.Timestamp) -> None:
    """Write the deposition as small exports come: two CSV files, whose times carry no zone."""
    options = {"index": False, "float_format": "%.2f", "date_format": "%Y-%m-%d %H:%M:%S"}
    runs.drop(columns=["thickness_nm", "measured_at"]).to_csv(folder / "runs.csv", **options)
    results = runs.loc[runs["measured_at"] <= end, ["wafer", "measured_at", "thickness_nm"]]
    results.rename(columns={"thickness_nm": "deposited_nm"}).to_csv(folder / "results.csv", **options)
    (folder / "vm.toml").write_text(_DEPOSITION, encoding="utf-8")
