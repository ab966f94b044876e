"""Process-order edges: two runs on one chain are linked with weight `exp(-gap / reach)`.

Those weights multiply along the chain, so a sum over all edges takes linear time.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from vm.learn.arrays import Floats, Ints, Mask, Singles
from vm.learn.features.sums import EdgeSums, sums_before

NEARBY = 6.0  # typical gaps: the reach of a run's neighbourhood, and the longest wait within a burst
_LONG_IDLE = 100.0  # typical gaps; taken to precede a strand's first run
_LAST_PLACE = 25  # in a lot or burst. Counting on would tell only where the chain happens to start.
_LEAST_WEIGHT = 0.01  # where neighbours weigh less than this, their mean fades to 0


class Chain:
    """Runs in time order, one strand for each value of `strand`."""

    def __init__(self, time: Floats, strand: Ints) -> None:
        self.order = np.lexsort((time, strand))
        self.place = np.argsort(self.order)
        time, strand = time[self.order], strand[self.order]
        self.gaps = np.full(len(time), np.inf)
        self.gaps[1:] = np.where(strand[1:] == strand[:-1], time[1:] - time[:-1], np.inf)

    def typical_gap(self, share: float = 0.5) -> float:
        """Return a quantile of the waits between runs, or 0 where the order is unknown."""
        waits = self.gaps[(self.gaps > 0) & np.isfinite(self.gaps)]
        return float(np.quantile(waits, share)) if len(waits) else 0.0

    def means(
        self, values: Singles, rows: Ints, reaches: Sequence[float], past_reaches: Sequence[float] = ()
    ) -> Iterator[Singles]:
        """Yield for each reach the mean of `values` around each of `rows`. A run weighs 1 in its own."""
        sums = self._sums(np.hstack([values, np.ones((len(values), 1), np.float32)]), rows)
        for number, reach in enumerate([*reaches, *past_reaches]):
            totals = sums.at(reach, is_past_only=number >= len(reaches))
            yield totals[:, :-1] / totals[:, -1:]

    def neighbours_mean(self, values: Singles, rows: Ints | slice = slice(None)) -> Singles:
        """Return for each of `rows` the mean of the other nearby runs' values that are not NaN."""
        is_known = ~np.isnan(values)
        both = np.hstack([np.where(is_known, values, 0), is_known])
        total, weight = np.hsplit(self._sums(both, rows).at(NEARBY) - both[rows], 2)
        return np.asarray(total / (weight + _LEAST_WEIGHT))

    def filled(self, values: Singles) -> Singles:
        """Replace each NaN by the neighbours' mean."""
        is_missing = np.isnan(values)
        rows, columns = (np.flatnonzero(is_missing.any(axis=axis)) for axis in (1, 0))
        if len(rows):
            values = values.copy()
            cells = np.ix_(rows, columns)
            means = self.neighbours_mean(values.take(columns, axis=1), rows)
            values[cells] = np.where(is_missing[cells], means, values[cells])
        return values

    def lagged(self, values: Singles, rows: Ints, lags: Sequence[int]) -> Iterator[Singles]:
        """Yield the mean of `values` over each window of earlier runs: from one lag, exclusive, to the next.

        A strand's first run stands in for those before it.
        """
        place = self.place[rows]
        start = self._bounds[0][self.place[rows]]
        sums = self._running(values)
        for nearest, farthest in zip([0, *lags], lags, strict=False):
            first = np.maximum(place - farthest, start)
            end = np.maximum(place - nearest, start + 1)
            yield ((sums[end] - sums[first]) / (end - first)[:, None]).astype(np.float32)

    def earlier(self, rows: Ints, delays: Ints) -> Ints:
        """Return for each of `rows` and `delays` the run that many before it, or its strand's end."""
        place = self.place[rows, None]
        return np.asarray(
            self.order[np.clip(place - delays, self._bounds[0][place], self._bounds[1][place] - 1)]
        )

    def rhythm(self, lot: Ints) -> Floats:
        """Return the logarithms of each run's idle time, recent load, and place in its lot or burst."""
        is_first = (self.gaps > NEARBY) | (np.diff(lot[self.order], prepend=lot[self.order[0]]) != 0)
        in_burst = np.minimum(np.arange(len(self.gaps)) - self._starts(is_first), _LAST_PLACE)
        idle = np.where(np.isfinite(self.gaps), self.gaps, _LONG_IDLE)
        load = self._sums(np.ones((len(idle), 1), np.float32), self.order).at(NEARBY, is_past_only=True)
        return np.column_stack([np.log1p(idle), np.log(load), np.log1p(in_burst)])[self.place]

    def steps(self, values: Floats) -> Floats:
        """Return each run's values minus the last known ones on its strand, or NaN where there are none."""
        before = self._carried(values)[self.place - 1]
        before[np.isinf(self.gaps[self.place])] = np.nan
        return np.asarray(values - before)

    def latest(self, values: Floats) -> Floats:
        """Return for each run the last values up to it on its strand that are not NaN."""
        return self._carried(values)[self.place]

    def nearby_means(self, values: Floats | Mask, runs: int) -> Floats:
        """Return the mean over each run and so many on either side of it, on its strand."""
        first = np.maximum(self.place - runs, self._bounds[0][self.place])
        end = np.minimum(self.place + runs + 1, self._bounds[1][self.place])
        sums = self._running(values)
        return np.asarray((sums[end] - sums[first]) / np.maximum(end - first, runs)[:, None])

    def differences(self, values: Floats | Singles, runs: Ints) -> tuple[Floats, Floats]:
        """Return the mean of each column's `runs` values from each run on, minus that of those before it.

        Also return the share of its full precision that each has, given gaps and the ends of strands. It
        takes two values on either side, so that one wild run is no difference.
        """
        is_known = np.isfinite(values)
        place = self.place[:, None]
        first = np.maximum(place - runs, self._bounds[0][place])
        end = np.minimum(place + runs, self._bounds[1][place])
        cells = np.array([first, np.broadcast_to(place, end.shape), end]) * len(runs) + np.arange(len(runs))
        sums, counts = (
            np.diff(self._running(table).take(cells), axis=0)
            for table in (np.where(is_known, values, 0), is_known)
        )
        counts[counts < 2] = np.nan
        before, after = sums / counts
        return after - before, np.sqrt(2 / runs / (1 / counts).sum(axis=0))

    @cached_property
    def _bounds(self) -> tuple[Ints, Ints]:
        """For each place in the order, the first place of its strand and that of the next."""
        is_start = np.isinf(self.gaps)
        ends = np.append(np.flatnonzero(is_start)[1:], len(is_start))
        return self._starts(is_start), ends[is_start.cumsum() - 1]

    def _running(self, values: np.ndarray) -> Floats:
        """Return the sums of the values before each place in the order, and then of all."""
        return sums_before(values[self.order])

    def _carried(self, values: Floats) -> Floats:
        """Return the values in the order, with each NaN replaced by the last number on its strand."""
        ordered = values[self.order]
        cells = np.flatnonzero((np.isnan(ordered) & np.isfinite(self.gaps)[:, None]).T)
        columns, places = np.divmod(cells, len(ordered))
        onsets = places[self._starts(np.diff(cells, prepend=0) > 1)]
        ordered[places, columns] = ordered[onsets - 1, columns]
        return ordered

    def _sums(self, values: Singles, rows: Ints | slice) -> EdgeSums:
        return EdgeSums(self.gaps, values[self.order], self.place[rows])

    @staticmethod
    def _starts(is_start: Mask) -> Ints:
        return np.maximum.accumulate(np.where(is_start, np.arange(len(is_start)), 0))
