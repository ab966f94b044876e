"""First estimates as they would have been under a sparser plan. `vm plan` and `vm evaluate` share this."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property

import numpy as np
import pandas as pd

from vm.config import Config
from vm.estimate.fitting import as_wafers
from vm.estimate.related import more_frequent
from vm.estimate.screening import usable_values
from vm.evaluation.rivals import RIVALS, Case
from vm.evaluation.sampling import Plan, Sampling
from vm.evaluation.schedule import Schedule
from vm.history.known import History
from vm.history.window import Window, load_window
from vm.learn.arrays import evenly
from vm.learn.model import FEWEST_MEASUREMENTS
from vm.pipeline.hooks import Progress

WITHOUT_SENSORS = ("moving average", "context mean")
_MOST_KNOWN = 300  # the newest measurements, with which a stretch begins
_MOST_RELATED = 900  # likewise, of each target that is measured more often
_WARM_UP = 1 / 3  # of the window
_STRETCHES = 4  # each has its own draw of the plan, and its own schedule
_ENOUGH_SCORED = 300  # wafers; with more, only some of the cut-offs are replayed
_FEWEST_CUTOFFS = 20
_MOST_CUTOFFS = 100
_MOST_REPLAYS = 6  # for `vm plan`
_CHOICE = 8  # measured wafers in a row, of which the picks take half
_MOST_CHOICES = 24
_MOST_THINNED = 4  # for `vm evaluate`


@dataclass(frozen=True)
class Replay:
    """A target's replays. Every plan is scored on the same wafers, before their lot's results."""

    config: Config
    history: History
    target: str
    window: Window
    truth: pd.DataFrame  # the usable measurements, by ascending `row`
    maintenance: pd.DataFrame
    every: timedelta

    @cached_property
    def sampling(self) -> Sampling:
        """How the window is measured today."""
        return Sampling.of(self.window.runs, self.truth["row"].to_numpy(), self.config.plan.lot_size)

    def of_ladder(
        self, progress: Progress | None = None, *, is_spread: bool = True
    ) -> Iterator[tuple[Plan, pd.DataFrame]]:
        """Yield the `answers` under today's and sparser plans. Unless `is_spread`, only lots go."""
        plans = self._ladder(is_spread) if len(self.truth) > FEWEST_MEASUREMENTS else []
        for done, plan in enumerate(plans, 1):
            if len(answers := self.answers(plan)):
                yield plan, answers
            if progress:
                progress(f"{self.target}, replaying plans", done, len(plans))

    def _ladder(self, is_spread: bool) -> list[Plan]:
        """Return today's plan, its lots halved, and then each in turn that is most unlike those before."""
        sampling = self.sampling
        plans = [plan for plan in sampling.plans() if sampling.visits_kept(plan) <= 1]
        plans = [plan for plan in plans if is_spread or plan.wafers == sampling.today.wafers]
        points = np.log([(plan.wafers**0.5, sampling.count(plan)) for plan in plans])
        chosen = {0, int(np.abs(points - points[0] + [0, np.log(2)]).sum(axis=1).argmin())}
        for _ in range((_MOST_REPLAYS if is_spread else _MOST_THINNED) - len(chosen)):
            chosen.add(int(np.abs(points[:, None] - points[list(chosen)]).sum(axis=2).min(axis=1).argmax()))
        return [plans[number] for number in sorted(chosen)]

    def answers(self, plan: Plan) -> pd.DataFrame:
        """Return a row for each scored run, with its `truth`, `visit`, `weight` and each method's answer."""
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
        found = found.join(self._results.set_index("row")[["check_value", "visit"]])
        return found.rename(columns={"check_value": "truth"}).assign(share=self.sampling.share(plan))

    @cached_property
    def _cutoffs(self) -> pd.Series:
        """Each run's first cut-off. They ascend, so that the runs known at each are the first so many."""
        return self.window.runs["ready_at"].cummax().dt.ceil(self.every)

    @cached_property
    def _results(self) -> pd.DataFrame:
        """The measurements, each with its run's `cutoff` and the time from which it is `seen_at`."""
        rows = self._timed(self.truth.assign(visit=self.sampling.visit))
        return rows.assign(regime=self.window.regime[self.sampling.rows])

    def _related(self, kept: pd.DataFrame, first: pd.Timestamp) -> pd.DataFrame:
        """Return the more frequent targets' measurements, but for the wafers that the plan leaves out."""
        rows = self.window.measurements
        is_left_out = rows["row"].isin(self.truth["row"]) & ~rows["row"].isin(kept["row"])
        rows = rows[rows["target"].isin(more_frequent(rows, self.target)) & ~is_left_out]
        rows = self._timed(rows.assign(visit=self.sampling.lot[rows["row"]]))
        newer = rows[rows["seen_at"] <= first].groupby("target").cumcount(ascending=False)
        return rows.drop(newer.index[newer >= _MOST_RELATED])

    def _timed(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Add `cutoff` and `seen_at` to measurements that have a `visit`."""
        rows = rows.assign(cutoff=self._cutoffs.array[rows["row"].to_numpy()])
        with_its_lot = (
            rows.groupby("visit")["cutoff"].transform("max").clip(upper=rows["cutoff"] + self.every)
        )
        seen_at = (with_its_lot + self.every).clip(lower=rows["available_at"])
        return rows.assign(seen_at=seen_at)

    @cached_property
    def _scored(self) -> pd.DataFrame:
        """The measurements after the warm-up and their regime's first result, which ends a blind spot."""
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

    def _kept(self, plan: Plan, phase: float) -> pd.DataFrame:
        """Return the plan's measurements, with each regime's first visit unless it is too rare for any."""
        if plan.follows_picks:
            return self._picked
        rows = self._results
        is_kept = self.sampling.thinned(plan, phase)
        regimes = rows.groupby("regime")
        is_due = regimes["visit"].transform("nunique") * self.sampling.visits_kept(plan) >= 1 / 2
        is_first = (rows["visit"] == regimes["visit"].transform("first")) & (
            rows.groupby("visit").cumcount() < plan.wafers
        )
        return rows[is_kept | (is_first & is_due)]

    @cached_property
    def _picked(self) -> pd.DataFrame:
        """The half of each few measurements that measure-next ranks first, given those it picked before."""
        rows = self._results
        model = self.config.model.model_copy(update={"horizon": timedelta(days=36_500)})  # all are at hand
        schedule = Schedule(self.config.model_copy(update={"model": model}), self.target)
        size = max(_CHOICE, 2 * -(-len(rows) // (2 * _MOST_CHOICES)))
        picked = rows[:0]
        for first in range(0, len(rows), size):
            choice = rows.iloc[first : first + size]
            cutoff = choice["cutoff"].iloc[-1]
            seen = picked[picked["seen_at"] <= cutoff]
            start = int(seen["row"].iloc[:-_MOST_KNOWN].to_numpy().max(initial=-1)) + 1
            seen = seen[seen["row"] >= start]
            window = self._window_at(cutoff, slice(start, int(choice["row"].iloc[-1]) + 1))
            result = schedule.estimate(
                replace(window, measurements=seen.assign(row=seen["row"] - start)),
                choice["row"].to_numpy() - start,
                cutoff,
                self.maintenance[self.maintenance["done_at"] <= cutoff],
                budget=-(-len(choice) // 2),
            )
            picked = pd.concat([picked, choice[(choice["row"] - start).isin(dict(result.picks))]])
        return picked

    def _window_at(self, cutoff: pd.Timestamp, rows: slice) -> Window:
        """Return some of the runs, with the inputs from upstream steps as they stood at a cut-off."""
        window = self.window[rows]
        if not self.config.upstream_steps:
            return window
        known = replace(self.history.at(cutoff), runs=window.runs)
        return load_window(self.history, known, slice(None), window)

    def _through(self, kept: pd.DataFrame, cutoffs: pd.Series) -> Iterator[pd.DataFrame]:
        """Yield each cut-off's answers, from a schedule that is given only the `kept` measurements."""
        schedule = Schedule(self.config, self.target)
        wafers = as_wafers(self.window, [])
        # The schedule's work is bounded by leaving out the runs before the newest so many measurements.
        older = kept["row"][kept["seen_at"] <= cutoffs.iloc[0]].iloc[:-_MOST_KNOWN]
        start = int(older.to_numpy().max(initial=-1)) + 1
        related = self._related(kept, cutoffs.iloc[0]).query("row >= @start")
        kept = kept[kept["row"] >= start]
        estimated = start
        for cutoff in cutoffs:
            end = int(self._cutoffs.searchsorted(cutoff, "right"))
            is_seen = kept["seen_at"] <= cutoff
            scored = self._scored.loc[
                (self._scored["cutoff"] == cutoff) & (self._scored["row"] >= start), "row"
            ].to_numpy()
            # Runs that await results get first estimates too, for the CUSUM chart and the intervals.
            awaited = kept["row"][~is_seen & kept["row"].between(estimated, end - 1)]
            asked = np.union1d(scored, awaited)
            estimated = end
            if not is_seen.any() or not len(scored):
                continue
            measurements = pd.concat([kept[is_seen], related[related["seen_at"] <= cutoff]]).sort_values(
                "row"
            )
            window = self._window_at(cutoff, slice(start, end))
            window = replace(window, measurements=measurements.assign(row=measurements["row"] - start))
            result = schedule.estimate(
                window, asked - start, cutoff, self.maintenance[self.maintenance["done_at"] <= cutoff]
            )
            case = Case(wafers[start:end], usable_values(result.screened, end - start), scored - start)
            if len(case.measured):
                estimates = result.estimates.iloc[asked.searchsorted(scored)]
                answers = {
                    "vm": estimates["estimate"].to_numpy(),
                    "baseline": estimates["baseline"].to_numpy(),
                }
                yield pd.DataFrame(answers | {name: RIVALS[name](case) for name in WITHOUT_SENSORS}, scored)
