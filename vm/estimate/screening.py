"""Tells a gross measurement, which nothing bears out, from a real excursion."""

import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd

from vm.history.window import Window

_SUSPECT = 8.0  # robust standard deviations
_ABSURD = 100.0  # so far out that a few bad readings in a row do not excuse each other
_LASTING = 5  # measurements in a row that make any level real
_FEWEST = 5  # in a regime, for its own median to be the norm
_WITNESSES = 5  # the features that follow the target most closely


def screen(window: Window, target: str, with_sensors: Callable[[], Window] | None = None) -> pd.DataFrame:
    """The target's measurements in the window, each with a `reason` that is empty unless it is gross.

    A bare window can leave loading its sensors to `with_sensors`, since they are seldom needed as witnesses.
    """
    own = window.measurements[window.measurements["target"] == target]
    rows, values = own["row"].to_numpy(), own["value"].to_numpy()
    reasons = [""] * len(own)
    if len(own) >= 3:
        regime = window.regime[rows]
        norm, distance = _distances(values, regime)
        is_suspect = (np.abs(distance) > _SUSPECT) & (own["decision"] != "release").to_numpy()
        lonely = [
            i for i in np.flatnonzero(is_suspect).tolist() if not _neighbours_agree(distance, regime, i)
        ]
        alarm = np.zeros(len(own))
        if any(abs(distance[i]) <= _ABSURD for i in lonely) and np.count_nonzero(~is_suspect) >= 3:
            witnesses = with_sensors() if with_sensors else window
            alarm = _sensor_alarm(witnesses, rows, np.where(is_suspect, 0, distance))
        for i in lonely:
            if abs(distance[i]) > _ABSURD or alarm[i] < max(3, abs(distance[i]) / 8):
                reasons[i] = (
                    f"Gross: {values[i]:.6g} lies {abs(distance[i]):,.0f} standard deviations from the usual "
                    f"{norm[i]:.6g}, and neither the sensors nor the neighbouring measurements bear it out. "
                    "If it is real, run `vm release`."
                )
    return own.assign(reason=pd.array(reasons, dtype="str"))


def usable_values(screened: pd.DataFrame, runs: int) -> np.ndarray:
    """The target as the models take it: NaN where unmeasured or gross."""
    y, usable = np.full(runs, np.nan), screened[screened["reason"] == ""]
    y[usable["row"]] = usable["value"]
    return y


def _distances(values: np.ndarray, regime: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each value's norm, and how many robust standard deviations from it the value lies."""
    groups = pd.Series(values).groupby(regime)
    is_known = groups.transform("size").to_numpy() >= _FEWEST
    norm = np.where(is_known, groups.transform("median"), np.median(values))
    deviation = np.abs(values - norm)
    # A regime with hardly any measurements may have a level of its own, so only size counts against it.
    scale = np.full(len(values), max(_robust_scale(deviation, norm), 0.5 * abs(np.median(values))))
    pooled = _robust_scale(deviation[is_known], norm[is_known]) if is_known.any() else 0
    for label in np.unique(regime[is_known]):
        own = regime == label
        scale[own] = max(_robust_scale(deviation[own], norm[own]), pooled if own.sum() < 30 else 0)
    return norm, (values - norm) / scale


def _robust_scale(deviation: np.ndarray, norm: np.ndarray) -> float:
    """From the median deviation; where a coarse gauge makes that 0, from the target's size."""
    return float(1.4826 * np.median(deviation) or 0.05 * np.abs(norm).max() or deviation.max() or 1)


def _neighbours_agree(distance: np.ndarray, regime: np.ndarray, suspect: int) -> bool:
    peers = np.flatnonzero(regime == regime[suspect])
    ratio, place = distance[peers] / distance[suspect], np.searchsorted(peers, suspect)
    is_alike = (ratio > 1 / 3) & (ratio < 3)
    stretch = np.cumsum(~is_alike)
    streak = np.count_nonzero(is_alike & (stretch == stretch[place]))
    return bool(streak >= (_LASTING if abs(distance[suspect]) > _ABSURD else 2))


def _sensor_alarm(window: Window, rows: np.ndarray, distance: np.ndarray) -> np.ndarray:
    """For each measured run, how far out the features that follow the target were."""
    if not window.X.size:
        return np.zeros(len(rows))
    scores = np.zeros((len(rows), window.X.shape[1]))
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # constant or missing features
        for label in np.unique(window.regime[rows]):
            own = window.regime[rows] == label
            low, middle, high = np.nanquantile(window.X[window.regime == label], [0.159, 0.5, 0.841], axis=0)
            scores[own] = np.nan_to_num(2 * (window.X[rows[own]] - middle) / (high - low), posinf=0, neginf=0)
    seen = scores.clip(-3, 3)
    closeness = np.abs(distance.clip(-3, 3) @ seen) / np.maximum(np.linalg.norm(seen, axis=0), 1e-9)
    witnesses = np.argsort(-closeness.round(6), kind="stable")[:_WITNESSES]
    return np.asarray(np.abs(scores[:, witnesses]).max(axis=1, initial=0))
