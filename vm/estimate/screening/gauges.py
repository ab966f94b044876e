"""A change of unit or gauge: measurements that jump to a far level and stay, while the sensors do not.

They are judged against the measurements before the jump, so the new level never becomes the norm by
outnumbering the old.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from vm.estimate.screening.outliers import ABSURD, LASTING
from vm.estimate.screening.sample import Sample, is_borne_out
from vm.history.window import Window
from vm.learn.arrays import Floats, Ints, Mask
from vm.learn.wafers import members
from vm.schemas.results import GAUGE_CHANGE

_FAR = 20.0  # standard deviations; a smaller step may be the process's, and is learned as a shift
_FEWEST_BEFORE, _FEWEST_AFTER = 8, 2
_JUMP = 6.0  # times the median change from one measurement to the next; half of it, if the value halves
_MOST_JUMPS = 5  # the largest are looked into
_APART = 3.0  # standard deviations, within which a value still passes for the old level


def gauge_changes(sample: Sample, sensors: Callable[[], Window]) -> dict[int, str]:
    """The reason for each measurement at such a level, by its run's row. Releasing one accepts them all."""
    for onset in _jumps(sample):
        before, after = sample[:onset], sample[onset:]
        norm, scale = before.norms(after.regime)
        z = _z_scores(after.values, norm, scale)
        is_changed = z * np.sign(z[0]) > _FAR / 2
        changed = after[is_changed]
        if not _is_lasting(z, is_changed, after.regime):
            continue
        if changed.is_released.any() or _has_cause(sensors(), before, changed.rows, z[is_changed]):
            return gauge_changes(after, sensors)
        if _keeps_its_spread(changed, norm[is_changed], scale[is_changed]):
            reasons = {
                int(row): (
                    f"{GAUGE_CHANGE}? {value:.6g} is one of a series far from the usual {usual:.6g}, and the "
                    "sensors show no cause. Convert the values in the file, or if the new level is real, run "
                    "`vm release` on one of them."
                )
                for row, value, usual in zip(changed.rows, changed.values, norm[is_changed], strict=True)
            }
            return reasons | gauge_changes(sample[~np.isin(sample.rows, changed.rows)], sensors)
    return {}


def _jumps(sample: Sample) -> list[int]:
    """Where a regime's value leaps and the next one does not leap back, in process order."""
    values, before, after = sample.values, np.full(len(sample), np.nan), sample.values.copy()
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
    """A value that is apart counts in the smaller of the two units, so a tenth is as far as ten times."""
    z = (values - norm) / scale
    is_shrunk = (np.abs(z) > _APART) & (values * norm > 0) & (np.abs(values) < np.abs(norm))
    return np.asarray(z * np.divide(norm, values, out=np.ones(len(z)), where=is_shrunk))


def _is_lasting(z: Floats, is_changed: Mask, regime: Ints) -> bool:
    """An excursion may be as far out, but it ends. So a level that has ended must be absurd."""
    is_peer = regime == regime[0]
    streak = is_peer & (np.cumsum(is_peer & ~is_changed) == 0)
    limit, fewest = (_FAR, _FEWEST_AFTER) if streak.sum() == is_peer.sum() else (ABSURD, LASTING)
    return bool(streak.sum() >= fewest and np.median(np.abs(z[streak])) > limit)


def _keeps_its_spread(changed: Sample, norm: Floats, scale: Floats) -> bool:
    """An offset keeps the spread, and a unit scales it with the level. A process gone wild does neither."""
    level = pd.Series(changed.values).groupby(changed.regime).transform("median").to_numpy()
    factor = np.maximum(np.abs(np.divide(level, norm, out=np.ones(len(norm)), where=norm != 0)), 1)
    return bool(np.median(np.abs(changed.values - level) / (scale * factor)) < _APART)


def _has_cause(window: Window, before: Sample, rows: Ints, z: Floats) -> bool:
    """Whether a sensor that follows the target has moved with it, or a set point or a text column has."""
    earlier, later = window.X[: before.rows[-1] + 1], window.X[rows]
    has_moved = (earlier == earlier[0]).all(axis=0) & (np.abs(later - earlier[0]) > 0).all(axis=0)
    return bool(has_moved.any() or is_borne_out(window, before, rows, z, len(earlier)).mean() > 0.5)
