"""Faults that are no outliers: a vanished or stuck sensor, a set point that moves, a trace cut short."""

import numpy as np

from vm.estimate.trust.levels import SensorLevels, difference
from vm.learn.arrays import Ints, Mask

_STUCK = 12  # runs with the very same reading
_STEADY = 25  # runs with the very same reading from the start, for a column to be a set point
_NEW = 30  # runs, for which a set point's new value is named
_FEWEST_READINGS = 10  # before a sensor can be missed
_RARE = 0.02  # of the runs; what begins more often than this is a habit
_FEW = 3  # times, which is never a habit
_MOST_MISSING = 0.2  # of a trace's usual levels


def is_missing(levels: SensorLevels) -> Mask:
    """Readings that are absent from a sensor which had been there, and seldom drops out.

    Dropouts are counted rather than runs, so that a long absence does not come to look usual.
    """
    missing = np.isnan(levels.values)
    for rows in levels.regimes if missing.any() else ():
        is_read = ~missing[rows]
        dropouts = (is_read[:-1] & ~is_read[1:]).sum(axis=0)
        is_steady = dropouts <= np.maximum(_RARE * is_read.sum(axis=0), _FEW)
        missing[rows] &= is_steady & (is_read.cumsum(axis=0) >= _FEWEST_READINGS)
    return np.asarray(missing)


def is_incomplete(levels: SensorLevels, samples: Ints) -> Mask:
    """Traces with under half the usual samples, or without many of the levels that most runs have."""
    usual, lacking = np.zeros((2, len(samples)))
    for rows in levels.regimes:
        usual[rows] = np.median(samples[rows])
        is_absent = np.isnan(levels.values[rows])
        is_expected = is_absent.mean(axis=0) < 0.1
        lacking[rows] = is_absent[:, is_expected].sum(axis=1) / max(is_expected.sum(), 1)
    return np.asarray((samples < usual / 2) | ((usual > 1) & (lacking > _MOST_MISSING)))


def is_stuck(levels: SensorLevels) -> Mask:
    """Readings that have stood still for many runs, of a sensor that until then hardly repeated itself."""
    stuck = np.zeros(levels.values.shape, dtype=bool)
    for rows in levels.regimes:
        is_read = ~np.isnan(levels.values[rows])
        is_repeat = (levels.moves[rows] == 0) & is_read
        is_repeat[0] = False
        streak = _streaks(is_repeat)
        readings, repeats = is_read.cumsum(axis=0) - streak, is_repeat.cumsum(axis=0) - streak
        stuck[rows] = (streak >= _STUCK) & (readings >= _STUCK) & (repeats <= _RARE * readings)
    return stuck


def may_be_stuck(levels: SensorLevels, rows: Ints) -> Mask:
    """The readings of `rows` that equal the last, and the one at which a streak would have begun. Few do."""
    before, values = np.tile(np.arange(len(levels.values)), (2, 1)), levels.values[rows]
    for peers in levels.regimes:
        before[0, peers[1:]], before[1, peers[_STUCK:]] = peers[:-1], peers[:-_STUCK]
    has_changed = np.abs(difference(values, levels.values[before[:, rows]])) > 0
    return np.asarray(~np.isnan(values) & ~has_changed.any(axis=0))


def has_moved(levels: SensorLevels) -> Mask:
    """The runs just after a set point first left its value, until it moves again."""
    moved = np.zeros(levels.values.shape, dtype=bool)
    for rows in levels.regimes:
        steady = np.flatnonzero(~levels[rows[:_STEADY]].moves.any(axis=0))
        regime = levels.select(steady)[rows]
        onset, place = (regime.moves != 0).argmax(axis=0), np.arange(len(rows))[:, None]
        is_set_point = (~np.isnan(regime.values) & (place < onset)).sum(axis=0) >= _STEADY
        # Among thousands of coarse columns, some are always moving for the first time.
        if len(np.unique(onset[is_set_point])) <= max(_RARE * len(rows), _FEW):
            columns = np.flatnonzero(is_set_point)
            readings, before = regime.filled[:, columns], regime.filled[0, columns]
            is_away, since = ~np.isclose(readings, before, rtol=1e-9, atol=0), place - onset[columns]
            moved[np.ix_(rows, steady[columns])] = is_away & (_streaks(is_away) > since) & (since < _NEW)
    return moved


def is_ongoing(levels: SensorLevels, is_lapsed: Mask) -> Mask:
    """The lapses that last up to their regime's newest run."""
    ongoing = np.zeros_like(is_lapsed)
    for rows in levels.regimes:
        ongoing[rows[::-1]] = np.logical_and.accumulate(is_lapsed[rows[::-1]])
    return ongoing


def _streaks(is_true: Mask) -> Ints:
    """For each row, how many rows up to it are true without a break."""
    place = np.arange(1, len(is_true) + 1, dtype=np.int32)[:, None]
    return np.asarray(place - np.maximum.accumulate(place * ~is_true))
