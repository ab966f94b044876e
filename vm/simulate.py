"""A seeded polishing line, for the tests and the benchmarks.

It behaves as real polishing data do: wafers come in bursts, neighbours in time are alike, wear
matters more than any one sensor, sensors are noisy and redundant, and part of the drift shows in none.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

__all__ = ["Fab", "simulate"]

_Floats = NDArray[np.float64]

_NOISE_NM = 2.0
_CYCLE_S = 240
_SAMPLE_S = 10
_PAD_LIFE = 260  # wafers; a new pad is the logged maintenance
_DRESSER_LIFE = 45
_IDENTITY = ["wafer", "lot", "tool", "recipe"]
_COUNTERS = ["pad_usage", "dresser_usage"]
# Each sensor's set point, its standard deviation, and how it reads force, speed, slurry and heat.
_SENSORS = {
    "head_pressure_kpa": (28.0, 0.4, (1.0, 0.0, 0.0, 0.0)),
    "ring_pressure_kpa": (41.0, 0.7, (0.9, 0.0, 0.0, 0.2)),
    "platen_speed_rpm": (93.0, 0.5, (0.0, 1.0, 0.0, 0.0)),
    "motor_current_a": (12.0, 0.3, (0.5, 0.7, -0.3, 0.0)),
    "slurry_flow_ml_min": (200.0, 4.0, (0.0, 0.0, 1.0, 0.0)),
    "slurry_pressure_kpa": (110.0, 2.0, (0.0, 0.0, 0.9, -0.2)),
    "pad_temperature_c": (46.0, 0.8, (0.2, 0.0, 0.0, 0.9)),
    "exhaust_pressure_pa": (250.0, 6.0, (0.0, 0.0, 0.0, 0.0)),
}
# Each step's samples, as shares of the run's level.
_STEPS = {"ramp": [0.0, 0.3, 0.6, 0.9], "polish": [1.03] + [1.0] * 9, "rinse": [0.4, 0.4, 0.4, 0.0]}

_CONFIG = """\
# A simulated polishing step. Relative paths start at this file.
name = "{name}"
timezone = "UTC"  # of timestamps that carry none
store = "store"

[sensors]
path = "sensors/*.parquet"
{layout}
key = ["wafer"]  # identifies a run
tool = "tool"  # runs on one tool share its drift
context = ["recipe"]
lot = "lot"

[metrology]
path = "metrology/*.parquet"
targets = ["thickness_nm"]
time = "measured_at"  # when the result became available

[specs.thickness_nm]  # a wafer within these limits is good
lower = {lower:.2f}
upper = {upper:.2f}
"""
_LAYOUTS = {
    "trace": 'layout = "trace"  # a row per sample\ntime = "sampled_at"\nstep = "step"',
    "summary": 'layout = "summary"  # a row per run\ntime = "processed_at"',
}
_MAINTENANCE = """
[maintenance]  # a row per pad change
path = "maintenance.csv"
time = "done_at"
tool = "tool"
"""


class _LazyTable:
    """A dataclass field that takes a table, or a function that builds it on first use."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, fab: object, owner: type) -> pd.DataFrame:
        if fab is None:
            raise AttributeError(self._name)  # tells the dataclass that there is no default
        if callable(build := vars(fab)[self._name]):
            vars(fab)[self._name] = build()
        return vars(fab)[self._name]

    def __set__(self, fab: object, table: pd.DataFrame | Callable[[], pd.DataFrame]) -> None:
        vars(fab)[self._name] = table


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fab:
    """What a line recorded, and what it would have measured. Alter it with `dataclasses.replace`.

    Attributes
    ----------
    traces
        A row per sample. Built on first use, which includes a `replace` that keeps it.
    summary
        A row per run, in process order. `processed_at` is the time of the run's last sample.
    metrology
        The measured wafers, in the order their results came.
    maintenance
        A row per pad change.
    truth
        What the measurement of every wafer would read, in the order of `summary`.
    noise_nm
        The standard deviation of the part of the thickness that nothing predicts.
    """

    traces: _LazyTable = _LazyTable()
    summary: pd.DataFrame
    metrology: pd.DataFrame
    maintenance: pd.DataFrame
    truth: pd.DataFrame
    noise_nm: float

    def write(
        self,
        folder: Path | str,
        *,
        name: str = "polish",
        layout: Literal["trace", "summary"] = "trace",
        maintenance_log: bool = False,
        extra_config: str = "",
    ) -> Path:
        """Write the files that a fab would export, and return the path of a config for them.

        The config names the maintenance log only with `maintenance_log`, and ends with the TOML
        tables in `extra_config`. A trace that spans midnight is split over two files.
        """
        folder = Path(folder)
        lower, upper = self.truth["thickness_nm"].quantile([0.015, 0.985])
        config = _CONFIG.format(name=name, layout=_LAYOUTS[layout], lower=lower - 0.01, upper=upper + 0.01)
        config += (_MAINTENANCE if maintenance_log else "") + (extra_config and f"\n{extra_config}\n")

        for kind in ("sensors", "metrology"):
            (folder / kind).mkdir(parents=True, exist_ok=True)
        table, time = (self.traces, "sampled_at") if layout == "trace" else (self.summary, "processed_at")
        for day, rows in table.groupby(table[time].dt.floor("D")):
            rows.to_parquet(folder / "sensors" / f"{day:%Y-%m-%d}.parquet", index=False)
        self.metrology.to_parquet(folder / "metrology" / "thickness.parquet", index=False)
        self.maintenance.to_csv(folder / "maintenance.csv", index=False)
        (folder / "vm.toml").write_text(config, encoding="utf-8")
        return folder / "vm.toml"


def simulate(
    *,
    wafers: int = 1200,
    seed: int = 0,
    share: float = 0.1,
    tools: int = 2,
    recipes: int = 2,
    start: str = "2025-01-06",
    independent: bool = False,
    maintenance_step: float = 1.0,
    extra_sensors: int = 0,
) -> Fab:
    """Run a polishing line, at about 70 wafers per tool and day.

    Parameters
    ----------
    share
        The share of wafers measured. They are picked at random, and results take about four hours.
    independent
        Make unmeasured wafers carry nothing: sensors are exact, and no drift, wear, lot, idle time or
        maintenance touches the thickness. The wear counters still count.
    maintenance_step
        How far each pad change moves the thickness, up and down in turn, in units of `noise_nm`.
        No sensor shows it. It adds to the effect of the fresh pad, which the counter does show.
    extra_sensors
        Further sensors, beyond the usual ten. They are redundant or irrelevant.
    """
    if min(wafers, tools, recipes) < 1 or not 0 <= share <= 1:
        raise ValueError("wafers, tools and recipes must be at least 1, and share between 0 and 1")
    # Separate streams, so that an option changes only what it is about.
    scheduling, process, sensing, sampling, tracing = np.random.SeedSequence(seed).spawn(5)
    runs = _schedule(np.random.default_rng(scheduling), wafers, tools, recipes)
    state, thickness = _polish(np.random.default_rng(process), runs, independent, maintenance_step)
    noise = 0.0 if independent else 0.7
    readings = _read_sensors(np.random.default_rng(sensing), runs, state, noise, extra_sensors)

    origin = pd.to_datetime(start, utc=True)
    names = {
        "wafer": _names("W", runs["second"].rank(method="first").astype(int) - 1),
        "lot": _names("L", runs["lot"]),
        "tool": _names("CMP", runs["tool"]),
        "recipe": _names("R", runs["recipe"]),
        "processed_at": origin + pd.to_timedelta(runs["second"], unit="s"),
    }
    line = pd.DataFrame(names | readings | {"thickness_nm": thickness})
    changes = line.loc[runs["has_new_pad"]]
    maintenance = changes[["tool"]].assign(done_at=changes["processed_at"] - pd.Timedelta(seconds=_CYCLE_S))
    line = line.sort_values("processed_at", kind="stable", ignore_index=True)
    summary = line.drop(columns="thickness_nm")
    truth = line[["wafer", "processed_at", "thickness_nm"]]
    return Fab(
        traces=partial(_trace, tracing, summary.copy(deep=False), noise),
        summary=summary,
        metrology=_measure(np.random.default_rng(sampling), truth, share),
        maintenance=maintenance.sort_values("done_at", ignore_index=True),
        truth=truth,
        noise_nm=_NOISE_NM,
    )


def _schedule(rng: np.random.Generator, wafers: int, tools: int, recipes: int) -> pd.DataFrame:
    """Deal lots to the tools. Rows are ordered by tool, then time."""
    lot = np.repeat(np.arange(wafers), rng.integers(4, 26, wafers))[:wafers]
    lots = lot[-1] + 1
    runs = pd.DataFrame({"lot": lot, "tool": lot % tools, "recipe": rng.integers(recipes, size=lots)[lot]})
    runs = runs.sort_values("tool", kind="stable", ignore_index=True)
    runs["slot"] = runs.groupby("lot").cumcount()
    runs["idle_s"] = rng.lognormal(np.log(9000), 1.0, lots)[runs["lot"]]
    gap = _CYCLE_S + rng.exponential(20, wafers) + runs["idle_s"].where(runs["slot"] == 0, 0)
    runs["second"] = gap.astype(int).groupby(runs["tool"]).cumsum()

    # Each tool starts part of the way through its consumables, and a pad is changed only between lots.
    count = runs.groupby("tool").cumcount()
    age = count + rng.integers(_PAD_LIFE // 2, size=tools)[runs["tool"]]
    runs["pad"] = (age - runs["slot"]) // _PAD_LIFE
    runs["pad_usage"] = runs.groupby(["tool", "pad"]).cumcount().where(runs["pad"] > 0, age)
    runs["dresser_usage"] = age % _DRESSER_LIFE
    runs["has_new_pad"] = (runs["pad"] > 0) & (runs["pad_usage"] == 0)
    return runs


def _polish(
    rng: np.random.Generator, runs: pd.DataFrame, independent: bool, maintenance_step: float
) -> tuple[_Floats, _Floats]:
    """Return the force, speed, slurry and heat that each wafer met, and the thickness left on it."""
    wafers = len(runs)
    thickness = 500 + rng.normal(0, _NOISE_NM, wafers)
    for name, spread in (("tool", 3.0), ("recipe", 8.0)):
        thickness += rng.normal(0, spread, runs[name].max() + 1)[runs[name]]
    state = rng.standard_t(6, (wafers, 4)) * 0.8  # heavy tails: now and then one wafer goes astray
    if not independent:
        state = 0.5 * state + 0.85 * np.column_stack([drift(rng, wafers, m) for m in (60, 150, 25, 10)])
        cold = (1 - np.exp(-runs["idle_s"] / 7200)) * np.exp(-runs["slot"] / 1.5)
        state[:, 3] -= 1.5 * cold.to_numpy()
        wear = 11 * (runs["pad_usage"] / _PAD_LIFE) ** 1.5 + 3 * runs["dresser_usage"] / _DRESSER_LIFE
        incoming = rng.normal(0, 1.2, runs["lot"].max() + 1)[runs["lot"]]
        unseen = 2 * drift(rng, wafers, 120) + incoming + maintenance_step * _NOISE_NM * (runs["pad"] % 2)
        thickness += (wear + unseen).to_numpy()
    force, speed, slurry, heat = state.T
    # Removal goes with force times speed, and more slurry helps only up to a point.
    removed = 2.6 * force + 1.4 * speed + 0.4 * force * speed + 2.4 * np.tanh(slurry) + 1.1 * heat
    return state, thickness - removed


def drift(rng: np.random.Generator, wafers: int, memory: int) -> _Floats:
    """Return an AR(1) series of unit variance that forgets its past over `memory` wafers."""
    shocks = rng.normal(size=wafers)
    shocks[1:] *= np.sqrt(2 * memory - 1)
    return np.asarray(pd.Series(shocks).ewm(alpha=1 / memory, adjust=False).mean())


def _read_sensors(
    rng: np.random.Generator, runs: pd.DataFrame, state: _Floats, noise: float, extra_sensors: int
) -> dict[str, _Floats]:
    readings = {name: runs[name].to_numpy(float) for name in _COUNTERS}
    tool, recipe = runs["tool"].to_numpy(), runs["recipe"].to_numpy()
    for number in range(len(_SENSORS) + extra_sensors):
        if number < len(_SENSORS):
            name, (set_point, spread, usual) = list(_SENSORS.items())[number]
            response = np.array(usual)
        else:
            name = f"sensor_{number - len(_SENSORS) + 1:03}"
            set_point = 100.0
            spread = 1.0
            response = rng.normal(0, 0.7, 4) * (rng.random(4) < 0.25)
        offset = rng.normal(0, 1, tool.max() + 1)[tool] + rng.normal(0, 3, recipe.max() + 1)[recipe]
        error = rng.normal(0, noise if response.any() else 1.0, len(runs))
        readings[name] = set_point + spread * (state @ response + offset + error)
    return readings


def _trace(seed: np.random.SeedSequence, summary: pd.DataFrame, noise: float) -> pd.DataFrame:
    """Play each run's sensor levels through the steps of the recipe."""
    rng = np.random.default_rng(seed)
    steps = [step for step, shares in _STEPS.items() for _ in shares]
    profile = np.tile(np.concatenate(list(_STEPS.values())), len(summary))
    seconds_left = np.tile(np.arange(len(steps))[::-1] * _SAMPLE_S, len(summary))
    rows = summary.loc[summary.index.repeat(len(steps))].reset_index(drop=True)
    columns = {name: rows[name] for name in _IDENTITY}
    columns["step"] = np.tile(steps, len(summary))
    columns["sampled_at"] = rows["processed_at"] - pd.to_timedelta(seconds_left, unit="s")
    for name in summary.columns.drop([*_IDENTITY, "processed_at"]):
        jitter = 1 + rng.normal(0, 0.01 * noise, len(rows))
        columns[name] = rows[name] if name in _COUNTERS else rows[name] * profile * jitter
    return pd.DataFrame(columns).sort_values("sampled_at", kind="stable", ignore_index=True)


def _measure(rng: np.random.Generator, truth: pd.DataFrame, share: float) -> pd.DataFrame:
    """Pick the wafers to measure. A larger share keeps the picks of a smaller one."""
    wait_s = rng.lognormal(np.log(4 * 3600), 0.5, len(truth)).astype(int)
    results = truth.assign(measured_at=truth["processed_at"] + pd.to_timedelta(wait_s, unit="s"))
    picked = results.iloc[rng.permutation(len(truth))[: round(share * len(truth))]]
    return picked[["wafer", "measured_at", "thickness_nm"]].sort_values("measured_at", ignore_index=True)


def _names(prefix: str, numbers: pd.Series) -> pd.Series:
    return prefix + (numbers + 1).astype(str).str.zfill(len(str(numbers.max() + 1)))
