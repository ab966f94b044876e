"""Time `vm validate` against a plain pandas groupby, on simulated traces of the CMP data's shape.

python benchmarks/traces.py            # 9.7 million samples, then 100 million
python benchmarks/traces.py 1 9.7      # other sizes, in millions
"""

import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from measuring import command, measure

SAMPLES_PER_FILE = 970_000
SENSORS = 19
# pandas needs over 0.4 GB for each million samples.
LARGEST_FOR_PANDAS = 20

CONFIG = """
name = "traces"

[sensors]
path = "traces/*.parquet"
key = ["WAFER_ID", "STAGE"]
time = "TIMESTAMP"
step = "CHAMBER"
tool = "CHAMBER"
context = ["STAGE"]
ignore = ["MACHINE_ID", "MACHINE_DATA"]

[metrology]
path = "metrology/*.csv"
targets = ["RATE"]
"""
VALIDATE = command("validate", "vm.toml")
GROUPBY = """
import glob, pandas as pd
traces = pd.concat(map(pd.read_parquet, sorted(glob.glob("traces/*.parquet"))), ignore_index=True)
steps = traces.groupby(["WAFER_ID", "STAGE", "CHAMBER"])[list(traces.columns[6:])]
steps.agg(["mean", "std", "min", "max", "median"])
"""


def write_file(folder: Path, number: int) -> None:
    """Runs of about 340 samples, through three chambers of either line. The last goes on in the next file."""
    import numpy as np
    import pandas as pd

    random = np.random.default_rng(number)
    lengths = random.integers(60, 170, SAMPLES_PER_FILE // 100)
    visit = np.repeat(np.arange(len(lengths)), lengths)[:SAMPLES_PER_FILE]
    run = visit // 3
    wafer = np.where(run == run[-1], (number + 1) * 10_000, number * 10_000 + run)
    rows = {
        "MACHINE_ID": 2,
        "MACHINE_DATA": 1 + visit % 3,
        "TIMESTAMP": 481_000_000.333 + number * SAMPLES_PER_FILE + np.arange(SAMPLES_PER_FILE),
        "WAFER_ID": wafer,
        "STAGE": np.where(wafer % 2, "A", "B"),
        "CHAMBER": 1.0 + visit % 3 + 3 * (wafer % 5 > 0),
    }
    for sensor in range(SENSORS):
        level = random.normal(100, 5, len(lengths))[visit]
        if sensor < 6:  # wear counters move between runs only
            rows[f"USAGE_{sensor}"] = level.round(1)
        else:
            is_active = random.random(SAMPLES_PER_FILE) > 0.3
            rows[f"SENSOR_{sensor}"] = (level + random.normal(0, 1, SAMPLES_PER_FILE)).round(1) * is_active
    traces = pd.DataFrame(rows)
    traces.to_parquet(folder / f"traces/{number:03}.parquet")
    measured = traces[["WAFER_ID", "STAGE"]].drop_duplicates().iloc[1:-1:25]
    measured = measured.assign(RATE=random.normal(80, 5, len(measured)))
    measured.to_csv(folder / f"metrology/{number:03}.csv", index=False)


def main(millions: Sequence[float] = (9.7, 100)) -> None:
    print("| Million samples | vm validate | Peak | pandas groupby | Peak | Times as fast |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        folder, written = Path(scratch), 0
        (folder / "traces").mkdir()
        (folder / "metrology").mkdir()
        (folder / "vm.toml").write_text(CONFIG)
        for size in sorted(millions):
            numbers = range(written, max(round(size * 1e6 / SAMPLES_PER_FILE), 1))
            # In other processes, because a child's peak memory starts from its parent's.
            with ProcessPoolExecutor(2, get_context("spawn")) as pool:
                list(pool.map(write_file, [folder] * len(numbers), numbers))
            written, repeats = numbers.stop, range(3 if size <= LARGEST_FOR_PANDAS else 1)
            seconds, peak, _ = min(measure(VALIDATE, folder) for _ in repeats)
            peer = "not run | |"
            if size <= LARGEST_FOR_PANDAS:
                peer_seconds, peer_peak, _ = min(measure(GROUPBY, folder) for _ in repeats)
                peer = f"{peer_seconds:.1f} s | {peer_peak:.2f} GB | {peer_seconds / seconds:.1f}"
            print(f"| {size:g} | {seconds:.1f} s | {peak:.2f} GB | {peer} |", flush=True)


if __name__ == "__main__":
    main([float(size) for size in sys.argv[1:]] or (9.7, 100))
