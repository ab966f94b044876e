"""Members that are each blind to a fold of the measurements.

Their mean is steadier than any one fit, and every measured wafer has a member that never learned from it.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeVar

import numpy as np
from scipy.linalg import solve

from vm.learn.arrays import Floats, Ints, evenly
from vm.learn.kernels import T
from vm.learn.member import Member, find_relevance
from vm.learn.scores import BROKEN
from vm.learn.signals import Preparation, Signals
from vm.learn.wafers import Wafers

_FOLDS = T.get("folds", 4)
_SLOPE_SAMPLE = 600

_Result = TypeVar("_Result")


class Opinion(NamedTuple):
    """A committee's answers for the asked wafers. None uses that wafer's own measurement."""

    smoothed: Floats
    trees: Floats
    spread: Floats
    excursion: Floats  # to be added for readings beyond experience, where the other two level off
    effects: Floats  # (wafers, features): roughly what each of the committee's features adds


@dataclass(frozen=True)
class Committee:
    preparation: Preparation
    members: list[Member]
    blind_to: list[Ints]  # for each member, the names of the measured wafers in its fold
    slopes: Floats  # standardised target per unit of each feature's score

    @classmethod
    def learn(
        cls, wafers: Wafers, y: Floats, sensors: Ints, views: list[Ints] | None, *, rounds: int, seed: int
    ) -> Self:
        """Without `views` there is no graph and no co-training: the baseline."""
        everyone, measured = np.arange(len(y)), np.flatnonzero(~np.isnan(y))
        measured = measured[np.lexsort((wafers.time[measured], wafers.regime[measured]))]
        folds = [measured[fold::_FOLDS] for fold in range(min(_FOLDS, len(measured)))]
        shares = [np.where(np.isin(everyone, fold), np.nan, y) for fold in folds]

        preparation = Preparation.learn(wafers, sensors, has_graph=views is not None)
        signals = preparation.signals(wafers, everyone)
        relevance = np.array(_each(lambda n: find_relevance(signals, shares[n]), len(folds)))
        kept = np.flatnonzero(relevance.any(axis=0))
        if len(kept) < len(sensors):
            preparation = replace(preparation, features=kept)
            signals = preparation.signals(wafers, everyone)
        views = [own for view in views or [kept] if len(own := np.flatnonzero(np.isin(kept, view)))]
        members = _each(
            lambda n: Member.learn(signals, shares[n], relevance[n, kept], views, rounds=rounds, seed=seed + n),
            len(folds),
        )
        slopes = _slopes(members[0], signals, y)
        return cls(preparation, members, [wafers.name[fold] for fold in folds], slopes)

    def opinion(self, wafers: Wafers, y: Floats, asked: Ints) -> Opinion:
        known, values, wanted, twins = self._signals(wafers, y, asked)
        is_blind = np.array([np.isin(wafers.name[asked], names) for names in self.blind_to])
        votes = is_blind | ~is_blind.any(axis=0)

        def answer(number: int) -> Floats:
            member = self.members[number]
            mean, spread = member.process.estimate(known, values, wanted, twins)
            return np.array([mean, member.tree_estimates(wanted), spread]) * votes[number]

        smoothed, trees, spread = np.sum(_each(answer, len(self.members)), axis=0) / votes.sum(axis=0)
        slopes = self.members[0].process.levels.scale(wanted.regime)[:, None] * self.slopes
        beyond = slopes * np.where(np.abs(wanted.beyond) <= BROKEN, wanted.beyond, 0)
        return Opinion(smoothed, trees, spread, beyond.sum(axis=1), slopes * wanted.layers[:, 0] + beyond)

    def doubt(self, wafers: Wafers, y: Floats, asked: Ints) -> Floats:
        """The covariance of what the asked wafers would measure, given the measurements so far."""
        known, _, wanted, _ = self._signals(wafers, y, asked)
        return np.mean([member.process.doubt(known, wanted) for member in self.members], axis=0)

    def _signals(self, wafers: Wafers, y: Floats, asked: Ints) -> tuple[Signals, Floats, Signals, Ints]:
        measured = np.flatnonzero(~np.isnan(y))
        rows = np.union1d(measured, asked)
        signals = self.preparation.signals(wafers, rows)
        twins = np.where(np.isnan(y[asked]), -1, np.searchsorted(measured, asked))
        return signals[np.searchsorted(rows, measured)], y[measured], signals[np.searchsorted(rows, asked)], twins


def _slopes(member: Member, signals: Signals, y: Floats) -> Floats:
    """A straight-line account of the estimates, by ridge regression on each wafer's own scores."""
    is_measured, process = ~np.isnan(y), member.process
    others = signals[np.flatnonzero(~is_measured)[evenly(int((~is_measured).sum()), _SLOPE_SAMPLE)]]
    estimates, _ = process.estimate(signals[is_measured], y[is_measured], others, np.full(len(others), -1))
    X = np.vstack([signals.layers[is_measured, 0], others.layers[:, 0]])
    target = process.levels.standardise(
        np.concatenate([y[is_measured], estimates]), np.concatenate([signals.regime[is_measured], others.regime])
    )
    X = X - X.mean(axis=0)
    return np.asarray(solve(X.T @ X + T.get("ridge", 1) * X.shape[1] * np.eye(X.shape[1]), X.T @ target, assume_a="pos"))


def _each(work: Callable[[int], _Result], count: int) -> list[_Result]:
    with ThreadPoolExecutor(T.get("threads", count)) as pool:
        return list(pool.map(work, range(count)))
