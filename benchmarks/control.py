"""Closed-loop EWMA control of the simulated line: fed by the service, against late measurements alone.

python benchmarks/control.py [SEED...]
"""

import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from serving import as_json, run_job, service

from vm.config import load_config
from vm.pipeline import jobs
from vm.simulate import Fab, simulate

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from ewma import Controller, Ewma

HISTORY, CONTROLLED = 700, 560  # wafers: five days, and four
SHIFT, SHIFTED_FROM = (
    10.0,
    HISTORY + CONTROLLED // 4,
)  # nm that no sensor shows, and the first wafer that has them
KNOB = "polish_time_s"
RATE = -2.0  # nm for each second of it
DITHER = 4.0  # nm; the knob was varied this much in the history, so that its effect can be learned
GAIN = 1.1  # a correction does a tenth more than the controllers believe
WEIGHT = 0.5  # with the service; it was not tuned
LATE_WEIGHTS = np.arange(0.05, 1, 0.05)  # with late measurements, the best in hindsight is taken
TARGET = "thickness_nm"


def with_knob_and_shift(fab: Fab, seed: int) -> Fab:
    """Return the line with its shift, and with the knob among its sensors. Only the history has moved it."""
    number = np.arange(len(fab.summary))
    corrections = np.random.default_rng(seed).normal(0, DITHER, len(number)) * (number < HISTORY)
    added = pd.Series(GAIN * corrections + SHIFT * (number >= SHIFTED_FROM), fab.summary["wafer"])
    metrology = fab.metrology.assign(**{TARGET: fab.metrology[TARGET] + fab.metrology["wafer"].map(added)})
    truth = fab.truth.assign(**{TARGET: fab.truth[TARGET] + SHIFT * (number >= SHIFTED_FROM)})
    summary = fab.summary.assign(**{KNOB: setting(corrections)})
    return replace(fab, traces=pd.DataFrame(), summary=summary, metrology=metrology, truth=truth)


def setting(correction: ArrayLike) -> np.ndarray:
    return 60 + np.asarray(correction) / RATE


def timeline(fab: Fab) -> pd.DataFrame:
    """Return the runs and results after the history, in order. `nominal` is the regime's unshifted mean."""
    line = fab.summary[["wafer", "tool", "recipe"]].merge(fab.truth)
    unshifted = line[TARGET] - SHIFT * (line.index >= SHIFTED_FROM)
    line["nominal"] = unshifted.groupby([line["tool"], line["recipe"]]).transform("mean")
    runs = line.assign(at=line["processed_at"], is_run=True)[HISTORY:]
    results = line.merge(fab.metrology[["wafer", "measured_at"]].rename(columns={"measured_at": "at"}))
    events = pd.concat([runs, results.assign(is_run=False)]).sort_values("at", kind="stable")
    return events.assign(is_past=events["at"] < runs["at"].min())[events["at"] <= runs["at"].max()]


def on_late_measurements(events: pd.DataFrame, weight: float) -> float:
    controller = Ewma(weight)
    corrections = dict[str, float]()
    errors = []
    for event in events.itertuples():
        if event.is_run:
            corrections[event.wafer] = controller.correction(event.tool)
            errors.append(event.thickness_nm + GAIN * corrections[event.wafer] - event.nominal)
        else:
            unforeseen = (GAIN - 1) * corrections.get(event.wafer, 0)
            controller.update(event.tool, event.thickness_nm + unforeseen - event.nominal)
    return rms(errors)


def on_the_service(fab: Fab, events: pd.DataFrame, folder: Path) -> float:
    known = fab.metrology[fab.metrology["wafer"].isin(events.loc[events["is_past"], "wafer"])]
    history = replace(fab, summary=fab.summary[:HISTORY], metrology=known)
    config = history.write(folder, layout="summary")
    config.write_text(config.read_text().replace("[sensors]", f'[sensors]\ncontrols = ["{KNOB}"]'))
    jobs.run(load_config(config))
    runs = fab.summary.set_index("wafer", drop=False)
    readings = fab.metrology.set_index("wafer")[TARGET]
    corrections = dict[str, float]()
    errors = []
    with service(folder) as (client, _):
        controller = Controller(WEIGHT, client, "polish")
        for _, day in events[~events["is_past"]].groupby(pd.Grouper(key="at", freq="D")):
            for event in day.itertuples():
                if event.is_run:
                    corrections[event.wafer] = controller.correction(event.tool)
                    errors.append(event.thickness_nm + GAIN * corrections[event.wafer] - event.nominal)
                    run = runs.loc[[event.wafer]].assign(**{KNOB: setting(corrections[event.wafer])})
                    controller.on_run(
                        event.tool, json.loads(as_json(run)), event.nominal, corrections[event.wafer]
                    )
                else:
                    value = readings[event.wafer] + GAIN * corrections.get(event.wafer, 0)
                    result = {"wafer": event.wafer, "measured_at": event.at.isoformat(), TARGET: value}
                    controller.on_measurement(result)
            run_job(folder, client)
    return rms(errors)


def rms(errors: ArrayLike) -> float:
    return float(np.sqrt(np.mean(np.square(errors))))


def print_row(name: str, uncontrolled: float, late: float, served: float) -> None:
    sizes = " | ".join(f"{size:.2f} nm" for size in (uncontrolled, late, served))
    print(f"| {name} | {sizes} | {1 - served / late:.0%} | {1 - (served / late) ** 2:.0%} |", flush=True)


def main(seeds: list[int]) -> None:
    print("| Seed | No control | On late measurements | On the service | Less deviation | Less variance |")
    print("|---|---|---|---|---|---|")
    found = []
    for seed in seeds:
        fab = with_knob_and_shift(simulate(wafers=HISTORY + CONTROLLED, seed=seed), seed)
        events = timeline(fab)
        late = min(on_late_measurements(events, weight) for weight in LATE_WEIGHTS)
        with tempfile.TemporaryDirectory() as scratch:
            served = on_the_service(fab, events, Path(scratch))
        found.append((on_late_measurements(events, 0), late, served))
        print_row(str(seed), *found[-1])
    print_row("All", *map(rms, zip(*found, strict=True)))


if __name__ == "__main__":
    main([int(seed) for seed in sys.argv[1:]] or list(range(10)))
