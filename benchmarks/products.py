"""The time of a first run on a simulated step, against the numbers of wafers, products and targets.

python benchmarks/products.py
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from vm.config import Config
from vm.pipeline import export, jobs

SENSORS = 12
SHARE = 0.1
CASES = [  # wafers, products, targets
    (2_500, 125, 1), (10_000, 1, 1), (10_000, 125, 1), (10_000, 500, 1), (20_000, 500, 1),
    (2_500, 1, 10), (10_000, 1, 10), (20_000, 1, 10),
]  # fmt: skip


def simulate(wafers: int, products: int, targets: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the runs and their true values. A product's time sets its level, and effects scale with it."""
    rng = np.random.default_rng(0)
    product = rng.integers(products, size=wafers // 25).repeat(25)
    seconds = rng.uniform(20, 200, products)[product]
    X = rng.normal(size=(wafers, SENSORS))
    effects = X[:, :4] @ rng.normal(size=(4, targets)) + 0.3 * rng.normal(size=(wafers, targets))
    runs = pd.DataFrame(X).add_prefix("sensor_").assign(seconds=seconds, product=[f"P{n}" for n in product])
    runs = runs.assign(wafer=range(wafers), at=pd.date_range("2024-01-01", periods=wafers, freq="10min"))
    return runs, pd.DataFrame(5 * seconds[:, None] * (1 + 0.01 * effects)).add_prefix("y")


def first_run(wafers: int, products: int, targets: int) -> tuple[float, float]:
    """Return the seconds that it takes, and the RMS of its relative errors."""
    runs, truth = simulate(wafers, products, targets)
    shown = truth.sample(frac=SHARE, random_state=0)
    with tempfile.TemporaryDirectory() as scratch:
        runs.join(shown).to_parquet(path := Path(scratch, "runs.parquet"))
        sensors = {"path": [path], "layout": "summary", "key": "wafer", "time": "at", "context": "product"}
        top = {"name": "products", "timezone": "UTC", "store": Path(scratch, "store")}
        config = Config.model_validate(top | {"sensors": sensors, "metrology": {"targets": list(truth)}})
        started = time.perf_counter()
        jobs.run(config)
        seconds = time.perf_counter() - started
        rows = export.estimates(config).astype({"wafer": int})
    shares = (rows.pivot(index="wafer", columns="target", values="estimate") / truth - 1).drop(shown.index)
    return seconds, float(np.sqrt((shares**2).mean(axis=None)))


def main() -> None:
    first_run(500, 1, 1)  # which imports the libraries
    print("| Wafers | Products | Targets | `jobs.run` | RMS error |\n|---|---|---|---|---|")
    for wafers, products, targets in CASES:
        seconds, error = first_run(wafers, products, targets)
        print(f"| {wafers:,} | {products} | {targets} | {seconds:.1f} s | {error:.2%} |", flush=True)


if __name__ == "__main__":
    main()
