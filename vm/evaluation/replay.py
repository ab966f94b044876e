"""First estimates as they would have been under a sparser plan. `vm plan` and `vm evaluate` share this."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property

import numpy as np
import pandas as pd

from vm.config import Config
from vm.estimate import changes
from vm.estimate.fitting import Fitted, as_wafers
from vm.estimate.screening import screen, usable_values
from vm.evaluation.rivals import RIVALS, Case
from vm.evaluation.sampling import Plan, Sampling
from vm.history.window import Window
from vm.learn.arrays import Floats, Ints, evenly
from vm.learn.model import FEWEST_MEASUREMENTS, Posterior
from vm.pipeline.cutoff import Progress

WITHOUT_SENSORS = ("moving average", "context mean")
MOST_LEARNED = 300  # the newest measurements, from which weights are learned
_MOST_KNOWN = 500  # and those that a model is given
_WARM_UP = 1 / 3  # of the window
_STRETCHES = 4  # each has its own draw of the plan, and its own weights
_ENOUGH_SCORED, _FEWEST_CUTOFFS, _MOST_CUTOFFS = 300, 20, 100
_MOST_ADDED = 20  # results, beyond which conditioning afresh is quicker than adding each
_MOST_REPLAYS, _MOST_THINNED = 6, 4


@dataclass(frozen=True)
class Replay:
    """Every plan is scored on the same measured wafers, each at its cut-off and before its lot's results."""

    config: Config
    target: str
    window: Window
    truth: pd.DataFrame  # the usable measurements, by ascending `row`
    maintenance: pd.DataFrame
    every: timedelta

    @cached_property
    def sampling(self) -> Sampling:
        return Sampling.of(self.window.runs, self.truth["row"].to_numpy(), self.config.plan.lot_size)

    def of_ladder(
        self, progress: Progress | None = None, *, is_spread: bool = True
    ) -> Iterator[tuple[Plan, pd.DataFrame]]:
        """The `answers` under today's plan and sparser ones. Unless `is_spread`, only lots are dropped."""
        plans = self._ladder(is_spread) if len(self.truth) > FEWEST_MEASUREMENTS else []
        for done, plan in enumerate(plans, 1):
            if len(answers := self.answers(plan)):
                yield plan, answers
            if progress:
                progress(f"{self.target}, replaying plans", done, len(plans))

    def _ladder(self, is_spread: bool) -> list[Plan]:
        """Today's plan, its lots halved, and then each in turn that is most unlike those before."""
        sampling = self.sampling
        plans = [plan for plan in sampling.plans() if sampling.visits_kept(plan) <= 1]
        plans = [plan for plan in plans if is_spread or plan.wafers == sampling.today.wafers]
        points = np.log([(plan.wafers**0.5, sampling.count(plan)) for plan in plans])
        chosen = {0, int(np.abs(points - points[0] + [0, np.log(2)]).sum(axis=1).argmin())}
        for _ in range((_MOST_REPLAYS if is_spread else _MOST_THINNED) - len(chosen)):
            chosen.add(int(np.abs(points[:, None] - points[list(chosen)]).sum(axis=2).min(axis=1).argmax()))
        return [plans[number] for number in sorted(chosen)]

    def answers(self, plan: Plan) -> pd.DataFrame:
        """A row for each scored run, with its `truth`, `visit` and `weight`, and a column for each method."""
        parts: list[pd.DataFrame] = []
        for number, cutoffs in enumerate(self._stretches):
            phase = (number * 0.618 + 0.5) % 1  # the golden ratio spreads any number of draws evenly
            kept = self._kept(plan, phase)
            for part in self._through(kept, cutoffs):
                weights = self.sampling.weights(plan, kept["row"].to_numpy(), part.index.to_numpy())
                parts.append(part.assign(weight=weights))
        if not parts:
            return pd.DataFrame()
        found = pd.concat(parts).join(self.window.runs[["run_id", "started_at", "tool", "context"]])
        found = found.join(self._results.set_index("row")[["value", "visit"]])
        return found.rename(columns={"value": "truth"}).assign(share=self.sampling.share(plan))

    @cached_property
    def _cutoffs(self) -> pd.Series:
        """Of each run. They ascend, so that the runs known at each are the first so many."""
        return self.window.runs["ready_at"].cummax().dt.ceil(self.every)

    @cached_property
    def _results(self) -> pd.DataFrame:
        """`truth`, with each one's `cutoff`, and the first at which it is `seen_at`."""
        rows = self.truth.assign(visit=self.sampling.visit, cutoff=self._cutoffs.array[self.sampling.rows])
        with_its_lot = (
            rows.groupby("visit")["cutoff"].transform("max").clip(upper=rows["cutoff"] + self.every)
        )
        seen_at = (with_its_lot + self.every).clip(lower=rows["available_at"])
        return rows.assign(seen_at=seen_at, regime=self.window.regime[self.sampling.rows])

    @cached_property
    def _scored(self) -> pd.DataFrame:
        """Those after the warm-up. Before its regime's first result a run is in a blind spot, and flagged."""
        rows = self._results.assign(share=self._results["row"] / len(self.window.runs))
        is_covered = rows["cutoff"] >= rows.groupby("regime")["seen_at"].transform("min")
        return rows[is_covered & (rows["share"] >= _WARM_UP)]

    @cached_property
    def _stretches(self) -> list[pd.Series]:
        """The cut-offs that are scored. History grows by the same factor in each stretch."""
        scored = self._scored
        cutoffs = scored.drop_duplicates("cutoff")
        count = np.clip(len(cutoffs) * _ENOUGH_SCORED // max(len(scored), 1), _FEWEST_CUTOFFS, _MOST_CUTOFFS)
        cutoffs = cutoffs.iloc[evenly(len(cutoffs), int(count))]
        stretch = np.floor(_STRETCHES * (1 - np.log(cutoffs["share"]) / np.log(_WARM_UP)))
        return [part for _, part in cutoffs["cutoff"].groupby(stretch)]

    @cached_property
    def era(self) -> Ints:
        return changes.eras(self.window.runs, changes.logged(self.window.runs, self.maintenance))

    def _kept(self, plan: Plan, phase: float) -> pd.DataFrame:
        """Also each regime's first visit, as every plan has it, unless the regime is too rare for any."""
        rows, is_kept = self._results, self.sampling.thinned(plan, phase)
        regimes = rows.groupby("regime")
        is_due = regimes["visit"].transform("nunique") * self.sampling.visits_kept(plan) >= 1 / 2
        is_first = (rows["visit"] == regimes["visit"].transform("first")) & (
            rows.groupby("visit").cumcount() < plan.wafers
        )
        return rows[is_kept | (is_first & is_due)]

    def _through(self, kept: pd.DataFrame, cutoffs: pd.Series) -> Iterator[pd.DataFrame]:
        """As a schedule goes: the weights stay, while each cut-off's runs and results are taken in."""
        model, bare, count = None, as_wafers(self.window, []), -1
        for cutoff in cutoffs:
            end = int(self._cutoffs.searchsorted(cutoff, "right"))
            known = replace(self.window[:end], measurements=kept[kept["seen_at"] <= cutoff])
            if len(known.measurements) > count:
                screened, count = screen(known, self.target), len(known.measurements)
            y = usable_values(screened, end)
            scored = self._scored.loc[self._scored["cutoff"] == cutoff, "row"].to_numpy()
            case = Case(bare[:end], y, scored)
            if not len(case.measured):
                continue
            answers = {name: RIVALS[name](case) for name in WITHOUT_SENSORS}
            answers |= dict.fromkeys(["vm", "baseline"], answers["context mean"])  # as the product falls back
            if len(case.measured) >= FEWEST_MEASUREMENTS and known.columns:
                if model is None or not set(bare.regime[scored].tolist()) <= model.fitted.regimes.keys():
                    learned = newest(y, MOST_LEARNED)
                    fit = Fitted.fit(self.config, known, self.target, learned, cutoff, self.era[:end])
                    model = _Following(*fit, learned, self.window, self.era)
                prediction = model.caught_up(y).predict(scored)
                answers |= {"vm": prediction.estimate, "baseline": prediction.baseline}
            yield pd.DataFrame(answers, scored)


class _Following:
    """A model that keeps up with the runs and results."""

    def __init__(self, fitted: Fitted, posterior: Posterior, y: Floats, window: Window, era: Ints) -> None:
        self.fitted, self._posterior, self._y = fitted, posterior, y
        self._wafers = fitted.wafers(window, era)

    def caught_up(self, y: Floats) -> Posterior:
        """`y` has a value, or NaN, for each run so far."""
        count = len(self._y)
        was_known = np.append(~np.isnan(self._y), np.zeros(len(y) - count, dtype=bool))
        arrived = np.flatnonzero(~np.isnan(newest(y, _MOST_KNOWN)) & ~was_known)
        if len(y) > count:
            self._posterior.add_wafers(self._wafers[count : len(y)])
        if len(arrived) > _MOST_ADDED or np.isnan(y[was_known]).any():
            self._posterior = self._posterior.given(newest(y, _MOST_KNOWN))
        else:
            for row in arrived:
                self._posterior.add_measurement(int(row), y[row])
        self._y = y
        return self._posterior


def newest(y: Floats, count: int) -> Floats:
    """With all but the last `count` measurements hidden."""
    return np.where(np.cumsum(~np.isnan(y[::-1]))[::-1] <= count, y, np.nan)
