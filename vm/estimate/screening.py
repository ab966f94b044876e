"""Sets aside measurements that nothing bears out: gross outliers, and those in another unit or gauge."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
import pandas as pd

from vm.estimate.meaning.equivalents import Interpreter
from vm.estimate.meaning.plans import plan_offsets
from vm.history.window import Window
from vm.learn.arrays import Floats, Ints, Mask, members
from vm.learn.features.scaling import RobustScaler
from vm.learn.wafers import code, combine
from vm.schemas.results import GAUGE_CHANGE

__all__ = ["screen", "usable_values"]

# What is usual
_FEWEST = 5  # measurements in a regime, for its own median to be the norm
_TRIMMED = 10.0  # median deviations; among a few values, one further out would set the scale

# Outliers
_SUSPECT = 8.0  # robust standard deviations
_ABSURD = 100.0  # so far out that a few bad readings in a row do not excuse each other
_LASTING = 5  # measurements in a row that are no outliers, however far out

# Changes of unit or gauge
_FAR = 20.0  # standard deviations; a smaller step may be the process's, and is learned as a shift
_FEWEST_BEFORE = 8
_FEWEST_AFTER = 2
_JUMP = 6.0  # times the median change from one measurement to the next; half of it, if the value halves
_MOST_JUMPS = 5  # the largest are looked into
_APART = 3.0  # standard deviations, within which a value still passes for the old level

# Confirmation by the sensors
_CLOSEST_FEATURES = 5  # those that follow the target most closely are consulted
_ALARM = 3.0  # the least z-score with which a feature confirms a measurement
_ALARM_SHARE = 1 / 8  # and its least share of the measurement's z-score


def screen(
    window: Window,
    target: str,
    with_sensors: Callable[[], Window] | None = None,
    sites: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """Return the target's measurements, each with a `reason` that is empty unless it is set aside.

    Each also gets its `equivalent`, which the models learn from, and the columns of the screening table.
    A bare window can leave loading its sensors to `with_sensors`, since they are seldom needed.
    """
    measurements = window.measurements[window.measurements["target"] == target]
    rows = measurements["row"].to_numpy()
    values = measurements["value"].to_numpy()
    if sites is not None:
        values = values - plan_offsets(measurements, window.runs["context"].to_numpy()[rows], sites)
    sensors = cache(with_sensors or (lambda: window))
    interpreter = Interpreter(window.runs, window.regime, sensors, rows.max(initial=-1) + 1)
    results = interpreter.counted_once(measurements.assign(equivalent=values))
    is_repeat = (results["reason"] != "").to_numpy()

    # A gauge that the files name may have any offset, so its results are judged among themselves.
    peers = combine(window.regime[rows], code(measurements["gauge"]))
    sample = _Sample(rows, values, peers, (measurements["decision"] == "release").to_numpy())[~is_repeat]
    reasons = _gauge_changes(sample, sensors)
    reasons |= _gross_outliers(sample[~np.isin(sample.rows, list(reasons))], sensors)
    results["reason"] += pd.array([reasons.get(row, "") for row in rows], dtype="str")
    return interpreter.on_one_scale(results, has_plans=sites is None)


def usable_values(screened: pd.DataFrame, runs: int, column: str = "equivalent") -> Floats:
    """Return the target as the models take it, or another column, with NaN where unmeasured or set aside."""
    is_usable = screened["reason"].array == ""
    y = np.full(runs, np.nan)
    y[screened["row"].to_numpy()[is_usable]] = screened[column].to_numpy()[is_usable]
    return y


@dataclass(frozen=True)
class _Sample:
    """A target's measurements, in process order."""

    rows: Ints  # in the window
    values: Floats
    regime: Ints
    is_released: Mask

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Mask | slice) -> Self:
        return type(self)(self.rows[which], self.values[which], self.regime[which], self.is_released[which])

    def norms(self, regime: Ints) -> tuple[Floats, Floats]:
        """Return the usual value and its robust standard deviation, for each of `regime`."""
        centres = {
            label: np.median(self.values[rows])
            for label, rows in members(self.regime).items()
            if len(rows) >= _FEWEST
        }
        overall = float(np.median(self.values))
        norm = np.full(len(regime), np.nan)
        # A regime with hardly any measurements may have a level of its own, so only size counts against it.
        scale = np.full(len(regime), max(abs(overall) / 2, self._scales(np.zeros(len(self), int))[0]))
        if centres:
            known = self[np.isin(self.regime, list(centres))]
            for label, size in known._scales(known.regime).items():
                norm[regime == label], scale[regime == label] = centres[label], size
        return np.where(np.isnan(norm), overall, norm), scale

    def _scales(self, regime: Ints) -> dict[int, float]:
        """Return each regime's scale: at least the gauge's resolution, so that rare values stay in."""
        deviation = np.abs(self.values - _medians(self.values, regime))
        typical = np.maximum(_medians(deviation, regime), np.median(deviation))
        central = np.where(deviation <= _TRIMMED * typical, self.values, np.nan)
        scaler = RobustScaler.fit(central[:, None], regime)
        size = np.abs(scaler.centres[:, 0])
        step = np.diff(np.unique(self.values)).min(initial=np.inf)
        resolution = np.nan_to_num(np.where(size > 0, np.minimum(step, size), step), posinf=1)
        return dict(zip(scaler.regimes.tolist(), np.maximum(scaler.scales[:, 0], resolution), strict=True))


def _gross_outliers(sample: _Sample, sensors: Callable[[], Window]) -> dict[int, str]:
    """Return the reason for each outlier that is no real excursion, by its run's row."""
    if len(sample) < 3:
        return {}
    norm, scale = sample.norms(sample.regime)
    z = (sample.values - norm) / scale
    is_suspect = (np.abs(z) > _SUSPECT) & ~sample.is_released
    suspects = np.flatnonzero(is_suspect)
    lonely = suspects[[not _neighbours_agree(z, sample.regime, i) for i in suspects.tolist()]]
    is_gross = np.abs(z[lonely]) > _ABSURD
    if not is_gross.all():
        is_gross |= ~_is_borne_out(sensors(), sample[~is_suspect], sample.rows[lonely], z[lonely])
    return {
        int(sample.rows[i]): (
            f"Gross outlier: {sample.values[i]:.6g} lies {abs(z[i]):,.0f} standard deviations from the usual "
            f"{norm[i]:.6g}, and neither the sensors nor the neighbouring measurements bear it out. "
            "If it is real, run `vm release`."
        )
        for i in lonely[is_gross]
    }


def _neighbours_agree(z: Floats, regime: Ints, suspect: int) -> bool:
    """Return whether enough measurements in a row lie about as far out as the suspect."""
    peers = np.flatnonzero(regime == regime[suspect])
    ratio = z[peers] / z[suspect]
    place = np.searchsorted(peers, suspect)
    is_alike = (ratio > 1 / 3) & (ratio < 3)
    stretch = np.cumsum(~is_alike)
    streak = np.count_nonzero(is_alike & (stretch == stretch[place]))
    return bool(streak >= (_LASTING if abs(z[suspect]) > _ABSURD else 2))


def _gauge_changes(sample: _Sample, sensors: Callable[[], Window]) -> dict[int, str]:
    """Return the reason, by row, for measurements that jump to a far level and stay while the sensors do not.

    They are judged against the measurements before the jump, so the new level never becomes the norm by
    outnumbering the old. Releasing one accepts them all.
    """
    for onset in _jumps(sample):
        before, after = sample[:onset], sample[onset:]
        norm, scale = before.norms(after.regime)
        z = _z_scores(after.values, norm, scale)
        is_changed = z * np.sign(z[0]) > _FAR / 2
        changed = after[is_changed]
        if not _is_lasting(z, is_changed, after.regime):
            continue
        if changed.is_released.any() or _has_cause(sensors(), before, changed.rows, z[is_changed]):
            return _gauge_changes(after, sensors)
        if _keeps_its_spread(changed, norm[is_changed], scale[is_changed]):
            reasons = {
                int(row): (
                    f"{GAUGE_CHANGE}? {value:.6g} is one of a series far from the usual {usual:.6g}, and the "
                    "sensors show no cause. Convert the values in the file, or if the new level is real, run "
                    "`vm release` on one of them."
                )
                for row, value, usual in zip(changed.rows, changed.values, norm[is_changed], strict=True)
            }
            return reasons | _gauge_changes(sample[~np.isin(sample.rows, changed.rows)], sensors)
    return {}


def _jumps(sample: _Sample) -> list[int]:
    """Find where a regime's value leaps and the next one does not leap back, in process order."""
    values = sample.values
    before = np.full(len(sample), np.nan)
    after = values.copy()
    for rows in members(sample.regime).values():
        before[rows[1:]], after[rows[:-1]] = values[rows[:-1]], values[rows[1:]]
    change = np.abs(values - before)
    size = np.minimum(change, np.abs(after - before)) * (1 + (np.abs(values) < np.abs(before) / 2))
    # Against the changes so far, since those in a larger unit would dwarf it.
    usual = pd.Series(change).expanding().median().shift(1).to_numpy()
    with np.errstate(invalid="ignore"):
        size /= np.maximum(usual, 1e-9 * np.fmax.reduce(change, initial=0))
    jumps = _FEWEST_BEFORE + np.flatnonzero(size[_FEWEST_BEFORE:] > _JUMP)
    return sorted(jumps[np.argsort(-size[jumps], kind="stable")[:_MOST_JUMPS]].tolist())


def _z_scores(values: Floats, norm: Floats, scale: Floats) -> Floats:
    """Return z-scores in the smaller of the two units, so that a tenth is as far out as ten times."""
    z = (values - norm) / scale
    is_shrunk = (np.abs(z) > _APART) & (values * norm > 0) & (np.abs(values) < np.abs(norm))
    return np.asarray(z * np.divide(norm, values, out=np.ones(len(z)), where=is_shrunk))


def _is_lasting(z: Floats, is_changed: Mask, regime: Ints) -> bool:
    """Return whether the new level lasts. One that has ended may be an excursion, unless it is absurd."""
    is_peer = regime == regime[0]
    streak = is_peer & (np.cumsum(is_peer & ~is_changed) == 0)
    limit, fewest = (_FAR, _FEWEST_AFTER) if streak.sum() == is_peer.sum() else (_ABSURD, _LASTING)
    return bool(streak.sum() >= fewest and np.median(np.abs(z[streak])) > limit)


def _keeps_its_spread(changed: _Sample, norm: Floats, scale: Floats) -> bool:
    """Return whether the spread fits an offset or a change of unit, and not a process gone wild."""
    level = pd.Series(changed.values).groupby(changed.regime).transform("median").to_numpy()
    factor = np.maximum(np.abs(np.divide(level, norm, out=np.ones(len(norm)), where=norm != 0)), 1)
    return bool(np.median(np.abs(changed.values - level) / (scale * factor)) < _APART)


def _has_cause(window: Window, before: _Sample, rows: Ints, z: Floats) -> bool:
    """Return whether a set point, a text column or a sensor that follows the target moved with it."""
    earlier, later = window.X[: before.rows[-1] + 1], window.X[rows]
    has_moved = (earlier == earlier[0]).all(axis=0) & (np.abs(later - earlier[0]) > 0).all(axis=0)
    return bool(has_moved.any() or _is_borne_out(window, before, rows, z, len(earlier)).mean() > 0.5)


def _medians(values: Floats, regime: Ints) -> Floats:
    """Return, for each value, the median of its regime."""
    medians = np.empty(len(values))
    for rows in members(regime).values():
        medians[rows] = np.median(values[rows])
    return medians


def _is_borne_out(
    window: Window, sound: _Sample, suspects: Ints, z: Floats, until: int | None = None
) -> Mask:
    """Mark the runs, measured `z` out, in which the features that follow the target were far out too.

    What is usual for a feature is learned from the runs before `until`, or up to the last measured one.
    """
    if not window.X.size or len(sound) < 3:
        return np.zeros(len(suspects), dtype=bool)
    until = until or int(np.append(sound.rows, suspects).max()) + 1
    scaler = RobustScaler.fit(window.X[:until], window.regime[:until])
    usual, seen = (
        np.nan_to_num(scaler.transform(window.X[rows], window.regime[rows]))
        for rows in (sound.rows, suspects)
    )
    norm, scale = sound.norms(sound.regime)
    usual = usual.clip(-3, 3)
    target = ((sound.values - norm) / scale).clip(-3, 3)
    closeness = np.abs(target @ usual) / np.maximum(np.linalg.norm(usual, axis=0), 1e-9)
    closest = np.argsort(-closeness.round(6), kind="stable")[:_CLOSEST_FEATURES]
    return np.asarray(np.abs(seen[:, closest]).max(axis=1) >= np.maximum(_ALARM, _ALARM_SHARE * np.abs(z)))
