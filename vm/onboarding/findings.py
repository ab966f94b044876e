"""What an engineer should know about the inputs before trusting estimates made from them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from vm.history.routes import usual_routes
from vm.ingest.formats.contract import STRAY_SHARE
from vm.schemas.inputs import RUNS
from vm.schemas.names import Feature, shown, some
from vm.store.lookup import is_in

# No tool sensor tracks a measurement this closely; a result that was joined into the sensor files does.
_COPY_CORRELATION = 0.995
_FEWEST_RUNS = 10
_SHUTDOWN = pd.Timedelta(days=30)  # a tool may well stand still for this long


@dataclass(frozen=True)
class Findings:
    """The findings sum up the inputs. `targets` has a row per measured name, and `tools` one per tool."""

    runs: int
    samples: int
    first_at: pd.Timestamp
    last_at: pd.Timestamp
    sensors: list[str]
    categories: list[str]
    steps: list[str]
    targets: pd.DataFrame
    tools: pd.DataFrame
    warnings: list[str]


def examine(
    runs: pd.DataFrame,
    measurements: pd.DataFrame,
    names: tuple[str, ...],
) -> Findings:
    """Describe the runs and measurements tables."""
    last_versions = (
        runs[["run_id", "ended_at"]].sort_values("ended_at").drop_duplicates("run_id", keep="last").index
    )
    run_rows = runs[list(RUNS.columns)].loc[last_versions]
    features = {name: Feature.parse(name) for name in runs.columns if name not in RUNS.columns}
    numeric = {name: f.sensor for name, f in features.items() if f.sensor and f.statistic != "category"}
    latest = measurements.dropna(subset="run_id").sort_values("sequence")
    latest = latest.drop_duplicates(["run_id", "target"], keep="last")
    results = latest[latest["role"] == "target"]

    targets = latest.groupby("target")["value"].agg(["count", "min", "median", "max"]).reindex(names)
    unmatched = measurements.loc[measurements["run_id"].isna(), "target"].value_counts()
    targets = targets.assign(
        count=targets["count"].fillna(0), unmatched=unmatched.reindex(names, fill_value=0)
    )
    is_measured = pd.Series(is_in(run_rows["run_id"], results["run_id"]), run_rows.index)
    run_rows = run_rows.assign(tool=run_rows["route"].map(usual_routes(run_rows["route"])))
    tools = is_measured.groupby(run_rows["tool"])
    tools = tools.agg(runs="size", measured="sum", share="mean").sort_values(
        "runs", ascending=False, kind="stable"
    )

    warnings = [f"No run has a value of {name}." for name in targets.index[targets["count"] == 0]]
    ordered = run_rows.sort_values(["started_at", "key"], ignore_index=True)
    for target, rows in results.groupby("target"):
        places = pd.Series(run_rows.index, run_rows["run_id"])[rows["run_id"]].to_numpy()
        values = pd.Series(rows["value"].to_numpy(), places).iloc[-1000:]
        if copies := _target_copies(runs.loc[values.index][list(numeric)], values.to_numpy()):
            sensors = some(sorted({numeric[name] for name in copies}))
            remedy = "Add any that are known only after metrology to sensors.ignore."
            warnings.append(f"Sensors that look like a copy of {target}: {sensors}. {remedy}")
    warnings += (
        _sensor_warnings(runs, features, is_measured) + _site_warnings(latest) + _clock_warnings(ordered)
    )
    return Findings(
        runs=len(run_rows),
        samples=int(run_rows["samples"].sum()),
        first_at=run_rows["started_at"].min(),
        last_at=run_rows["ended_at"].max(),
        sensors=sorted(set(numeric.values())),
        categories=sorted(f.sensor for f in features.values() if f.statistic == "category"),
        steps=sorted({f.step for f in features.values() if f.step}, key=lambda step: (len(step), step)),
        targets=targets.astype({"count": int}),
        tools=tools,
        warnings=warnings,
    )


def _target_copies(features: pd.DataFrame, target: np.ndarray) -> list[str]:
    """Return the features that rank the runs as the target does. One outlier cannot sway ranks."""
    # A copy rises, or falls, from nearly every run of the lower half to its counterpart in the upper.
    cells = features.to_numpy(float)
    order = np.argsort(target)
    half = len(target) // 2
    rises = cells[order[half : 2 * half]] - cells[order[:half]]
    ups, downs = (rises > 0).sum(axis=0), (rises < 0).sum(axis=0)
    is_suspect = np.minimum(ups, downs) <= 0.1 * (ups + downs)
    copies = []
    for name, column in zip(features.columns[is_suspect], cells.T[is_suspect], strict=True):
        both = ~np.isnan(column)
        if both.sum() >= _FEWEST_RUNS:
            ranks = [np.unique(side[both], return_inverse=True)[1] for side in (column, target)]
            if (
                min(r.max() for r in ranks) >= 2
                and abs(np.asarray(np.corrcoef(ranks))[0, 1]) >= _COPY_CORRELATION
            ):
                copies.append(name)
    return copies


def _sensor_warnings(
    runs: pd.DataFrame, features: Mapping[str, Feature], is_measured: pd.Series
) -> list[str]:
    """Warn of sensors that never change, that have stuck, or that only measured runs have.

    The trust check for stuck sensors lowers a wafer's trust, so it asks for more: a dozen varied readings in
    the same regime, and hardly any repeats.
    """
    by_sensor: dict[str, list[str]] = {}
    for name, feature in features.items():
        if feature.is_level:
            by_sensor.setdefault(feature.sensor, []).append(name)
    order = runs.loc[is_measured.index, "started_at"].sort_values().index
    measured = is_measured[order].to_numpy()
    recent = max(len(order) // 10, 2 * _FEWEST_RUNS)
    constant, stuck, with_results = [], [], []
    places = {
        name: place for place, name in enumerate(name for names in by_sensor.values() for name in names)
    }
    table = runs[list(places)].loc[order].to_numpy(float).T
    for sensor, names in by_sensor.items():
        levels = table[[places[name] for name in names]]
        is_given = ~np.isnan(levels).all(axis=0)
        given = levels[:, is_given]
        if given.shape[1] < _FEWEST_RUNS:
            continue
        if np.nanmin(given) == np.nanmax(given):
            constant.append(sensor)
        elif np.nanmin(given[:, -recent:]) == np.nanmax(given[:, -recent:]):
            before = np.fmax.reduce(given[:, :-recent])
            if len(np.unique(before)) > len(before) / 2:  # a set point also stands still, but always did
                stuck.append(sensor)
        if measured.mean() < 0.8 and measured[is_given].all():
            with_results.append(sensor)
    messages = {
        "Sensors that never change: {}.": constant,
        "Sensors that varied, but are stuck in the latest runs: {}.": stuck,
        "Sensors that only measured runs have: {}. Add any results to sensors.ignore.": with_results,
    }
    return [message.format(some(sorted(names), 10)) for message, names in messages.items() if names]


def _clock_warnings(ordered: pd.DataFrame) -> list[str]:
    """Warn of a few runs that lie further from all the others than those others span.

    `max_gap` sets aside early rows within one file. This looks across files, and at late runs too.
    """
    at = ordered["started_at"]
    if len(at) < _FEWEST_RUNS:
        return []
    gaps = at.diff()
    cut = int(gaps.idxmax())
    few, rest = sorted([ordered[:cut], ordered[cut:]], key=len)
    if gaps[cut] <= max(_SHUTDOWN, np.ptp(rest["started_at"])) or len(few) > STRAY_SHARE * len(at):
        return []
    runs = some(f"{shown(run.key)} ({run.started_at:%Y-%m-%d})" for run in few.itertuples())
    return [f"Runs that lie {gaps[cut].days:,} days from all the others: {runs}. Check the tool's clock."]


def _site_warnings(latest: pd.DataFrame) -> list[str]:
    warnings = []
    for target, sites in latest.groupby("target")["sites"]:
        usual = sites.mode().max()
        if short := int((sites < usual).sum()):
            warnings.append(
                f"{target}: {short:,} runs have fewer than the usual {usual} sites, down to {sites.min()}. "
                "Set min_sites to refuse such results."
            )
    return warnings
