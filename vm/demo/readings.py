"""What the polisher and the gauge record of the simulated line: traces, and wafer maps."""

import numpy as np
import pandas as pd
from scipy.special import expit

from vm.simulate import drift

__all__ = ["maps", "traces"]

_SAMPLE_S = 3
_RAMP_S = 12
_RINSE_S = 12
_CONSTANTS = ["wafer", "lot", "product", "chamber", "nominal_nm", "polish_time_s", "pad_usage"]
_RINGS_MM = {0: 1, 50: 4, 100: 4, 145: 8}  # each radius, and its sites
_SITE_NOISE_NM = 1.2


def traces(rng: np.random.Generator, polish: pd.DataFrame) -> pd.DataFrame:
    """Return a row per sample of the three recipe steps: ramp, polish and rinse.

    The pad warms up while it polishes. The motor's current falls when the oxide has become flat, which is
    later on a thick wafer or a slow chamber. Only the trace's shape shows that moment.
    """
    samples = np.ceil((_RAMP_S + polish["polish_time_s"] + _RINSE_S) / _SAMPLE_S).astype(int)
    rows = polish.loc[polish.index.repeat(samples)].reset_index(drop=True)
    seconds_left = _SAMPLE_S * rows.groupby("wafer").cumcount(ascending=False)
    polished_s = _SAMPLE_S * rows.groupby("wafer").cumcount() - _RAMP_S
    phases = [polished_s < 0, polished_s < rows["polish_time_s"]]
    load = np.select(phases, [1 + polished_s / _RAMP_S, 1.0], 0.4)
    shapes = {
        "head_pressure_kpa": load,
        "platen_speed_rpm": load,
        "slurry_flow_ml_min": np.select(phases, [1.0, 1.0], 0.0),
        "pad_temperature_c": np.select(phases, [0.6, 1 - 0.4 * np.exp(-polished_s / 15)], 0.7),
        "motor_current_a": load * (1 - 0.2 * expit((polished_s - rows["planar_after_s"]) / 2)),
        "exhaust_pressure_pa": 1.0,
    }
    return rows[_CONSTANTS].assign(
        recipe_step=np.select(phases, ["ramp", "polish"], "rinse"),
        sampled_at=rows["processed_at"] - pd.to_timedelta(seconds_left, unit="s"),
        **{
            name: (rows[name] * shape * rng.normal(1, 0.005, len(rows))).round(2)
            for name, shape in shapes.items()
        },
    )


def maps(rng: np.random.Generator, polish: pd.DataFrame) -> pd.DataFrame:
    """Return a row per site of each measured wafer.

    The edge follows the pad's wear in part, and each chamber has a tilt. No sensor shows the rest.
    """
    points = np.concatenate(
        [r * np.exp(2j * np.pi * (np.arange(n) + r / 100) / n) for r, n in _RINGS_MM.items()]
    ).round()
    chamber, lot = (pd.factorize(polish[name])[0] for name in ("chamber", "lot"))
    edge = 3 + polish["pad_usage"] / 50 + rng.normal(0, 1.2, lot.max() + 1)[lot]
    edge += polish.groupby("chamber")["pad_usage"].transform(lambda usage: 1.5 * drift(rng, len(usage), 80))
    tilt = rng.normal(0, 1.5, chamber.max() + 1)[chamber] + rng.normal(0, 0.8, len(polish))

    radius = np.abs(points) / max(_RINGS_MM)
    shape = np.outer(edge, radius**4) + np.outer(tilt, points.real / max(_RINGS_MM))
    shape += rng.normal(0, _SITE_NOISE_NM, shape.shape)
    sites = pd.DataFrame({"x_mm": points.real, "y_mm": points.imag}).astype(int)
    rows = polish[["wafer", "measured_at", "thickness_nm"]].merge(sites, how="cross")
    rows["thickness_nm"] += (shape - shape.mean(axis=1, keepdims=True)).ravel()
    return rows.dropna().round({"thickness_nm": 2})
