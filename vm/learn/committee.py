"""Members that are each blind to a fold of the measurements.

Their mean is steadier than any one fit, and every measured wafer has a member that never learned from it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from vm.learn.arrays import Floats, Ints, Mask, evenly
from vm.learn.drivers import Drivers
from vm.learn.excursions import Excursions
from vm.learn.gaussian import Posterior
from vm.learn.member import Member, Sample
from vm.learn.signals import Preparation, Signals
from vm.learn.threads import in_threads
from vm.learn.wafers import Columns, Wafers

_FOLDS = 4
_MOST_UNMEASURED = 800  # wafers that get a first estimate, and so may get a pseudo-label

# The covariance of what some unmeasured wafers would measure, given their places among the asked.
Doubt = Callable[[Ints], Floats]


class Opinion(NamedTuple):
    """A committee's answers for the asked wafers. None uses that wafer's own measurement."""

    smoothed: Floats
    trees: Floats
    spread: Floats  # the baseline has none for unmeasured wafers
    is_excursion: Mask
    effects: Floats  # (wafers, features): roughly what each of the committee's features adds
    oddness: Floats
    doubt: Doubt
    usual: Floats  # all wafers' measurements, without those of excursions


@dataclass(frozen=True)
class Committee:
    preparation: Preparation
    members: list[Member]
    blind_to: list[Ints]  # for each member, the names of the measured wafers in its fold
    drivers: Drivers
    excursions: Excursions

    @classmethod
    def learn(
        cls, wafers: Wafers, y: Floats, columns: Columns, views: list[Ints] | None, *, rounds: int, seed: int
    ) -> Self:
        """Without `views` there is no graph and no co-training: the baseline."""
        measured, unmeasured = np.flatnonzero(~np.isnan(y)), np.flatnonzero(np.isnan(y))
        rows = np.concatenate([measured, unmeasured[evenly(len(unmeasured), _MOST_UNMEASURED)]])
        in_turn = np.lexsort((wafers.time[measured], wafers.regime[measured]))
        folds = [in_turn[fold::_FOLDS] for fold in range(min(_FOLDS, len(measured)))]

        preparation = Preparation.learn(wafers, columns.sensor, has_graph=views is not None)
        signals = preparation.signals(wafers, rows)

        def sample(fold: Ints) -> Sample:
            others = np.setdiff1d(np.arange(len(rows)), fold)
            return Sample.of(signals[others], y[rows[others]])

        relevance = np.array(in_threads(lambda fold: sample(fold).relevance(), folds))
        kept = np.flatnonzero(relevance.any(axis=0))
        if len(kept) < len(columns.sensor):
            preparation = replace(preparation, features=kept)
            signals = preparation.signals(wafers, rows)
        views = [own for view in views or [kept] if len(own := np.flatnonzero(np.isin(kept, view)))]

        def member(number: int) -> Member:
            own = sample(folds[number])
            return Member.learn(own, relevance[number, kept], views, rounds=rounds, seed=seed + number)

        members = in_threads(member, range(len(folds)))
        drivers = Drivers.learn(Sample.of(signals, y[rows]), members[0].process)
        excursions = Excursions.learn(
            wafers, y, columns, preparation, process=members[0].process, relevance=relevance.mean(axis=0)
        )
        return cls(preparation, members, [wafers.name[measured[fold]] for fold in folds], drivers, excursions)

    def scale(self, regime: Ints) -> Floats:
        """The target's standard deviation in each regime."""
        return self.members[0].process.levels.scale(regime)

    def opinion(self, wafers: Wafers, y: Floats, asked: Ints) -> Opinion:
        """An excursion is estimated as if it were like its neighbours, and then lifted. It moves no other."""
        lifts, errors = self.excursions.lifts(wafers, y)
        lift, is_excursion = lifts[asked].sum(axis=1), lifts.sum(axis=1) != 0
        calmed = self.preparation.without_readings(wafers, np.flatnonzero(is_excursion))
        usual = np.where(is_excursion, np.nan, y)
        if np.isnan(usual).all():
            usual = y - lifts.sum(axis=1)
        known, values, wanted, twins = self._signals(calmed, usual, asked)

        is_blind = np.array([np.isin(wafers.name[asked], names) for names in self.blind_to])
        votes = is_blind | ~is_blind.any(axis=0)
        posterior = Posterior([member.process for member in self.members], known, values)
        means, spreads = posterior.estimate(wanted, twins, has_spread=wanted.has_graph)
        answers = np.array([means, [member.tree_estimates(wanted) for member in self.members], spreads])
        smoothed, trees, spread = np.einsum("kmw,mw->kw", answers, votes / votes.sum(axis=0))

        effects = self.scale(wanted.regime)[:, None] * self.drivers.effects(wanted)
        effects[:, np.searchsorted(self.preparation.features, self.excursions.gauge.columns)] += lifts[asked]
        return Opinion(
            smoothed=smoothed + lift,
            trees=trees + lift,
            spread=np.hypot(spread, np.hypot(errors[asked], lift / 4)),
            is_excursion=is_excursion[asked],
            effects=effects,
            oddness=(wanted.layers[:, 0] ** 2).mean(axis=1),
            doubt=lambda places: posterior.doubt(wanted[places]).mean(axis=0),
            usual=usual,
        )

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
