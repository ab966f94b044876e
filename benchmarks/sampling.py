"""Replays the CMP data with one budget, spent by measure-next, at random, or on every Nth run.

python benchmarks/sampling.py DATA
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from public import load

from vm.history.known import History
from vm.history.series import LIVE, Series
from vm.pipeline.cutoff import Advancer
from vm.results.estimates import read_estimates
from vm.results.status import measure_next

ONE_IN = 20
EVERY = "12h"
POLICIES = ("measure-next", "random", "every Nth")
REPLAYS = 4  # each with other cut-offs, and other random or Nth runs


def replay(folder: Path, policy: str, seed: int) -> tuple[int, float]:
    """Return the count of wafers measured, and the MSE of all first estimates after two weeks."""
    data = load("cmp", folder)
    store = data.showing(data.truth[:0])
    rng = np.random.default_rng(seed)
    history = History(data.config, store)
    advancer = Advancer(data.config, store, Series(LIVE))
    ready = history.versions["ready_at"]
    # Only runs with a published measurement can be picked.
    truth = data.truth.set_index("run_id", drop=False).rename_axis(None)
    ready_at = history.versions.groupby("run_id")["ready_at"].max()[truth.index]
    cutoffs = pd.date_range(ready.min().ceil(EVERY), ready.max().ceil(EVERY), freq=EVERY, unit="us")
    for cutoff in cutoffs + (seed * pd.Timedelta(EVERY) / REPLAYS).as_unit("us"):
        advancer.advance(history, history.at(cutoff), has_picks=policy == "measure-next")
        budget = (ready_at <= cutoff).sum() // ONE_IN - len(history.measurements)
        new = list(truth.index[(ready_at <= cutoff) & (ready_at > cutoff - pd.Timedelta(EVERY))])
        wishes = list(rng.permutation(new))
        if policy == "every Nth":
            wishes = [run for run in truth.index[seed * ONE_IN // REPLAYS :: ONE_IN] if run in new] + wishes
        elif policy == "measure-next":
            wishes = [
                run for run in measure_next(data.config, store, 20)["run_id"] if run in truth.index
            ] + wishes
        picks = [run for run in dict.fromkeys(wishes) if run not in history.measurements.index][:budget]
        results = truth.loc[picks].assign(available_at=cutoff + data.config.metrology.delay)
        history.measurements = pd.concat([history.measurements, results[history.measurements.columns]])
    rows = data.scored(read_estimates(store, first=True), after="14D")
    return len(history.measurements), float(((rows["estimate"] - rows["value"]) ** 2).mean())


def main(folder: Path) -> None:
    print("| Policy | Wafers measured | Mean MSE | Its standard error | Each replay |\n|---|---|---|---|---|")
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        for policy in POLICIES:
            counts, errors = map(
                pd.Series, zip(*pool.map(partial(replay, folder, policy), range(REPLAYS)), strict=True)
            )
            each = ", ".join(f"{mse:.1f}" for mse in errors)
            print(
                f"| {policy} | {counts.mean():.0f} | {errors.mean():.1f} | {errors.sem():.1f} | {each} |",
                flush=True,
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
