"""A result's equivalent: what the reference gauge would have read on its wafer alone, at all sites."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from vm.estimate.meaning.repeats import repeated_streaks
from vm.history.window import Window
from vm.learn.arrays import Floats, Ints
from vm.learn.features.scaling import RobustScaler
from vm.learn.measuring import MeasuringModel, Results
from vm.learn.model import FEWEST_MEASUREMENTS
from vm.learn.wafers import code
from vm.schemas.inputs import ABOVE, BELOW, REPEAT

_MAIN_GAUGE = 0.2  # of the busiest gauge's results; the reference is the first by name that has as many
_FEWEST_ON_A_PLAN = 3
_MOST_PLACES = 25  # in a streak, at which the measured wafer is looked for
_CLEARLY_BETTER = 0.5  # of the held-out MSE, for another wafer of each streak to be the measured one
_MEAN = -1  # in place of a place
_FARTHEST = 6.0  # z-scores are clipped here
_LONE_BOUND = (
    "A bound, which counts once its tool and context have an exact result, and the target has eight."
)


@dataclass(frozen=True)
class Interpreter:
    """Works out what a target's results mean. The sensors are loaded only if some result needs them."""

    runs: pd.DataFrame
    regime: Ints
    sensors: Callable[[], Window]
    until: int  # the runs from here on come after the last result

    def counted_once(self, results: pd.DataFrame) -> pd.DataFrame:
        """Give all but one result of each repeated streak a `reason`, and add each one's `members`.

        The members of a result are the rows of the wafers whose mean it is.
        """
        rows = results["row"].to_numpy()
        members = self._members(rows, results["wafers"].to_numpy())
        free = np.flatnonzero((results["wafers"] == 1) & (results["decision"] != "release"))
        labels = (self.runs[name].take(rows[free]) for name in ("tool", "context", "lot"))
        streaks = [free[streak] for streak in repeated_streaks(results["value"].to_numpy()[free], labels)]
        reasons = np.full(len(rows), "", object)
        place = self._measured_place(results, streaks) if streaks else 0
        for streak in streaks:
            kept = streak[min(place, len(streak) - 1)]
            reasons[streak[streak != kept]] = REPEAT
            members[kept] = rows[streak] if place == _MEAN else members[kept]
        return results.assign(
            reason=pd.array(reasons, dtype="str"),
            members=pd.Series(members, results.index, object),
            wafers=np.array([len(own) for own in members], np.int64),
        )

    def on_one_scale(self, results: pd.DataFrame, *, has_plans: bool) -> pd.DataFrame:
        """Bring the usable results' `equivalent` to one gauge and one wafer, and add the gauges' offsets.

        With `has_plans`, the number of sites counts like a gauge. An offset that cannot be told has an
        infinite error.

        Errors are judged by the `check_value`. It is the equivalent, except for a lot's mean, which hides how
        the wafers differ: at worst all of its error is theirs, averaged over the lot, so that is scaled up.
        """
        results = results.assign(check_value=results["equivalent"], gauge_offset=0.0, gauge_error=0.0)
        usable = results[results["reason"] == ""]
        if (is_bound := usable["qualifier"] != "").any():
            exact = self.regime[usable["row"][~is_bound]]
            is_lone = ~np.isin(self.regime[usable["row"]], exact) | (len(exact) < FEWEST_MEASUREMENTS)
            results.loc[usable.index[is_bound & is_lone], "reason"] = _LONE_BOUND
            usable = usable[~(is_bound & is_lone)]
        conditions = [_gauges(usable["gauge"]), *([self._plans(usable)] if has_plans else [])]
        is_plain = (usable["qualifier"] == "").all() and (usable["wafers"] == 1).all()
        if len(usable) < FEWEST_MEASUREMENTS or (is_plain and np.max(conditions) < 0):
            return results.drop(columns="members")

        given = self._results(usable, list(usable["members"]))
        model = MeasuringModel.fit(given, conditions)
        shares = (code(usable["run_id"]) % 1000 + 0.5) / 1000  # uniform, and the same in every job
        own = (self._z[usable["row"]] - given.z) @ model.slopes
        completed = model.completed(shares)
        hidden = (np.sqrt(usable["wafers"]) - 1) * (completed - model.expected)
        values = completed + own - sum(offsets.size for offsets in model.offsets)
        size, error, is_known = model.offsets[0]
        found = np.c_[values, values + hidden, size, np.where(is_known, error, np.inf)]
        results.loc[usable.index, ["equivalent", "check_value", "gauge_offset", "gauge_error"]] = found
        return results.drop(columns="members")

    @cached_property
    def _z(self) -> Floats:
        X, regime = self.sensors().X[: self.until], self.regime[: self.until]
        z = RobustScaler.fit(X, regime).transform(X, regime) if X.size else X
        return np.asarray(np.nan_to_num(z).clip(-_FARTHEST, _FARTHEST))

    def _members(self, rows: Ints, counts: Ints) -> list[Ints]:
        """Return the rows of each result's wafers: the last of its lot, up to its own."""
        members = list(rows[:, None])
        if (counts > 1).any():
            lots = pd.factorize(self.runs["lot"])[0]
            for place in np.flatnonzero(counts > 1):
                members[place] = np.flatnonzero(lots[: rows[place] + 1] == lots[rows[place]])[
                    -counts[place] :
                ]
        return members

    def _measured_place(self, results: pd.DataFrame, streaks: list[Ints]) -> int:
        """Return which wafer of each streak was measured, or _MEAN if the value is that of them all.

        It is the mean where streaks are lots, and else the first, unless the sensors clearly say otherwise.
        """
        rows = results["row"].to_numpy()
        lots = self.runs["lot"].to_numpy()[rows]
        is_lot = [np.array_equal(np.flatnonzero(lots == lots[streak[0]]), streak) for streak in streaks]
        usual = _MEAN if np.mean(is_lot) > 0.5 else 0
        if len(streaks) < FEWEST_MEASUREMENTS:
            return usual
        firsts = results.iloc[[streak[0] for streak in streaks]]

        def error(place: int) -> float:
            members = [rows[s] if place == _MEAN else rows[s[: place + 1][-1:]] for s in streaks]
            return MeasuringModel.fit(self._results(firsts, members)).held_out_mse

        errors = {place: error(place) for place in range(_MEAN, min(max(map(len, streaks)), _MOST_PLACES))}
        best = min(errors, key=errors.__getitem__)
        return best if errors[best] < _CLEARLY_BETTER * errors[usual] else usual

    def _results(self, results: pd.DataFrame, members: list[Ints]) -> Results:
        rows = results["row"].to_numpy()
        return Results(
            values=results["equivalent"].to_numpy(),
            side=np.select([results["qualifier"] == ABOVE, results["qualifier"] == BELOW], [1, -1]),
            z=np.array([self._z[own].mean(axis=0) for own in members]),
            regime=self.regime[rows],
            tool=code(self.runs["tool"].take(rows)),
        )

    def _plans(self, results: pd.DataFrame) -> Ints:
        """Number the recurring counts of sites, with -1 for the largest of each context and for rare ones."""
        counts = results["sites"]
        if counts.nunique() < 2:
            return np.full(len(counts), -1)
        context = self.runs["context"].to_numpy()[results["row"]]
        counts = counts.where(counts.groupby([context, counts]).transform("size") >= _FEWEST_ON_A_PLAN)
        return np.asarray(pd.factorize(counts.where(counts < counts.groupby(context).transform("max")))[0])


def _gauges(names: pd.Series) -> Ints:
    """Number the gauges, with -1 for the reference. It is no busiest one, since that would change often."""
    is_named = names.array != ""
    if is_named.sum() < FEWEST_MEASUREMENTS:  # too few to set the scale of those that name no gauge
        return np.full(len(names), -1)
    counts = names[is_named].value_counts()
    reference = min(counts.index[counts >= _MAIN_GAUGE * counts.max()], default="")
    return np.asarray(pd.factorize(names.mask(names == reference))[0])
