"""Strong linear effects, found by forward selection on Bayes factors. They set a process's prior.

Under a prior that spreads the target over all inputs, a few dozen measurements cannot single out one input
among hundreds, or show that the noise is tiny. So each candidate is first tested against a small stand-in for
the process, as in Tipping and Faul (2003). It must explain what drift and the other sensors do not.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from vm.learn.arrays import Floats, Ints, members
from vm.learn.gp.process import inverse_factor
from vm.learn.settings import Settings
from vm.learn.wafers import Wafers

_RATIOS = np.logspace(-1.5, 5, 14)  # of an effect's variance to that of the rest
_LEAST_SHARE = 0.03  # of the posterior on which candidate an effect belongs to
_WILDEST = 3.0  # standard deviations of the target
_JITTER = 1e-5

# The stand-in's kernels, and the share of the target's variance that is expected of each.
_EXPECTED = np.array([0.2, 0.2, 0.2, 0.04, 0.04, 0.04, 0.3, 0.15])
_SENSORS = slice(0, 3)  # linear, curved, and linear in the smoothed scores
_DRIFT = slice(3, 6)  # fast, slow and smooth
_NOISE = slice(7, 8)  # before it come the regimes' levels
_FAST, _SLOW, _SMOOTH = 6.0, 200.0, 60.0  # the drifts' lengths, in typical gaps
_STEPS = 4


class Shrinkage(NamedTuple):
    """The factors by which strong effects lower the variance that is expected of everything else."""

    sensors: float = 1.0
    drift: float = 1.0
    noise: float = 1.0


class Line(NamedTuple):
    """A candidate that is a straight line through the modes of a block."""

    block: int
    scales: Floats  # the standard deviation of the slope on each mode


class Effects(NamedTuple):
    """Variances, as shares of the target's."""

    columns: Floats  # of the slope on each column
    lines: Floats  # of each straight line through a block
    shrinkage: Shrinkage


@dataclass(frozen=True)
class Search:
    """The candidates, and the stand-in's kernels, for some measured wafers."""

    kernels: Floats  # (kernels, wafers, wafers)
    columns: Floats  # (wafers, columns)
    blocks: Sequence[Floats]  # each (wafers, modes)
    lines: Sequence[Line]
    log_odds: Floats  # the prior ones of each column, and then of each line
    settings: Settings

    @classmethod
    def among(
        cls,
        wafers: Wafers,
        layers: Floats,
        columns: Floats,
        blocks: Sequence[Floats],
        lines: Sequence[Line],
        odds: Floats,
        settings: Settings,
    ) -> "Search":
        """Set up a search on wafers whose time is in typical gaps.

        `layers` (wafers, layers, columns) has their own scores first and the smoothed ones last. The
        candidates are the `columns` and the `lines`.
        """
        kernels = _stand_in(wafers, layers[:, 0], layers[:, -1])
        return cls(kernels, columns, blocks, lines, np.log(odds), settings)

    def effects(self, target: Floats) -> Effects:
        """Add candidates while the evidence favours one. `target` is standardised, or NaN where hidden."""
        rows = np.flatnonzero(~np.isnan(target))
        y = target[rows].clip(-_WILDEST, _WILDEST)
        kernels = self.kernels[:, rows][:, :, rows]
        expected = _EXPECTED
        variances, root = _maximised(kernels, expected, expected, y, self.settings)
        before = variances
        found = np.zeros((0, len(self.log_odds)))  # each effect's shares among the candidates
        while len(found) < self.settings.most_effects and (best := self._strongest(rows, root, y)):
            ratios, scale = best
            chosen = {number: self._candidate(number)[rows] for number in np.flatnonzero(ratios).tolist()}
            found = np.vstack([found, ratios / ratios.sum()])
            kernels = np.concatenate([kernels, [sum(found[-1, n] * X @ X.T for n, X in chosen.items())]])
            added = scale * ratios.sum()
            expected = np.concatenate([scale * expected[: len(before)], variances[len(before) :], [added]])
            variances, root = _maximised(
                kernels, expected, np.append(scale * variances, added), y, self.settings
            )
        factors = (min(variances[own].sum() / before[own].sum(), 1) for own in (_SENSORS, _DRIFT, _NOISE))
        columns, lines = np.split(variances[len(before) :] @ found, [self.columns.shape[1]])
        return Effects(columns, lines, Shrinkage(*factors))

    def _candidate(self, number: int) -> Floats:
        if number < self.columns.shape[1]:
            return self.columns[:, [number]]
        block, scales = self.lines[number - self.columns.shape[1]]
        return np.asarray(self.blocks[block] * scales)

    def _fit_lines(self, rows: Ints, root: Floats, whitened: Floats) -> Floats:
        """Return `_fit` for each line. Those through one block share the work of whitening it."""
        fits = np.empty((2, len(self.lines), len(_RATIOS)))
        for alike in members(np.array([len(line.scales) for line in self.lines], np.intp)).values():
            blocks, which = np.unique([self.lines[number].block for number in alike], return_inverse=True)
            scales = np.array([self.lines[number].scales for number in alike])
            modes = root @ np.array([self.blocks[block][rows] for block in blocks])
            sizes, vectors = np.linalg.eigh((modes.mT @ modes)[which] * scales[:, None] * scales[..., None])
            fits[:, alike] = _fit(sizes.clip(0), np.vecmat((whitened @ modes)[which] * scales, vectors))
        return fits

    def _strongest(self, rows: Ints, root: Floats, y: Floats) -> tuple[Floats, float] | None:
        """Test one more effect, with the scale of all else profiled out, and return None if it is unlikely.

        Otherwise return its variance on each candidate, relative to the rest, and the rest's new scale.
        """
        settings = self.settings
        whitened = root @ y
        total = whitened @ whitened + 1e-12
        columns = root @ self.columns[rows]
        of_columns = _fit((columns**2).sum(axis=0)[:, None], (whitened @ columns)[:, None])
        penalty, explained = np.concatenate([of_columns, self._fit_lines(rows, root, whitened)], axis=1)
        scales = np.maximum(total - explained, 1e-6 * total) / len(y)
        priors = np.repeat(
            [settings.column_effect, settings.block_effect], [columns.shape[1], len(self.lines)], axis=0
        )
        log_prior = -((np.log(_RATIOS * scales / priors[:, :1]) / priors[:, 1:]) ** 2) / 2
        log_prior -= logsumexp(log_prior, axis=1, keepdims=True)
        joint = log_prior - (penalty + len(y) * np.log(scales * len(y) / total)) / 2
        evidence = logsumexp(joint, axis=1) + self.log_odds
        if logsumexp(evidence) < 0:
            return None
        shares = softmax(evidence)
        shares[shares < min(_LEAST_SHARE, shares.max())] = 0
        shares /= shares.sum()
        posterior = softmax(joint, axis=1)
        return shares * np.exp(posterior @ np.log(_RATIOS)), float(shares @ (posterior * scales).sum(axis=1))


def evidence(wafers: Wafers, X: Floats, y: Floats, settings: Settings) -> float:
    """Return the stand-in's log marginal likelihood, but for a constant. Time is in typical gaps."""
    _, root = _maximised(_stand_in(wafers, X, X), _EXPECTED, _EXPECTED, y, settings)
    return float(np.log(root.diagonal()).sum() - np.sum((root @ y) ** 2) / 2)


def _stand_in(wafers: Wafers, own: Floats, smoothed: Floats) -> Floats:
    """Return the stand-in's kernels, in the order of `_EXPECTED`."""
    linear, smooth = (X @ X.T / max(X.any(axis=0).sum(), 1) for X in (own, smoothed))
    curved = 1 / (1 + (linear.diagonal()[:, None] + linear.diagonal() - 2 * linear) / 2)
    apart = np.abs(wafers.time[:, None] - wafers.time)
    drifts = [
        np.exp(-apart / _FAST),
        np.exp(-apart / _SLOW),
        np.exp(-apart / _SMOOTH) * (1 + apart / _SMOOTH),
    ]
    same_tool, same_regime = (label[:, None] == label for label in (wafers.tool, wafers.regime))
    return np.array(
        [linear, curved, smooth, *(drift * same_tool for drift in drifts), same_regime, np.eye(len(own))]
    )


def _fit(sizes: Floats, products: Floats) -> Floats:
    """Return the log determinant that each candidate adds at each ratio, and the squares that it explains.

    A candidate has a row of orthogonal directions: their squared lengths, and their products with the target.
    """
    scaled = _RATIOS[:, None] * sizes[:, None]
    explained = _RATIOS[:, None] * products[:, None] ** 2 / (1 + scaled)
    return np.array([np.log1p(scaled).sum(axis=2), explained.sum(axis=2)])


def _maximised(
    kernels: Floats, expected: Floats, variances: Floats, y: Floats, settings: Settings
) -> tuple[Floats, Floats]:
    """Improve the kernels' variances by damped Newton steps. Also return the inverse Cholesky factor."""
    flat = kernels.reshape(len(kernels), -1)
    stiffness = 2 / settings.variance_width**2

    def factor() -> Floats:
        return inverse_factor((variances @ flat).reshape(len(y), -1) + _JITTER * np.eye(len(y)))

    for _ in range(_STEPS):
        root = factor()
        inverse = root.T @ root
        alpha = inverse @ y
        freedom = variances * (flat @ inverse.ravel())
        squares = variances * (flat @ np.outer(alpha, alpha).ravel())
        slope = squares - freedom - stiffness * np.log(variances / expected)
        variances = variances * np.exp((slope / ((squares + freedom) / 2 + stiffness)).clip(-1.5, 1.5))
    return variances, factor()
