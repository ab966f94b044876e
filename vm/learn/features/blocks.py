"""Blocks of columns that move together, such as a spectrum or the parts of a trace, and their modes.

What matters in a block is often a small difference between large readings. So its columns keep their
proportions: they are neither ranked nor chosen among.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse.csgraph import connected_components

from vm.learn.arrays import Floats, Ints, Mask, evenly, members
from vm.learn.features.scaling import quantiles
from vm.learn.saved import Saved
from vm.learn.wafers import Columns, Wafers

_COLLINEAR = 0.95  # the correlation that links two columns
_FEWEST_COLUMNS = 8
_MOST_COMPARED = 1000  # columns that all others are compared with
_MOST_MODES = 64
_SPECTRUM_COLUMNS = 50
_SPECTRUM_MODES, _SPECTRUM_SHARE = 5, 0.97  # so few modes hold so much of a spectrum's variance
_FAINTEST = 1e-10  # of a mode's variance against the first's; less is rounding
_BROKEN = 30.0  # standard deviations; a reading or a mode beyond is none of the process
_ABOVE_NOISE = 3.0  # times the variance of the median mode
_LEVEL = 0.9  # a mode that is this close to the trace's mean says nothing of its shape


@dataclass(frozen=True)
class Block(Saved):
    """The principal components of some columns, within regimes."""

    columns: Ints
    regimes: Ints  # ascending
    centres: Floats  # (regimes and then any other, columns)
    scales: Floats
    vectors: Floats  # (columns, modes), orthonormal
    variances: Floats  # descending; 1 on average over the columns

    @classmethod
    def fit(cls, wafers: Wafers, columns: Ints, *, has_one_unit: bool = False) -> Self | None:
        """Learn the modes, or return None if the columns do not vary. `has_one_unit` scales them alike."""
        X = wafers.X[:, columns]
        is_whole = ~np.isnan(X).any(axis=1)
        X = X[is_whole]
        if len(X) < 2:
            return None
        rows = members(wafers.regime[is_whole])
        centres = np.array([*(np.median(X[own], axis=0) for own in rows.values()), np.median(X, axis=0)])
        for centre, own in zip(centres, rows.values(), strict=False):
            X[own] -= centre
        X = _without_wild_rows(X)
        scales = np.sqrt((X**2).mean(axis=None if has_one_unit else 0)) * np.ones(len(columns))
        scales[scales <= 1e-9 * np.abs(centres[-1])] = np.inf
        _, sizes, vectors = np.linalg.svd((X / scales).round(9), full_matrices=False)
        if not sizes[0]:
            return None
        count = min(np.count_nonzero(sizes**2 > _FAINTEST * sizes[0] ** 2), _MOST_MODES)
        vectors = vectors[:count].T * np.where((vectors[:count] ** 3).sum(axis=1) < 0, -1, 1)
        return cls(columns, np.array(list(rows)), centres, scales, vectors, sizes[:count] ** 2 / len(X))

    def scores(self, wafers: Wafers) -> Floats:
        """Return each wafer's modes, with a variance of 1, or NaN if most of its columns are missing."""
        place = _places(self.regimes, wafers.regime)
        z = ((wafers.X[:, self.columns] - self.centres[place]) / self.scales).round(9)
        limit = _BROKEN if len(self.columns) > 1 else _BROKEN**2  # a lone column is meant to be extrapolated
        is_missing = ~(np.abs(z) < limit)
        scores = np.where(is_missing, 0, z) @ self.vectors / np.sqrt(self.variances)
        gaps = is_missing.mean(axis=1)
        scores[gaps > 0.5] = np.nan
        # A zero in place of a reading would swamp the faint modes, so they are fitted to the other readings.
        rows = np.flatnonzero((gaps > 0) & (gaps <= 0.5))
        for same in members(np.array([hash(mask.tobytes()) for mask in is_missing[rows]], np.intp)).values():
            is_read = ~is_missing[rows[same[0]]]
            basis = self.vectors[is_read] * np.sqrt(self.variances)
            gram = basis.T @ basis + self.variances[-1] * np.eye(len(self.variances))
            scores[rows[same]] = np.linalg.solve(gram, basis.T @ z[rows[same]][:, is_read].T).T
        return np.where(np.abs(scores) < limit, scores, np.nan)

    @property
    def is_spectrum(self) -> bool:
        count = len(self.columns)
        return count >= _SPECTRUM_COLUMNS and self.variances[:_SPECTRUM_MODES].sum() > _SPECTRUM_SHARE * count

    def shape_modes(self, most: int) -> Ints:
        """Return up to `most` modes of a trace that stand above its noise, and are more than its level."""
        is_clear = self.variances > _ABOVE_NOISE * np.median(self.variances)
        is_level = np.abs(self.vectors.sum(axis=0)) > _LEVEL * np.sqrt(len(self.columns))
        return np.flatnonzero(is_clear & ~is_level)[:most]

    def leading_columns(self, directions: Floats) -> Ints:
        """Return the column that weighs most in each of some combinations (n, modes) of the scores."""
        weights = self.vectors / np.sqrt(self.variances) @ directions.T
        return np.asarray(self.columns[np.abs(weights).argmax(axis=0)])


@dataclass(frozen=True)
class Shapes(Saved):
    """The clearest modes of all traces, laid out so that one product scores them all."""

    columns: Ints  # (traces, parts)
    regimes: Ints
    centres: Floats  # (regimes and then any other, traces, parts)
    loadings: Floats  # (traces, parts, modes)
    is_used: Mask  # (traces, modes)

    @classmethod
    def of(cls, traces: list[Block], most: int) -> Self:
        """Take up to `most` modes of each trace. All traces have as many parts."""
        chosen = [(block, modes) for block in traces if len(modes := block.shape_modes(most))]
        parts = len(traces[0].columns) if traces else 0
        regimes = np.unique(np.concatenate([np.zeros(0, np.intp), *(block.regimes for block, _ in chosen)]))
        columns = np.zeros((len(chosen), parts), np.intp)
        centres = np.zeros((len(regimes) + 1, len(chosen), parts))
        loadings = np.zeros((len(chosen), parts, most))
        for number, (block, modes) in enumerate(chosen):
            columns[number] = block.columns
            centres[:, number] = block.centres[np.append(_places(block.regimes, regimes), -1)]
            unit = block.vectors / np.sqrt(block.variances) / block.scales[:, None]
            loadings[number, :, : len(modes)] = unit[:, modes]
        return cls(columns, regimes, centres, loadings, np.abs(loadings).sum(axis=1) > 0)

    @property
    def leading_columns(self) -> Ints:
        """For each mode, the part that weighs most in it."""
        if not len(self.columns):
            return np.zeros(0, np.intp)
        return np.asarray(
            np.take_along_axis(self.columns, np.abs(self.loadings).argmax(axis=1), 1)[self.is_used]
        )

    def scores(self, wafers: Wafers) -> Floats:
        """Return each wafer's modes, with a variance of 1, or NaN where it lacks the trace."""
        if not len(self.columns):
            return wafers.X[:, :0]
        centred = wafers.X.take(self.columns, axis=1) - self.centres[_places(self.regimes, wafers.regime)]
        return np.asarray((centred.swapaxes(0, 1) @ self.loadings).swapaxes(0, 1)[:, self.is_used].round(6))


def find_traces(wafers: Wafers, columns: Columns) -> list[Block]:
    """Return a block for the parts of each trace."""
    traces = [own for trace, own in members(columns.trace).items() if trace]
    found = (Block.fit(wafers, own, has_one_unit=True) for own in traces)
    return [block for block in found if block]


def find_collinear(wafers: Wafers, columns: Ints) -> list[Block]:
    """Return a block for each chain of `columns` in which every one is nearly a copy of another."""
    X = wafers.X[:, columns]
    for own in members(wafers.regime).values():
        X[own] -= quantiles(X[own], np.array([0.5]))
    X = np.nan_to_num(X)
    X -= X.mean(axis=0)
    X = (X / np.maximum(np.linalg.norm(X, axis=0), 1e-300)).astype(np.float32)
    compared = evenly(len(columns), _MOST_COMPARED)
    is_linked = np.abs(X.T @ X[:, compared]) > _COLLINEAR
    chains = connected_components(is_linked[compared], directed=False)[1][is_linked.argmax(axis=1)]
    chains = np.where(is_linked.any(axis=1), chains, -1)
    large = [own for chain, own in members(chains).items() if chain >= 0 and len(own) >= _FEWEST_COLUMNS]
    return [block for own in large if (block := Block.fit(wafers, columns[own]))]


def _places(regimes: Ints, regime: Ints) -> Ints:
    """Return each regime's place among the ascending `regimes`, or the place after them."""
    places = np.minimum(np.searchsorted(regimes, regime), len(regimes) - 1)
    return np.where(regimes[places] == regime, places, len(regimes))


def _without_wild_rows(X: Floats) -> Floats:
    """Keep a few broken readings from defining the modes."""
    usual = np.quantile(np.abs(X), 0.95, axis=0, method="lower")
    is_wild = ((np.abs(X) > _BROKEN / 2 * usual) & (usual > 0)).any(axis=1)
    return X if is_wild.mean() > 0.5 else X[~is_wild]
