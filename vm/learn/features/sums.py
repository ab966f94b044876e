"""Sums along a chain, in blocks of runs so that matrix products do the work."""

import numpy as np
from scipy.linalg.lapack import stbtrs

from vm.learn.arrays import Floats, Ints, Singles

_BLOCK = 16  # runs
_FADED = 20.0  # reaches, beyond which an edge weighs 0; subnormal numbers are slow to work with


class EdgeSums:
    """Sums of `values` for the runs at `places`. `gaps` has the wait before each run."""

    def __init__(self, gaps: Floats, values: Singles, places: Ints) -> None:
        spare = -len(gaps) % _BLOCK
        self._gaps = np.append(gaps, np.full(spare, np.inf)).reshape(-1, _BLOCK)
        padded = np.concatenate([values, np.zeros((spare, values.shape[1]), np.float32)])
        self._values = padded.reshape(*self._gaps.shape, values.shape[1])
        self._blocks, block = np.unique(places // _BLOCK, return_inverse=True)
        self._places = block * _BLOCK + places % _BLOCK
        self._wanted = self._values[self._blocks]

    def at(self, reach: float, *, is_past_only: bool = False) -> Singles:
        """Return the sums. A run's own values weigh 1, and another's `exp(-time between / reach)`."""
        since = np.minimum(self._gaps / reach, 2 * _FADED).cumsum(axis=1)  # the last run of the block before
        to_ends = _decay(np.stack([since[:, -1:] - since, since], axis=1))
        at_ends = to_ends @ self._values

        # What passes between blocks solves a bidiagonal system: past[b] = last[b] + decay[b] * past[b - 1].
        band = np.ones((2, len(since)), np.float32)
        band[1, :-1] = -to_ends[1:, 1, -1]
        incoming = np.zeros_like(at_ends)
        incoming[1:, 1] = stbtrs(band, at_ends[:, 0], uplo="L", diag="U")[0][:-1]
        if not is_past_only:
            band[1] = -to_ends[:, 1, -1]
            incoming[:-1, 0] = stbtrs(band, at_ends[:, 1], uplo="L", diag="U", trans="T")[0][1:]

        since = since[self._blocks]
        within = _decay(np.abs(since[:, :, None] - since[:, None]))
        sums = (np.tril(within) if is_past_only else within) @ self._wanted
        sums += to_ends[self._blocks].mT @ incoming[self._blocks]
        return np.asarray(sums.reshape(len(since) * _BLOCK, -1)[self._places])


def sums_before(values: np.ndarray) -> Floats:
    """Return the sums of the rows before each one, and then of all. The `values` must be finite.

    >>> sums_before(np.ones((3, 1))).ravel()
    array([0., 1., 2., 3.])
    """
    count, width = values.shape
    padded = np.zeros(((count // _BLOCK + 1) * _BLOCK, width))
    padded[1 : count + 1] = values
    sums = np.tri(_BLOCK) @ padded.reshape(count // _BLOCK + 1, _BLOCK, width)
    sums[1:] += sums[:-1, -1:].cumsum(axis=0)
    return np.asarray(sums.reshape(padded.shape)[: count + 1])


def _decay(reaches: Floats) -> Singles:
    return np.asarray(np.exp(-np.minimum(reaches, _FADED), dtype=np.float32) * (reaches < _FADED))
