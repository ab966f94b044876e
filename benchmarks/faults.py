"""Induced faults of a LAM 9600 metal etcher, named with nothing measured.

python benchmarks/faults.py DATA
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd

from vm.config import Config
from vm.pipeline import export, jobs


def main(folder: Path) -> None:
    sensors = {
        "path": [folder / "traces.parquet"],
        "key": "Wafer",
        "time": "Timestamp",
        "step": "Step Number",
    }
    with tempfile.TemporaryDirectory() as scratch:
        (results := Path(scratch, "results.csv")).write_text("Wafer,depth\n")
        metrology = {"path": [results], "targets": "depth"}
        config = Config.model_validate(
            {"name": "lam", "store": Path(scratch, "store"), "sensors": sensors, "metrology": metrology}
        )
        jobs.run(config)
        rows = export.estimates(config).merge(pd.read_csv(folder / "faults.csv"), how="left")
    is_named, is_faulty = rows["reason"].str.contains("tool fault"), rows["fault"].notna()
    print(rows.loc[is_named | is_faulty, ["Wafer", "fault", "reason"]].to_string(index=False))
    print(f"Faults named: {is_named[is_faulty].sum()} of {is_faulty.sum()}")
    print(f"False alarms: {is_named[~is_faulty].sum()} in {(~is_faulty).sum()}")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve() / "lam")
