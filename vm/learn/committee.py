"""Members that are each blind to a fold of the measurements.

Their mean is steadier than any one fit, and every measured wafer has a member that never learned from it.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeVar

import numpy as np

from vm.learn.arrays import Floats, Ints, evenly
from vm.learn.excursions import Slopes
from vm.learn.member import Member, find_relevance
from vm.learn.signals import Preparation, Signals
from vm.learn.wafers import Columns, Wafers

_FOLDS = 4
_SLOPE_SAMPLE = 600
_MANY = 600  # wafers

_Result = TypeVar("_Result")


class Opinion(NamedTuple):
    """A committee's answers for the asked wafers. None uses that wafer's own measurement."""

    smoothed: Floats
    trees: Floats
    spread: Floats
    excursion: Floats  # to be added for readings beyond experience, where the other two level off
    effects: Floats  # (wafers, features): roughly what each of the committee's features adds
    oddness: Floats


@dataclass(frozen=True)
class Committee:
    preparation: Preparation
    members: list[Member]
    blind_to: list[Ints]  # for each member, the names of the measured wafers in its fold
    slopes: Slopes

    @classmethod
    def learn(
        cls, wafers: Wafers, y: Floats, columns: Columns, views: list[Ints] | None, *, rounds: int, seed: int
    ) -> Self:
        """Without `views` there is no graph and no co-training: the baseline."""
        everyone, measured = np.arange(len(y)), np.flatnonzero(~np.isnan(y))
        measured = measured[np.lexsort((wafers.time[measured], wafers.regime[measured]))]
        folds = [measured[fold::_FOLDS] for fold in range(min(_FOLDS, len(measured)))]
        shares = [np.setdiff1d(everyone, fold) for fold in folds]

        preparation = Preparation.learn(wafers, columns.sensor, has_graph=views is not None)
        signals = preparation.signals(wafers, everyone)
        relevance = np.array(_each(lambda n: find_relevance(signals, y, shares[n]), len(folds)))
        kept = np.flatnonzero(relevance.any(axis=0))
        if len(kept) < len(columns.sensor):
            preparation = replace(preparation, features=kept)
            signals = preparation.signals(wafers, everyone)
        views = [own for view in views or [kept] if len(own := np.flatnonzero(np.isin(kept, view)))]
        members = _each(
            lambda n: Member.learn(
                signals, y, shares[n], relevance[n, kept], views, rounds=rounds, seed=seed + n
            ),
            len(folds),
        )
        slopes = Slopes.learn(
            *_estimated(members[0], signals, y), columns.sensor[kept], columns.is_level[kept]
        )
        return cls(preparation, members, [wafers.name[fold] for fold in folds], slopes)

    def opinion(self, wafers: Wafers, y: Floats, asked: Ints) -> Opinion:
        known, values, wanted, twins = self._signals(wafers, y, asked)
        is_blind = np.array([np.isin(wafers.name[asked], names) for names in self.blind_to])
        votes = is_blind | ~is_blind.any(axis=0)

        def answer(number: int) -> Floats:
            member = self.members[number]
            mean, spread = member.process.estimate(known, values, wanted, twins)
            return np.array([mean, member.tree_estimates(wanted), spread])

        # On small arrays, threads only fight over the interpreter.
        count = len(self.members)
        answers = np.array(_each(answer, count) if len(asked) > _MANY else list(map(answer, range(count))))
        smoothed, trees, spread = np.einsum("mkw,mw->kw", answers, votes / votes.sum(axis=0))
        scale = self.members[0].process.levels.scale(wanted.regime)
        excursions = scale[:, None] * self.slopes.excursions(wanted, spread / scale)
        effects = scale[:, None] * self.slopes.effects(wanted) + excursions
        return Opinion(
            smoothed, trees, spread, excursions.sum(axis=1), effects, (wanted.layers[:, 0] ** 2).mean(axis=1)
        )

    def doubt(self, wafers: Wafers, y: Floats, asked: Ints) -> Floats:
        """The covariance of what the asked wafers would measure, given the measurements so far."""
        known, _, wanted, _ = self._signals(wafers, y, asked)
        return np.asarray(np.mean([member.process.doubt(known, wanted) for member in self.members], axis=0))

    def _signals(self, wafers: Wafers, y: Floats, asked: Ints) -> tuple[Signals, Floats, Signals, Ints]:
        measured = np.flatnonzero(~np.isnan(y))
        rows = np.union1d(measured, asked)
        signals = self.preparation.signals(wafers, rows)
        twins = np.where(np.isnan(y[asked]), -1, np.searchsorted(measured, asked))
        return (
            signals[np.searchsorted(rows, measured)],
            y[measured],
            signals[np.searchsorted(rows, asked)],
            twins,
        )


def _estimated(member: Member, signals: Signals, y: Floats) -> tuple[Signals, Floats]:
    """The measured wafers and a sample of the others, with their standardised values or estimates."""
    measured, unmeasured = np.flatnonzero(~np.isnan(y)), np.flatnonzero(np.isnan(y))
    others, process = unmeasured[evenly(len(unmeasured), _SLOPE_SAMPLE)], member.process
    estimates, _ = process.estimate(signals[measured], y[measured], signals[others], np.full(len(others), -1))
    sample = signals[np.concatenate([measured, others])]
    return sample, process.levels.standardise(np.concatenate([y[measured], estimates]), sample.regime)


def _each(work: Callable[[int], _Result], count: int) -> list[_Result]:
    with ThreadPoolExecutor(min(count, os.cpu_count() or 1)) as pool:
        return list(pool.map(work, range(count)))
