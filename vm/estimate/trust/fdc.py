"""Fault detection (FDC) from the sensors alone: each level's robust z-score against the tool's recent state.

The state is a running median. It follows drift and a lasting step, but not a fault that is over within
half its width.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.ndimage import median_filter

from vm.estimate.trust.levels import SensorLevels, cached_by_content, difference
from vm.learn.arrays import Floats, Ints, Mask
from vm.learn.features.scaling import RobustScaler, quantiles

_WIDTHS = (21, 61)  # runs; the first follows drift closely, and the second outlasts a whole faulty lot
_HISTORY = 2000  # runs from which the limits are learned
_RELEARNED = 128  # runs, after which they are learned again at the latest
_FEWEST_RUNS = 15  # in a regime, for it to have a state
_TRIMMED = 8.0  # median deviations; further ones are faults, of which a short history may hold many
_LIMIT = 5.5  # standard deviations
_ABOVE_TYPICAL = 1.75  # the least limit, in multiples of the median run's worst z-score
_ROUTINE_RUNS = 60  # what happens in so many runs, plus the share below, is the tool's habit
_ROUTINE_SHARE = 0.01
_STATE_VISITS = 4  # separate ones, with the share of the runs below, make a second state usual
_STATE_SHARE = 0.05
_STATE_WIDTH = 0.35  # of its distance from the first state; faults differ more in size


class Deviations(NamedTuple):
    """Each level minus the median of other runs in its regime. Near an end, those are the nearest runs."""

    around: Floats  # from the runs on both sides
    before: Floats  # from the runs before, as when the run was the newest
    after: Floats

    @classmethod
    def of(cls, levels: SensorLevels, width: int) -> Self:
        """Compute them over `width` runs. Nothing but a regime's last so many bears on its newest."""
        deviations = np.full((3, *levels.values.shape), np.nan)
        for rows in levels.regimes:
            if (count := len(rows)) >= _FEWEST_RUNS:
                half = min(width, count - 1) // 2
                values = levels.values[rows]
                # One long line is filtered many times faster than a table; its seams are never used.
                line = np.nan_to_num(levels.filled[rows]).T.ravel()
                medians = median_filter(line, 2 * half + 1).reshape(-1, count).T
                for side, shift in enumerate((0, -half - 1, half + 1)):
                    state = medians[(np.arange(count) + shift).clip(half, count - 1 - half)]
                    deviations[side, rows] = difference(values, state)
        return cls(*deviations)


@dataclass(frozen=True)
class ControlChart:
    """The deviations at which a level is out of control."""

    width: int
    limits: Floats  # (regimes, columns); infinite where a column is not charted

    @classmethod
    def fit(cls, levels: SensorLevels, deviations: Deviations, width: int) -> Self:
        _, before, after = deviations
        nearer = np.fmin(np.abs(before), np.abs(after))  # a lasting step inflates only one side
        scales = _noise_scales(nearer, levels)
        is_charted = ~np.isnan(before).all(axis=1)
        if not is_charted.any():
            return cls(width, scales * np.inf)

        def z_scores(sizes: Floats) -> Floats:
            return np.asarray(np.nan_to_num(sizes / scales[levels.regime])[is_charted])

        # Real sensors have heavy tails, and the worst of thousands is always far out.
        leeway = np.maximum(2 * _routine(z_scores(nearer), 1 / 4) / _LIMIT, 1)
        worst = (z_scores(np.abs(before)) / leeway).max(axis=1)
        limit = max(_LIMIT, float(_routine(worst, 1 / 2)), _ABOVE_TYPICAL * float(np.median(worst)))
        limits = limit * leeway * scales
        return cls(width, limits + _second_states(np.abs(deviations.around), limits, levels))

    def severity(self, deviations: Deviations, levels: SensorLevels) -> Floats:
        """Return each deviation as a multiple of its limit. Later runs can lower it, but never raise it."""
        size = np.minimum(np.abs(deviations.around), np.abs(deviations.before))
        return np.asarray(np.nan_to_num(size / self.limits[levels.regime]))


@dataclass(frozen=True)
class FaultDetector:
    """The charts that judge the runs from `start` on."""

    start: int
    rows: Ints  # of the runs that they were learned from
    charts: list[ControlChart]
    worst: Floats  # each of those runs' highest severity
    is_counter: Mask

    @classmethod
    def fit(cls, levels: SensorLevels, first: int | None = None) -> Self:
        """Learn the charts for the newest runs, whichever of them are asked about, or from before `first`.

        The limits are learned anew only when the runs have grown by about a tenth, so that one more run
        is judged at little cost.
        """
        count = len(levels.values)
        end = count - count % min(2 ** max(count.bit_length() - 4, 0), _RELEARNED)
        start = max((end if first is None else first) - _HISTORY, 0)
        states = [
            rows[:1] if rows[0] >= end else rows[rows < start][-max(_WIDTHS) :] for rows in levels.regimes
        ]
        rows = np.flatnonzero(np.bincount(np.concatenate([*states, np.arange(start, end)])))
        return cls(start, rows, *_learned(levels.values[rows], levels.regime[rows]))

    def severity(self, levels: SensorLevels, rows: Ints) -> Floats:
        """Return the highest severity on any chart, by row and column. From 1 it is a fault."""
        near, places = levels.since(rows, max(_WIDTHS) + 1)
        severities = [chart.severity(Deviations.of(near, chart.width), near)[places] for chart in self.charts]
        return np.asarray(np.max(severities, axis=0))


@cached_by_content
def _learned(values: Floats, regime: Ints) -> tuple[list[ControlChart], Floats, Mask]:
    """Return the charts, each run's highest severity on them, and which columns are counters."""
    levels = SensorLevels(values, np.empty(values.shape[1], object), regime)
    charts = []
    worst = np.zeros(len(values))
    for width in _WIDTHS:
        deviations = Deviations.of(levels, width)
        charts.append(ControlChart.fit(levels, deviations, width))
        worst = np.maximum(worst, charts[-1].severity(deviations, levels).max(axis=1, initial=0))
    return charts, worst, levels.is_counter


def _noise_scales(sizes: Floats, levels: SensorLevels) -> Floats:
    """Return the deviations' standard deviation by regime, which is infinite for what is not charted."""
    sizes = np.where(sizes > 0, sizes, np.nan)  # a tie says nothing of how far a coarse sensor moves
    for rows in levels.regimes:
        sizes[rows] = np.where(
            sizes[rows] > _TRIMMED * quantiles(sizes[rows], np.array([0.5])), np.nan, sizes[rows]
        )
    scales = RobustScaler.fit(np.vstack([sizes, -sizes]), np.tile(levels.regime, 2)).scales
    return np.where((scales > 0) & ~levels.is_counter, scales, np.inf)


def _second_states(sizes: Floats, limits: Floats, levels: SensorLevels) -> Floats:
    """Return, by regime and column, how far a second usual state reaches from the first; 0 if there is none.

    A matching network, for one, may settle at either of two points. It returns to each time and again.
    """
    reach = np.zeros(limits.shape)
    for rows in levels.regimes:
        regime = levels.regime[rows[0]]
        is_out = sizes[rows] > limits[regime] / 2
        columns = np.flatnonzero(is_out.sum(axis=0) >= max(_STATE_VISITS, _STATE_SHARE * len(rows)))
        far = np.where(is_out[:, columns], sizes[np.ix_(rows, columns)], np.nan)
        distance = quantiles(far, np.array([0.5]))[0]
        is_there = np.abs(far - distance) <= _STATE_WIDTH * distance
        visits = is_there[0] + (is_there[1:] & ~is_there[:-1]).sum(axis=0)
        is_usual = (visits >= _STATE_VISITS) & (is_there.mean(axis=0) >= _STATE_SHARE)
        reach[regime, columns] = (1 + _STATE_WIDTH) * distance * is_usual
    return reach


def _routine(z: Floats, most: float) -> Floats:
    """Return the size that is reached too often to be an exception, but by at most the share `most`."""
    rank = min(_ROUTINE_RUNS + int(_ROUTINE_SHARE * len(z)), int(most * len(z)))
    return np.asarray(np.partition(z, -rank, axis=0)[-rank])
