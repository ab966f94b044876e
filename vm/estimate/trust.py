"""Reasons to doubt an estimate. Each check names the asked wafers that it concerns."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from vm.estimate.changes import Change, eras
from vm.estimate.fitting import Fitted, sensors_of
from vm.estimate.intervals import RECENT
from vm.learn.arrays import Floats, Ints, Mask
from vm.learn.chain import Chain
from vm.learn.model import Answer
from vm.learn.scores import BROKEN
from vm.learn.wafers import Wafers, members
from vm.schemas.names import Feature
from vm.schemas.results import change_in_words

_FAR = 4.0  # scores beyond the outermost usual readings, which lie at up to 3
_FEWEST_IN_REGIME = 3
_OVERDUE = 8  # times the usual number of runs between measurements
_UNUSUAL = 2.3  # standard deviations of the logarithm of the distance from the usual wafer
_DISPUTED = 2.6  # times the usual difference between graph and baseline
_UNSURE = 1.4  # times the spread of the measured wafers
_MOST_LEEWAY = 1.3  # on those two
_STUCK = 12  # runs with the very same reading
_TO_RECOVER = {"maintenance": 1, "counter-reset": 1, "shift": 5}  # measurements

Doubt = tuple[Mask, str | list[str]]  # who is concerned, and one reason for all or one for each


@dataclass(frozen=True)
class Trust:
    """The evidence on one window and target."""

    fitted: Fitted
    runs: pd.DataFrame
    wafers: Wafers
    is_measured: Mask
    changes: list[Change]
    first_spreads: Floats  # NaN for a run without a first estimate

    def reasons(self, asked: Ints, answer: Answer, held_out: Answer) -> list[str]:
        """For each asked wafer, its reasons in one text. `held_out` is the answer for the measured."""
        found: list[list[str]] = [[] for _ in asked]
        doubts = [*self._sensors(asked), *self._experience(asked), *self._breaks(asked)]
        doubts.append((answer.is_excursion, "an excursion, whose size is extrapolated"))
        is_explained = np.any([who for who, _ in doubts], axis=0)
        doubts += [(who & ~is_explained, why) for who, why in self._model(asked, answer, held_out)]
        for who, why in doubts:
            rows = np.flatnonzero(who)
            for row, reason in zip(rows, [why] * len(rows) if isinstance(why, str) else why, strict=True):
                found[row].append(reason)
        return ["; ".join(reasons) for reasons in found]

    def _sensors(self, asked: Ints) -> Iterator[Doubt]:
        preparation, own = self.fitted.model.semi_supervised.preparation, self.wafers[asked]
        sensors = sensors_of(self.fitted.columns)
        is_level = np.array(
            [Feature.parse(name).statistic in ("mean", "value") for name in self.fitted.columns]
        )
        # A sensor's level must be usual. Its other statistics are noisier, and a counter is meant to grow.
        limit = np.where(is_level & ~np.isin(sensors, sensors[preparation.counters.columns]), _FAR, BROKEN)
        watched = np.union1d(np.flatnonzero(is_level), preparation.features)
        _, beyond = preparation.scores.of(watched)(own.X[:, watched], own.regime)
        yield _naming("outside experience", np.abs(beyond) / limit[watched], sensors[watched])

        is_missing = np.isnan(own.X) & (self.fitted.presence > 0.9)
        samples = self.runs["samples"].groupby(self.wafers.regime).transform("median").to_numpy()
        is_short = self.runs["samples"].to_numpy()[asked] < 0.5 * samples[asked]
        is_short |= (samples[asked] > 1) & (is_missing.mean(axis=1) > 0.2)
        yield is_short, "incomplete trace"
        yield _naming(
            "no reading from", 2.0 * (is_missing & ~is_short[:, None])[:, is_level], sensors[is_level]
        )

        chain = Chain(self.wafers.time, self.wafers.regime)
        steps = chain.steps(self.wafers.X[:, is_level])
        stretches = chain.stretches(steps != 0)[chain.order]
        is_still = np.zeros(steps.shape, dtype=bool)
        is_still[chain.order[_STUCK:]] = stretches[_STUCK:] == stretches[:-_STUCK]
        # Only a sensor that otherwise never repeats itself can be called stuck.
        for rows in members(self.wafers.regime).values():
            is_still[rows] &= (steps[rows[: max(len(rows) // 2, 1)]] == 0).mean(axis=0) < 0.05
        yield _naming("stuck", 2.0 * is_still[asked], sensors[is_level])

    def _experience(self, asked: Ints) -> Iterator[Doubt]:
        measurements = self._others_measured(self.wafers.regime)[asked]
        yield measurements == 0, "no measurement from this tool and context"
        yield (
            (measurements > 0) & (measurements < _FEWEST_IN_REGIME),
            "too few measurements from this tool and context",
        )

        is_overdue = np.zeros(len(self.wafers), dtype=bool)
        for rows in members(self.wafers.tool).values():
            if len(places := np.flatnonzero(self.is_measured[rows])):
                here = np.arange(len(rows))
                after = np.searchsorted(places, here).clip(max=len(places) - 1)
                nearest = np.minimum(
                    np.abs(places[after] - here), np.abs(places[np.maximum(after - 1, 0)] - here)
                )
                # About the mean wait, but not moved by the long wait itself.
                usual = 1.5 * np.median(np.diff(places, prepend=-1))
                is_overdue[rows] = nearest > max(_OVERDUE * usual, 50)
        yield is_overdue[asked], "too long since a measurement on this tool"

    def _breaks(self, asked: Ints) -> Iterator[Doubt]:
        era = eras(self.runs, self.changes)
        since = self._others_measured(era)[asked]
        for number in np.unique(era[asked]):
            if number >= 0:
                kind, _, subject, _ = self.changes[number]
                is_early = (era[asked] == number) & (since < _TO_RECOVER[kind])
                yield is_early, f"too few measurements since {change_in_words(kind, subject)}"

    def _model(self, asked: Ints, answer: Answer, held_out: Answer) -> Iterator[Doubt]:
        """The model's own signs of unease, which name no cause."""
        scale = self.fitted.model.semi_supervised.scale(self.wafers.regime)
        own, usual = scale[asked], scale[self.is_measured]
        spread = np.median(held_out.spread / usual)
        # First estimates look ahead, so as a rule they are less sure than those of measured wafers.
        firsts = (self.first_spreads / scale)[~np.isnan(self.first_spreads)][-RECENT:]
        leeway = np.clip(np.median(firsts) / spread, 1, _MOST_LEEWAY) if len(firsts) else 1
        yield answer.spread / own > _UNSURE * leeway * spread, "unlike the measured wafers"

        oddness = np.log(held_out.oddness + 1e-9)
        is_odd = np.log(answer.oddness + 1e-9) > oddness.mean() + _UNUSUAL * max(oddness.std(), 0.1)
        yield is_odd, "many sensors are unusual at once"

        typical = np.sqrt(np.mean(((held_out.graph - held_out.baseline) / usual) ** 2))
        allowed = np.maximum(_DISPUTED * leeway * typical * own, answer.spread)
        yield np.abs(answer.graph - answer.baseline) > allowed, "the graph and the baseline disagree"

    def _others_measured(self, group: Ints) -> Ints:
        return np.asarray(pd.Series(self.is_measured).groupby(group).transform("sum") - self.is_measured)


def _naming(fault: str, severity: Floats, sensors: np.ndarray) -> Doubt:
    """The wafers with a `severity` above 1, each with its worst sensors."""
    who = np.asarray((severity > 1).any(axis=1))
    reasons = []
    for own in severity[who]:
        faulty = np.flatnonzero(own > 1)
        names = list(dict.fromkeys(sensors[faulty[np.argsort(-own[faulty], kind="stable")]]))
        reasons.append(
            f"{fault}: {', '.join(names[:3])}" + (f" and {len(names) - 3} more" if names[3:] else "")
        )
    return who, reasons
