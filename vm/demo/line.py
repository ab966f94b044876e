"""A simulated line on which oxide is deposited and then polished, with the troubles of a real one.

The polisher deals each lot's wafers to its chambers in turn, and a controller sets the polish time for each
product. Chamber B's slurry flow sags, chamber D is new and polishes too slowly, and one wafer meets too much
pressure. The sensors are noisy, and a part of the drift shows in none of them.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from vm.simulate import drift

__all__ = ["NEW_CHAMBER", "PRODUCTS", "Line", "simulate_line"]

PRODUCTS = pd.DataFrame(
    {"nominal_nm": [500, 420, 650], "removal_nm": [300, 260, 380], "share": [0.5, 0.3, 0.2]},
    index=["LOGIC", "SRAM", "POWER"],
)
NEW_CHAMBER = "D"

_LOT_SIZE = 25
_CYCLE_S = 240
_PAD_LIFE = 260  # wafers
_RATE_NM_S = 5.0
_NOISE_NM = 1.5  # the part of the thickness that nothing predicts
_CONTROLLER_WEIGHT = 0.3
_CHAMBER_RATES = {"A": 1.002, "B": 1.0, "C": 0.997, NEW_CHAMBER: 0.975}
_NEW_CHAMBER_FROM = 0.75  # these three are shares of the lots
_SAG_FROM = 0.55
_FAULT_AT = 0.95
_SAG = 0.12  # of the slurry flow, by the last lot
# Each condition's set point, its relative standard deviation, and the wafers over which it forgets its past.
_CONDITIONS = {
    "head_pressure_kpa": (28.0, 0.006, 40),
    "platen_speed_rpm": (93.0, 0.003, 100),
    "slurry_flow_ml_min": (200.0, 0.015, 25),
    "pad_temperature_c": (46.0, 0.015, 10),
}
_SENSOR_NOISE = 0.7  # of a condition's own standard deviation


@dataclass(frozen=True, eq=False, repr=False)
class Line:
    """What happened on the line. Both tables have a row per wafer, in the order of polishing.

    Attributes
    ----------
    deposition, polish
        The sensors' levels, and the true `thickness_nm` after the step. `measured_at` is when the gauge
        gave it, and is null for a wafer that was not measured.
    """

    deposition: pd.DataFrame
    polish: pd.DataFrame


def simulate_line(rng: np.random.Generator, *, lots: int, end: pd.Timestamp) -> Line:
    """Run about three lots a day through both steps, so that the last wafer is polished at `end`."""
    runs = _schedule(rng, lots, end)
    deposition = _deposit(rng, runs)
    return Line(deposition, _polish(rng, runs, deposition["thickness_nm"]))


def _schedule(rng: np.random.Generator, lots: int, end: pd.Timestamp) -> pd.DataFrame:
    """Give each wafer its product, chamber and time, and have one of each lot and chamber measured."""
    lot, slot = np.divmod(np.arange(lots * _LOT_SIZE), _LOT_SIZE)
    progress = lot / (lots - 1)
    chambers = np.where(progress < _NEW_CHAMBER_FROM, len(_CHAMBER_RATES) - 1, len(_CHAMBER_RATES))
    idle_s = rng.lognormal(np.log(6 * 3600), 0.5, lots)
    idle_s[-1] = 600  # the last lot is held back from the exports, which should still be fresh
    seconds = np.cumsum(_CYCLE_S / chambers + np.where(slot == 0, idle_s[lot], 0))
    runs = pd.DataFrame(
        {
            "wafer": [f"L{number + 101}-{place + 1:02}" for number, place in zip(lot, slot, strict=True)],
            "lot": [f"L{number + 101}" for number in lot],
            "product": rng.choice(PRODUCTS.index, lots, p=PRODUCTS["share"])[lot],
            "chamber": np.array(list(_CHAMBER_RATES))[(lot + slot) % chambers],
            "processed_at": end - pd.to_timedelta((seconds[-1] - seconds).round(), unit="s"),
            "progress": progress,
        }
    ).join(PRODUCTS[["nominal_nm", "removal_nm"]], on="product")

    worn = runs["chamber"].map({"A": 30, "B": 190, "C": 110, NEW_CHAMBER: 0})
    runs["pad_usage"] = (worn + runs.groupby("chamber").cumcount()) % _PAD_LIFE
    runs["measured_at"] = _measure(rng, runs, ["lot", "chamber"])
    return runs


def _measure(rng: np.random.Generator, runs: pd.DataFrame, one_of_each: list[str]) -> pd.Series:
    """Return the times of the results. A lot reaches the gauge about three hours after its last wafer."""
    lots = runs.groupby("lot")
    wait_s = rng.lognormal(np.log(3 * 3600), 0.4, lots.ngroups).round()[lots.ngroup()]
    measured_at = lots["processed_at"].transform("max") + pd.to_timedelta(wait_s, unit="s")
    return measured_at.loc[runs.groupby(one_of_each).sample(random_state=rng).index].reindex(runs.index)


def _deposit(rng: np.random.Generator, runs: pd.DataFrame) -> pd.DataFrame:
    """Deposit each wafer's oxide eight hours before it is polished."""
    wafers = len(runs)
    power, flow, heat = (_wander(rng, wafers, memory) for memory in (60, 20, 150))
    lot = pd.factorize(runs["lot"])[0]
    unseen = 0.8 * drift(rng, wafers, 200) + rng.normal(0, 0.8, lot.max() + 1)[lot]
    excess = 2.0 * power + 1.4 * flow - 0.8 * heat + unseen + rng.normal(0, 0.8, wafers)
    power, flow, heat = np.array([power, flow, heat]) + rng.normal(0, 0.5, (3, wafers))
    deposition = runs[["wafer", "lot", "product"]].assign(
        tool="CVD1",
        processed_at=runs["processed_at"] - pd.Timedelta(hours=8),
        rf_power_w=750 + 4 * power,
        silane_flow_sccm=120 + 0.8 * flow,
        heater_temperature_c=400 + 1.5 * heat,
        pressure_torr=rng.normal(2.7, 0.01, wafers),
        thickness_nm=runs["nominal_nm"] + runs["removal_nm"] + excess,
    )
    return deposition.assign(measured_at=_measure(rng, deposition, ["lot"]))


def _polish(rng: np.random.Generator, runs: pd.DataFrame, incoming_nm: pd.Series) -> pd.DataFrame:
    """Polish by Preston's law: the rate goes with pressure times speed. It falls as the pad wears."""
    wafers = len(runs)
    by_chamber = runs.groupby("chamber")["pad_usage"]
    actual = pd.DataFrame(
        {
            name: 1 + spread * by_chamber.transform(lambda rows, n: _wander(rng, len(rows), n), memory)
            for name, (_, spread, memory) in _CONDITIONS.items()
        }
    )  # as shares of the set points
    sag = _SAG * (runs["progress"] - _SAG_FROM).clip(lower=0) / (1 - _SAG_FROM)
    actual["slurry_flow_ml_min"] -= sag.where(runs["chamber"] == "B", 0)
    actual.loc[runs["progress"].ge(_FAULT_AT).idxmax() + _LOT_SIZE // 2, "head_pressure_kpa"] += 0.06
    actual["pad_temperature_c"] -= 0.02 * (runs.groupby(["lot", "chamber"]).cumcount() == 0)  # a cold pad

    pressure, speed, slurry, heat = (actual[name] for name in _CONDITIONS)
    wear = 1.01 - 0.025 * (runs["pad_usage"] / _PAD_LIFE) ** 1.5
    unseen = 1 + 0.004 * by_chamber.transform(lambda rows: drift(rng, len(rows), 120))
    rate = _RATE_NM_S * runs["chamber"].map(_CHAMBER_RATES) * wear * unseen
    rate *= pressure * speed * slurry**0.3 * heat**0.2

    before_nm = incoming_nm + rng.normal(0, _NOISE_NM, wafers)
    seconds = _control(runs, before_nm, rate)
    readings = {
        name: set_point * (actual[name] + rng.normal(0, _SENSOR_NOISE * spread, wafers))
        for name, (set_point, spread, _) in _CONDITIONS.items()
    }
    friction = pressure * speed / slurry**0.15
    planar_nm = runs["nominal_nm"] + 0.4 * runs["removal_nm"]
    return runs.drop(columns=["progress", "removal_nm"]).assign(
        **readings,
        motor_current_a=12 * (friction + rng.normal(0, 0.006, wafers)),
        exhaust_pressure_pa=rng.normal(250, 6, wafers),
        planar_after_s=(before_nm - planar_nm) / rate + rng.normal(0, 1, wafers),
        polish_time_s=seconds,
        thickness_nm=before_nm - rate * seconds,
    )


def _control(runs: pd.DataFrame, before_nm: pd.Series, rate: pd.Series) -> pd.Series:
    """Return the polish times that an EWMA controller sets, lot by lot, from the results that have come.

    It keeps one offset for each product, and so cannot make up for a single chamber.
    """
    seconds = runs["removal_nm"] / _RATE_NM_S
    uncorrected_nm = before_nm - rate * seconds - runs["nominal_nm"]
    for _, lot in runs.groupby("lot"):
        is_known = (runs["measured_at"] < lot["processed_at"].min()) & (runs["chamber"] != NEW_CHAMBER)
        is_known &= runs["product"] == lot["product"].iloc[0]
        offset_nm = 0.0
        for error_nm in uncorrected_nm[is_known].groupby(runs["lot"]).mean():
            offset_nm += _CONTROLLER_WEIGHT * (error_nm - offset_nm)
        seconds[lot.index] += offset_nm / _RATE_NM_S
    return seconds.round(1)


def _wander(rng: np.random.Generator, wafers: int, memory: int) -> np.ndarray:
    """Return a series of about unit variance: slow drift, and heavy-tailed scatter from wafer to wafer."""
    return 0.85 * drift(rng, wafers, memory) + 0.4 * rng.standard_t(6, wafers)
