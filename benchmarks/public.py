"""The public data sets, taken in with all their measurements so that most can then be hidden.

docs/reference/figures.md says where each comes from, and how the folder is laid out.
"""

import copy
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from vm.config import Config
from vm.history.known import History
from vm.ingest import Intake
from vm.pipeline import jobs
from vm.schemas.inputs import MEASUREMENTS
from vm.store import Store


@dataclass(frozen=True)
class DataSet:
    config: Config
    store: Store  # in memory
    intake: Intake
    truth: pd.DataFrame  # the measurements in process order, with `started_at` and `is_gross`

    def draw(self, share: float, seed: int) -> pd.DataFrame:
        """Draw a random share of the measurements, and always the first gross one."""
        rows = np.random.default_rng(seed).choice(
            len(self.truth), round(share * len(self.truth)), replace=False
        )
        return self.truth.iloc[np.union1d(rows, np.flatnonzero(self.truth["is_gross"])[:1])]

    def showing(self, measurements: pd.DataFrame) -> Store:
        store = copy.deepcopy(self.store)
        store.replace(MEASUREMENTS, measurements[list(MEASUREMENTS.columns)])
        return store

    def scored(self, estimates: pd.DataFrame, *, after: str = "0D") -> pd.DataFrame:
        """Return the estimates that have a true `value`, from some time `after` the first run."""
        rows = estimates.merge(self.truth.loc[~self.truth["is_gross"], ["run_id", "value"]])
        return rows[rows["started_at"] >= estimates["started_at"].min() + pd.Timedelta(after)]


def load(name: str, data: Path) -> DataSet:
    with tempfile.TemporaryDirectory() as scratch:
        sections = _SECTIONS[name](data.resolve() / name, Path(scratch))
        config = Config.model_validate({"name": name, "store": Path(scratch, "store")} | sections)
        store = Store()
        intake = jobs.ingest(config, store)
    history = History(config, store)
    runs = history.versions.drop_duplicates("run_id")[["run_id", "started_at"]]
    truth = runs.merge(history.measurements)
    return DataSet(
        config, store, intake, truth.assign(is_gross=truth["value"] > 20 * truth["value"].median())
    )


def _cmp(folder: Path, _: Path) -> dict[str, object]:
    sensors = {
        "key": ["WAFER_ID", "STAGE"],
        "time": "TIMESTAMP",
        "step": "CHAMBER",
        "tool": "CHAMBER",
        "context": "STAGE",
    }
    return {
        "sensors": sensors | {"path": [folder / "traces/*"], "ignore": ["MACHINE_ID", "MACHINE_DATA"]},
        "metrology": {"path": [folder / "metrology/*.csv"], "targets": "AVG_REMOVAL_RATE"},
    }


def _etch(folder: Path, _: Path) -> dict[str, object]:
    return {
        "sensors": {"path": [folder / "traces/*"], "key": "experiment_key", "time": "sampled_at"},
        "metrology": {
            "path": [folder / "Si_Oxide_etch_89_points.csv"],
            "targets": "si_etch",
            "site": ["X", "Y"],
        },
    }


def _sulfur(folder: Path, scratch: Path) -> dict[str, object]:
    table = pd.read_csv(folder / "SRU_data.txt", sep=r"\s+")
    return _in_row_order(table.iloc[:, :5].add_prefix("flow_"), table.iloc[:, 6], scratch)


def _tablets(folder: Path, scratch: Path) -> dict[str, object]:
    table = pd.read_csv(folder / "Process.csv", sep=";").sort_values("batch")
    # The last six columns are lab results.
    return _in_row_order(table.iloc[:, 1:-6], table["Drug release average (%)"], scratch, context=("code",))


def _in_row_order(
    sensors: pd.DataFrame, target: pd.Series, scratch: Path, context: tuple[str, ...] = ()
) -> dict[str, object]:
    """Write a data set that has no times, with its rows ten minutes apart, and return its sections."""
    times = pd.date_range("2024-01-01", periods=len(sensors), freq="10min")
    runs = [f"R{number:06}" for number in range(len(sensors))]
    sensors.assign(run=runs, at=times, y=target).to_parquet(scratch / "runs.parquet", index=False)
    return {
        "sensors": {
            "path": [scratch / "runs.parquet"],
            "layout": "summary",
            "key": "run",
            "time": "at",
            "context": context,
        },
        "metrology": {"targets": "y"},
    }


_SECTIONS = {"cmp": _cmp, "etch": _etch, "sulfur": _sulfur, "tablets": _tablets}
