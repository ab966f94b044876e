"""Process-order edges: two runs on one chain are linked with weight `exp(-gap / scale)`.

Those weights multiply along the chain, so a sum over all edges takes two linear passes.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy.linalg.lapack import dtbtrs

from vm.learn.arrays import Floats, Ints, Mask

_PAUSE = 6.0  # typical gaps; a longer wait ends a burst
_LONG_IDLE = 100.0


class Chain:
    """Runs in time order, one strand for each value of `strand`."""

    def __init__(self, time: Floats, strand: Ints) -> None:
        self.order = np.lexsort((time, strand))
        self._place = np.argsort(self.order)
        self.gaps = np.diff(time[self.order], prepend=-np.inf)
        self.gaps[1:][np.diff(strand[self.order]) != 0] = np.inf

    def typical_gap(self) -> float:
        """The median wait between runs; 0 where the order is unknown."""
        waits = self.gaps[(self.gaps > 0) & np.isfinite(self.gaps)]
        return float(np.median(waits)) if len(waits) else 0.0

    def total(self, values: Floats, scale: float, *, past_only: bool = False) -> Floats:
        """For each run, the sum of `values` over its strand, each weighted by its edge; its own by 1."""
        return self._sums(np.asfortranarray(values[self.order]), scale, past_only)[self._place]

    def means(self, values: Floats, rows: Ints, reaches: Iterable[tuple[float, bool]]) -> Iterator[Floats]:
        """For each `scale` and `past_only`, the `total` at `rows` divided by the sum of the weights."""
        ordered = np.ones((len(values), values.shape[1] + 1), order="F")
        ordered[:, :-1] = values[self.order]
        for scale, past_only in reaches:
            totals = self._sums(ordered, scale, past_only)[self._place[rows]]
            yield totals[:, :-1] / totals[:, -1:]

    def _sums(self, ordered: Floats, scale: float, past_only: bool) -> Floats:
        # Each pass is the solve of a bidiagonal system: past[i] = values[i] + decay[i] * past[i - 1].
        band = np.array([np.ones(len(ordered)), np.append(-np.exp(-self.gaps[1:] / scale), 0)])
        sums: Floats = dtbtrs(band, ordered, uplo="L", diag="U")[0]
        if not past_only:
            sums -= ordered
            sums += dtbtrs(band, ordered, uplo="L", diag="U", trans="T")[0]
        return sums

    def rhythm(self) -> Floats:
        """For each run, the logarithms of the idle time, the recent load, and its place in a burst."""
        position = np.arange(len(self.gaps))
        in_burst = position - np.maximum.accumulate(np.where(self.gaps > _PAUSE, position, 0))
        idle = np.where(np.isfinite(self.gaps), self.gaps, _LONG_IDLE)
        busy = self.total(np.ones((len(position), 1)), _PAUSE, past_only=True)
        return np.column_stack([np.log1p(idle)[self._place], np.log(busy), np.log1p(in_burst)[self._place]])

    def steps(self, values: Floats) -> Floats:
        """Each run's values minus the last known ones before it on its strand; NaN where there are none."""
        ordered = values[self.order]
        position = np.arange(len(ordered))[:, None]
        is_anchor = ~np.isnan(ordered) | np.isinf(self.gaps)[:, None]
        filled = np.take_along_axis(ordered, np.maximum.accumulate(position * is_anchor), axis=0)
        change = ordered - np.roll(filled, 1, axis=0)
        change[np.isinf(self.gaps)] = np.nan
        return np.asarray(change[self._place])

    def stretches(self, is_cut: Mask) -> Ints:
        """Number the stretches that begin with each strand and at each cut; a column for each kind of cut."""
        starts = is_cut[self.order] | np.isinf(self.gaps)[:, None]
        return np.cumsum(starts, axis=0, dtype=np.intp)[self._place]
