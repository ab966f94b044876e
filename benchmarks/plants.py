"""The league's 22 public plants: each as a table of runs in process order, and as a fab's files.

docs/reference/figures.md says where each comes from, and how the folder is laid out.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from vm.config import Config

TABLES = (
    "air_quality", "corn", "debutanizer", "flotation", "gasoline", "gold", "kamyr", "ladle", "liveline",
    "milling", "pipeline", "rie", "szorb", "tft_lcd", "tower", "turbine", "wastewater",
)  # fmt: skip
NAMES = ("cmp", "etch", "hydraulic", "sulfur", "tablets", *TABLES)
SULFUR_RUNS = 2400
PARTS = 20  # of a trace, whose means the rivals may use


@dataclass(frozen=True)
class Plant:
    runs: pd.DataFrame  # the key, `at`, `ended_at`, `regime`, and `y`, which is NaN where unknown or gross
    features: pd.DataFrame  # for the rivals
    sensors: dict[str, object]  # the config's table; without a `path`, the features are the sensor file
    readings: pd.DataFrame | None = None  # the key, any sites, and `y`, where that is a file of its own
    samples: pd.DataFrame | None = None  # the sensor file, where `sensors` has no `path`
    parts: pd.DataFrame | None = None  # further features, with which the rivals are tried as well

    @property
    def key(self) -> list[str]:
        return list(self.runs.columns.difference(["at", "ended_at", "regime", "y"], sort=False))

    def config(self, is_shown: np.ndarray, delay: pd.Timedelta, folder: Path) -> Config:
        """Write the inputs with only some measurements."""
        sensors = self.sensors | {"key": self.key}
        metrology = {"targets": "y", "delay": delay.to_pytimedelta()}
        if self.samples is not None:
            self.samples.to_parquet(folder / "samples.parquet")
            sensors["path"] = [folder / "samples.parquet"]
        if self.readings is None:
            rows = self.runs[["run", "at"]].join(self.features).assign(y=self.runs["y"].where(is_shown))
            rows.to_parquet(folder / "runs.parquet")
            sensors["path"] = [folder / "runs.parquet"]
        else:
            self.readings.merge(self.runs.loc[is_shown, self.key]).to_parquet(folder / "readings.parquet")
            sites = list(self.readings.columns.difference([*self.key, "y"]))
            metrology |= {"path": [folder / "readings.parquet"], "site": sites}
        top = {"name": "league", "timezone": "UTC", "store": folder / "store"}
        return Config.model_validate(top | {"sensors": sensors, "metrology": metrology})


def load_plant(name: str, data: Path) -> Plant:
    if name in TABLES:
        rows = pd.read_parquet(data / "plants" / f"{name}.parquet")
        return _table(rows.loc[:, ~rows.columns.str.startswith("y_")])
    loaders = {"cmp": _cmp, "etch": _etch, "hydraulic": _hydraulic, "sulfur": _sulfur, "tablets": _tablets}
    return loaders[name](data.resolve() / name)


def _table(rows: pd.DataFrame) -> Plant:
    """Make a plant of a table of runs. A table without times gets a run every ten minutes."""
    rows = rows.reset_index(drop=True)
    at = rows.get("at", pd.date_range("2024-01-01", periods=len(rows), freq="10min"))
    runs = pd.DataFrame({"run": rows.index.map("R{:06}".format), "at": at, "ended_at": at})
    sensors = {"layout": "summary", "time": "at", "context": list(rows.columns.intersection(["context"]))}
    features = rows.drop(columns=["at", "y"], errors="ignore")
    return Plant(runs.assign(regime=rows.get("context", ""), y=rows["y"]), features, sensors)


def _sulfur(folder: Path) -> Plant:
    rows = pd.read_csv(folder / "SRU_data.txt", sep=r"\s+", nrows=SULFUR_RUNS)
    return _table(rows.iloc[:, :5].add_prefix("flow_").assign(y=rows.iloc[:, 6]))


def _tablets(folder: Path) -> Plant:
    rows = pd.read_csv(folder / "Process.csv", sep=";").sort_values("batch")
    sensors = rows.iloc[:, 2:-6]  # the last six columns are lab results
    return _table(sensors.assign(context=rows["code"].astype(str), y=rows["Drug release average (%)"]))


def _hydraulic(folder: Path) -> Plant:
    runs = _table(pd.read_parquet(folder / "runs.parquet", columns=["context", "y"])).runs
    traces = pd.read_parquet(folder / "traces.parquet")
    number, offset = traces.pop("run"), pd.to_timedelta(traces.pop("t").astype(float), "s")
    runs["ended_at"] += offset.groupby(number).max()
    labels = runs.loc[number, ["run", "at", "regime"]].set_axis(traces.index)
    samples = labels.assign(at=labels["at"] + offset).join(traces)
    by_run = traces.groupby(number)
    part = by_run.cumcount() * PARTS // number.map(by_run.size())
    features = by_run.agg(["mean", "std", "min", "max", "median"])
    parts = traces.groupby([number, part]).mean().unstack()
    return Plant(runs, features, {"time": "at", "context": "regime"}, runs[["run", "y"]], samples, parts)


def _etch(folder: Path) -> Plant:
    samples = pd.read_parquet(folder / "traces").groupby("experiment_key")
    sites = pd.read_csv(folder / "Si_Oxide_etch_89_points.csv").rename(columns={"si_etch": "y"})
    runs = samples["sampled_at"].agg(at="min", ended_at="max")
    runs = runs.assign(regime="", y=sites.groupby("experiment_key")["y"].mean())
    features = samples.agg(["mean", "std", "min", "max"]).drop(columns="sampled_at", level=0)
    sensors = {"path": [folder / "traces/*"], "time": "sampled_at"}
    return Plant(runs.reset_index(), features, sensors, sites[["experiment_key", "X", "Y", "y"]])


def _cmp(folder: Path) -> Plant:
    key = ["WAFER_ID", "STAGE"]
    files = map(pd.read_parquet, sorted(folder.glob("traces/*")))
    samples = pd.concat([rows for rows in files if not rows.empty], ignore_index=True)
    rates = pd.concat(map(pd.read_csv, folder.glob("metrology/*.csv"))).rename(
        columns={"AVG_REMOVAL_RATE": "y"}
    )
    by_run = samples.groupby(key)
    runs = by_run["TIMESTAMP"].agg(at="min", ended_at="max").apply(pd.to_datetime, unit="s")
    runs["regime"] = runs.index.get_level_values("STAGE") + np.where(
        by_run["CHAMBER"].min() > 3, "456", "123"
    )
    runs["y"] = rates.set_index(key)["y"].where(lambda rate: rate < 20 * rate.median())
    runs = runs.sort_values(["at", *key])
    by_step = samples.iloc[:, 6:].groupby([*(samples[name] for name in key), (samples["CHAMBER"] - 1) % 3])
    features = by_step.agg(["mean", "std", "min", "max", "median"]).unstack().reindex(runs.index)
    sensors = {"path": [folder / "traces/*"], "time": "TIMESTAMP", "context": "STAGE"}
    sensors |= {"step": "CHAMBER", "tool": "CHAMBER", "ignore": ["MACHINE_ID", "MACHINE_DATA"]}
    return Plant(runs.reset_index(), features, sensors, rates)
