"""Tells a gross measurement, which nothing bears out, from a real excursion."""

import warnings

import numpy as np
import pandas as pd

from vm.config import Config
from vm.pipeline.history import History
from vm.pipeline.window import Window, load_window, spans
from vm.schemas.inputs import QUARANTINE
from vm.store import Store

_SUSPECT = 8.0  # robust standard deviations
_ABSURD = 100.0  # so far out that a few bad readings in a row do not excuse each other
_LASTING = 5  # measurements in a row that make any level real
_FEWEST = 5  # in a regime, for its own median to be the norm
_WITNESSES = 5  # the features that follow the target most closely


def screen(window: Window, target: str) -> pd.DataFrame:
    """The target's measurements in the window, each with a `reason` that is empty unless it is gross."""
    own = window.measurements[window.measurements["target"] == target]
    rows, values = own["row"].to_numpy(), own["value"].to_numpy()
    reasons = [""] * len(own)
    if len(own) >= 3:
        regime = window.regime[rows]
        norm, distance = _distances(values, regime)
        is_suspect = (np.abs(distance) > _SUSPECT) & (own["decision"] != "release").to_numpy()
        for i in np.flatnonzero(is_suspect):
            peers = np.flatnonzero(regime == regime[i])
            if _neighbours_agree(distance[peers], int(np.searchsorted(peers, i))):
                continue
            if not _sensors_agree(window, rows[i], distance[i], rows[~is_suspect], distance[~is_suspect]):
                reasons[i] = (
                    f"Gross: {values[i]:.6g} lies {abs(distance[i]):,.0f} standard deviations from the usual "
                    f"{norm[i]:.6g}, and neither the sensors nor the neighbouring measurements bear it out. "
                    "If it is real, run `vm release`."
                )
    return own.assign(reason=pd.array(reasons, dtype="str"))


def preview_gross(config: Config, store: Store) -> pd.DataFrame:
    """What screening would set aside, as quarantine rows."""
    history, now = History(config, store), pd.Timestamp.now("UTC")
    known = history.at(now, has_all_files=True)
    is_measured = known.runs["run_id"].isin(known.measurements["run_id"])
    found = []
    for span, own in spans(known, np.flatnonzero(is_measured), config.model.window):
        window = load_window(history, known, span)
        for target in config.metrology.all_targets:
            screened = screen(window, target)
            found.append(screened[(screened["reason"] != "") & screened["row"].isin(own)])
    if not found:
        return QUARANTINE.empty()
    return pd.concat(found).assign(kind="measurement", count=1, found_at=now)[list(QUARANTINE.columns)]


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


def _neighbours_agree(distances: np.ndarray, place: int) -> bool:
    ratio = distances / distances[place]
    stretch = np.cumsum(~((ratio > 1 / 3) & (ratio < 3)))
    streak = np.count_nonzero(stretch == stretch[place]) - (stretch[place] > 0)
    return bool(streak >= (_LASTING if abs(distances[place]) > _ABSURD else 2))


def _sensors_agree(
    window: Window, row: int, distance: float, rows: np.ndarray, distances: np.ndarray
) -> bool:
    """Whether a sensor that follows the target was itself far out, and far enough to explain the value."""
    if abs(distance) > _ABSURD or len(rows) < 3:
        return False
    scores = np.zeros_like(window.X)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # constant or missing features
        for label in np.unique(window.regime[[row, *rows]]):
            own = window.regime == label
            low, middle, high = np.nanquantile(window.X[own], [0.159, 0.5, 0.841], axis=0)
            scores[own] = np.nan_to_num(2 * (window.X[own] - middle) / (high - low), posinf=0, neginf=0)
    seen = scores[rows].clip(-3, 3)
    closeness = np.abs(distances.clip(-3, 3) @ seen) / np.maximum(np.linalg.norm(seen, axis=0), 1e-9)
    witnesses = np.argsort(-closeness.round(6), kind="stable")[:_WITNESSES]
    return bool((np.abs(scores[row, witnesses]) >= max(3, abs(distance) / 8)).any())
