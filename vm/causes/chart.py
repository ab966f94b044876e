"""A generalised likelihood ratio (GLR) chart on subgroup means, for a step or a ramp with an unknown start.

A healthy tool wanders, so the usual limits, which take subgroups to be independent, would alarm all the time.
Here the noise is white plus AR(1), and a change must explain the means far better than any such wandering.
"""

from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from vm.learn.arrays import Floats

SMALLEST_SUBGROUP = 5  # wafers
FEWEST_SUBGROUPS = 12
_MOST_SUBGROUPS = 120
_BEFORE = 6  # subgroups that a change needs before it,
_AFTER = 3  # and after it, so that one odd lot is none
_LONGEST_STEP = 2  # subgroups: a step inside one subgroup takes two to complete
# Chance fits these shapes more easily than a ramp that still goes on, so they cost some deviance.
_STEP_COST = 3.0
_PLATEAU_COST = 7.0  # a ramp that has ended
_CLEAR = 16.0  # the deviance from which a change no longer counts as wandering
# The noise models: the wandering's memory in wafers, and its variance as a multiple of one wafer's own.
_NOISES = [(1, 0.0), *product((10, 30, 100, 300), (0.02, 0.06, 0.2, 0.6, 2.0, 6.0))]


class Move(NamedTuple):
    """The change that fits a tool's means best."""

    deviance: float  # twice the log of its likelihood ratio
    first: int  # the last subgroup at the old level
    last: int  # the first subgroup at the new one
    size: float

    @property
    def is_step(self) -> bool:
        return self.last - self.first <= _LONGEST_STEP


class Fit(NamedTuple):
    """How one noise model fits a tool's means."""

    steady: float  # the deviance without a change
    moved: Move  # the best change, with its own deviance
    mean_variance: float  # of the tool's mean


@dataclass(frozen=True)
class Chart:
    """One quantity on one tool."""

    subgroup: NDArray[np.intp]  # of each wafer
    fits: list[Fit]  # for each noise model

    @classmethod
    def of_each(cls, values: Floats, routine: Floats) -> list[Self]:
        """Chart each column of `values`, which are in process order. `routine` wear may have any effect."""
        count = min(len(values) // SMALLEST_SUBGROUP, _MOST_SUBGROUPS)
        subgroup = np.arange(len(values)) * count // len(values)
        averaging = (subgroup == np.arange(count)[:, None]) / np.bincount(subgroup)[:, None]
        means = averaging @ values
        # On a short history, only so much wear is fitted that half the subgroups are left to judge by.
        design = averaging @ np.column_stack([np.ones(len(values)), routine])[:, : count // 2]
        fits = [_fits(means, design, _covariance(count, len(values) / count, *noise)) for noise in _NOISES]
        return [cls(subgroup, list(own)) for own in zip(*fits, strict=True)]

    def misfit(self) -> Floats:
        """Return how badly each noise model fits, allowing for a clear change."""
        return np.array([min(fit.steady, fit.moved.deviance + _CLEAR) for fit in self.fits])

    def best_move(self, of_others: Floats) -> Move:
        """Return the likeliest change. The other tools' `misfit` tells how much such tools wander.

        Its deviance is the mean of two. Against the wandering that fits best without it, a ramp passes for
        wandering however steep it is. Against the wandering that is left with it, chance passes for a ramp.
        """
        steady, moved = of_others + np.array([(fit.steady, fit.moved.deviance) for fit in self.fits]).T
        best = int(moved.argmin())
        return self.fits[best].moved._replace(deviance=float((steady.min() + steady[best]) / 2 - moved[best]))

    def progress(self, move: Move) -> Floats:
        """Return, for each wafer, how much of a move had happened: from 0 to 1."""
        middles = np.bincount(self.subgroup, np.arange(len(self.subgroup))) / np.bincount(self.subgroup)
        return np.interp(np.arange(len(self.subgroup)), middles[[move.first, move.last]], [0.0, 1.0])


def _fits(means: Floats, design: Floats, covariance: Floats) -> list[Fit]:
    """Fit each column of `means` by generalised least squares, without a change and with each one."""
    count = len(means)
    factor = np.linalg.cholesky(covariance)
    whitening = np.linalg.inv(factor)
    left, singular, _ = np.linalg.svd(whitening @ design, full_matrices=False)
    is_used = singular > 1e-9 * singular[0]
    whitening -= left[:, is_used] @ (left[:, is_used].T @ whitening)
    # The likelihood is the restricted one, which does not understate the wandering for having fitted a mean.
    constant = 2 * (np.log(factor.diagonal()).sum() + np.log(singular[is_used]).sum())
    freedom = count - int(is_used.sum())

    # A ramp from one subgroup to another is the difference of two hinges, so all pairs cost one product.
    hinges = whitening @ np.maximum(np.arange(count)[:, None] - np.arange(count), 0)
    gram = hinges.T @ hinges
    first, last, costs = _changes(count)
    norms = np.maximum(gram[first, first] + gram[last, last] - 2 * gram[first, last], 1e-9)
    penalties = np.exp(costs / freedom)
    fits = []
    for residuals in (whitening @ means).T:
        total = max(residuals @ residuals, 1e-200)
        scores = hinges.T @ residuals
        slopes = (scores[first] - scores[last]) / norms
        remaining = np.maximum(total - slopes**2 * norms, 1e-12 * total) * penalties
        best = remaining.argmin()
        steady, moved = constant + freedom * np.log([total, remaining[best]])
        move = Move(moved, int(first[best]), int(last[best]), slopes[best] * (last[best] - first[best]))
        fits.append(Fit(steady, move, remaining[best] / freedom * covariance.mean()))
    return fits


@cache
def _changes(count: int) -> tuple[NDArray[np.intp], NDArray[np.intp], Floats]:
    """Return the first and the last subgroup of each possible change, and what it adds to the deviance."""
    first, last = np.triu_indices(count, 1)
    is_allowed = (first >= _BEFORE - 1) & (first < count - _AFTER)
    costs = np.select([last - first <= _LONGEST_STEP, last < count - 1], [_STEP_COST, _PLATEAU_COST])
    return first[is_allowed], last[is_allowed], costs[is_allowed]


def _covariance(count: int, size: float, memory: float, variance: float) -> Floats:
    """Return the covariance of the means of subgroups of `size` wafers whose own variance is 1."""
    span = size / memory
    lags = np.abs(np.arange(count)[:, None] - np.arange(count))
    between = (np.expm1(-span) / span) ** 2 * np.exp(-span * np.maximum(lags - 1, 0))
    within = 2 * (span + np.expm1(-span)) / span**2
    return np.asarray(np.where(lags == 0, 1 / size + variance * within, variance * between))
