"""One target's findings: the tools that drifted or shifted, and those that do not match the others."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from vm.causes.attribution import Culprit, attribute, changed_setpoint
from vm.causes.chart import FEWEST_SUBGROUPS, SMALLEST_SUBGROUP, Chart, Move
from vm.history.window import Window
from vm.learn.arrays import Floats, Ints
from vm.schemas.names import Feature

__all__ = ["Finding", "find_causes", "products_of"]


_CONTROL_LIMIT = 25.0  # of the GLR chart's deviance; set on simulated healthy tools
_SMALLEST_MOVE = 0.6  # process deviations
_SMALLEST_WITH_SENSOR = 0.4  # where the sensor that accounts for it is out of control itself
_SMALLEST_MISMATCH = 0.8
_SURE = 3.0  # standard errors
_OUTLIER = 3.5  # standard deviations from the wafers around it, at which a value is capped
_NEIGHBOURS = 25
_SAME_WEAR = 0.6  # the correlation from which a counter is taken to count from the logged maintenance
_CHARTED_SENSORS = 8
_MEDIAN_SIZE = 0.6745  # of a standard normal value
_IDLE = pd.Timedelta(days=7)  # after so long without a run, a tool is out of use


class Finding(NamedTuple):
    """A finding has the columns of the causes table that the charts give."""

    kind: str
    tool: str
    since: pd.Timestamp
    size: float
    is_growing: bool
    sensor: str
    step: str
    feature: str


def find_causes(
    window: Window, estimates: pd.DataFrame, counters: Collection[str], breaks: pd.DataFrame
) -> list[Finding]:
    """Chart every wafer of the window.

    `estimates` has each run's `estimate` and `measured`, row for row. `counters` are the wear counters, and
    `breaks` has the `tool` and `happened_at` of each maintenance.
    """
    value = estimates["measured"].fillna(estimates["estimate"]).to_numpy()
    tools = window.runs["tool"].where(~np.isnan(value))
    is_charted = tools.map(tools.value_counts()) >= FEWEST_SUBGROUPS * SMALLEST_SUBGROUP
    if not len(rows := np.flatnonzero(is_charted)):
        return []
    wafers = window.runs.iloc[rows][["tool", "started_at"]].assign(
        row=rows,
        context=products_of(window)[rows],
        value=value[rows],
        measured=estimates["measured"].to_numpy()[rows],
        error=(estimates["measured"] - estimates["estimate"]).to_numpy()[rows],
    )
    return _Study(window, wafers.reset_index(drop=True), counters, breaks).findings()


def products_of(window: Window) -> Ints:
    """Number the runs by their context and their nominals, between which the target is meant to differ."""
    is_nominal = [Feature.parse(name).statistic == "nominal" for name in window.columns]
    labels = pd.DataFrame(window.X[:, is_nominal]).assign(context=window.runs["context"])
    return np.asarray(labels.groupby(list(labels), dropna=False).ngroup())


@dataclass(frozen=True)
class _Study:
    """The charted wafers of one target, in process order."""

    window: Window
    wafers: pd.DataFrame
    counters: Collection[str]
    breaks: pd.DataFrame

    def findings(self) -> list[Finding]:
        if not self._deviation > 0:
            return []
        charts = [Chart.of_each(self._charted[rows], self._wear[rows]) for rows in self._tools.values()]
        misfits = np.array([[chart.misfit() for chart in own] for own in charts])
        misfit = misfits.sum(axis=0)
        found = []
        variances = {}
        is_steady = np.ones(len(self.wafers), bool)
        for (tool, rows), own, of_others in zip(self._tools.items(), charts, misfit - misfits, strict=True):
            variances[tool] = own[0].fits[misfit[0].argmin()].mean_variance
            moves = [chart.best_move(others) for chart, others in zip(own, of_others, strict=True)]
            # The clearest chart dates a change best.
            for column in np.argsort([-move.deviance for move in moves]):
                move = moves[column]
                if move.deviance > _CONTROL_LIMIT and (
                    finding := self._of_move(tool, column, own[column], move)
                ):
                    found.append(finding)
                    is_steady[rows] = own[column].progress(move) == 0
                    break
        found += self._mismatches(np.flatnonzero(is_steady), variances)
        newest = self.wafers.groupby("tool")["started_at"].max()
        found = [finding for finding in found if newest[finding.tool] > newest.max() - _IDLE]
        return sorted(found, key=lambda finding: -abs(finding.size))

    @cached_property
    def _tools(self) -> dict[str, Ints]:
        return dict(self.wafers.groupby("tool").indices)

    @cached_property
    def _regime(self) -> Ints:
        return np.asarray(self.wafers.groupby(["tool", "context"]).ngroup())

    @cached_property
    def _centred(self) -> Floats:
        """Each value, less the mean of its tool and context: a change of product mix is no move."""
        return _centred(self.wafers["value"].to_numpy(), self._regime)

    @cached_property
    def _deviation(self) -> float:
        """The process deviation within a tool and context, with the part that the estimates do not show."""
        errors = self.wafers["error"].dropna()
        shown = np.median(np.abs(self._centred))
        return float(np.hypot(shown, errors.abs().median() if len(errors) else 0) / _MEDIAN_SIZE)

    @cached_property
    def _wear(self) -> Floats:
        """What routine wear may follow: each counter, and the wafers since maintenance, both with a bend."""
        is_counter = [
            feature.is_level and feature.sensor in self.counters
            for feature in map(Feature.parse, self.window.columns)
        ]
        levels = pd.DataFrame(self.window.X[:, is_counter][self.wafers["row"]])
        sensors = [Feature.parse(name).sensor for name in np.array(self.window.columns)[is_counter]]
        ages = levels.loc[:, ~pd.Index(sensors).duplicated()].groupby(self.wafers["tool"]).ffill()
        ages["maintenance"] = 0.0
        for tool, rows in self._tools.items():
            done = pd.DatetimeIndex(self.breaks.loc[self.breaks["tool"] == tool, "happened_at"]).sort_values()
            cycle = done.searchsorted(self.wafers["started_at"].iloc[rows], "right")
            if cycle[-1] > cycle[0]:  # until a reset is seen, wear and drift look alike
                age = np.arange(len(rows)) - cycle.searchsorted(cycle)
                # The first cycle began before the window, and is taken to have had the usual length.
                lengths = np.bincount(cycle - cycle[0])
                usual = np.median(lengths[1:-1]) if len(lengths) > 2 else lengths.max()
                age[: lengths[0]] += max(int(usual) - lengths[0], 0)
                ages.loc[rows, "maintenance"] = age
        with np.errstate(invalid="ignore", divide="ignore"):
            if (ages.drop(columns="maintenance").corrwith(ages["maintenance"]).abs() > _SAME_WEAR).any():
                del ages["maintenance"]  # a counter tells it better, and the two together would fit any shift
        ages = ages - ages.min()
        scaled = (ages / ages.max()).dropna(axis=1, how="all").fillna(0).to_numpy(float)
        return np.hstack([scaled, np.sqrt(scaled)])

    @cached_property
    def _leading(self) -> pd.Series:
        """The sensors that are charted, by their columns. Each shows its own move sooner than the target."""
        sensors = pd.Series([Feature.parse(name).sensor or "step duration" for name in self.window.columns])
        X = self._readings
        y = _without(self._centred, self._wear)
        # A column leads if it goes with the target on some tool, and has moved on that tool.
        scores = [_correlations(X[rows], y[rows]) * _trends(X[rows]) for rows in self._tools.values()]
        # A sum moves with the duration, which is charted itself, and would hide its sensor's own move.
        is_sum = [Feature.parse(name).statistic in ("sum", "active_count") for name in self.window.columns]
        strength = np.where(is_sum, 0, np.max(scores, axis=0))
        ranked = sensors.iloc[np.argsort(-strength)[: np.count_nonzero(strength)]]
        return ranked[~ranked.isin(self.counters)].drop_duplicates()[:_CHARTED_SENSORS]

    @cached_property
    def _readings(self) -> Floats:
        return np.nan_to_num(_centred(self.window.X[self.wafers["row"]], self._regime))

    @cached_property
    def _charted(self) -> Floats:
        """The target and then the leading sensors, with outliers capped."""
        values = pd.DataFrame(np.c_[self._centred, self._readings[:, self._leading.index]])
        around = values.groupby(self.wafers["tool"]).rolling(_NEIGHBOURS, center=True, min_periods=1)
        usual = around.median().droplevel(0).sort_index()
        reach = _OUTLIER * values.std()
        return np.asarray(values.clip(usual - reach, usual + reach))

    def _of_move(self, tool: str, column: int, chart: Chart, move: Move) -> Finding | None:
        """Return what the move of a charted column means for the target, if anything."""
        rows = self._tools[tool]
        progress = chart.progress(move)
        values = (
            _without(self._charted[rows, column], np.c_[self._wear[rows], progress]) + move.size * progress
        )
        before, after = values[progress == 0], values[progress == 1]
        oldest, newest = before[: len(before) // 3].mean(), after[len(after) * 2 // 3 :].mean()
        if (newest - oldest) / move.size < 1 / 3:  # an excursion has ended, and the tool is back where it was
            return None
        start = int(np.argmax(progress > 0))
        if move.is_step:
            start = _step_among(values * np.sign(move.size), start, int(np.argmax(progress == 1)))
            progress = (np.arange(len(rows)) >= start).astype(float)
        smallest = _SMALLEST_WITH_SENSOR if column else _SMALLEST_MOVE
        found = self._explained(rows, progress, self._regime[rows], smallest)
        if not found:
            return None
        size, culprit = found
        # The alarm may come from a sensor that only reacts to the cause, as friction does to less slurry.
        is_reaction = column and culprit.sensor != self._leading.iloc[column - 1]
        if is_reaction and not (culprit.sensor and abs(size) >= _SMALLEST_MOVE * self._deviation):
            return None
        is_growing = not move.is_step and move.last == chart.subgroup[-1]
        since = self.wafers["started_at"].iloc[rows[start]]
        return Finding("shift" if move.is_step else "drift", tool, since, size, is_growing, *culprit)

    def _mismatches(self, steady: Ints, variances: dict[str, float]) -> Iterator[Finding]:
        """Compare the tools' levels before any move, on the contexts that they share."""
        if len(self._tools) < 2:
            return
        wafers = self.wafers.iloc[steady]
        context = pd.factorize(wafers["context"])[0]
        is_on = pd.get_dummies(wafers["tool"], dtype=float)
        design = _centred(np.c_[is_on, self._wear[steady]], context)
        slopes = np.linalg.lstsq(design, _centred(wafers["value"].to_numpy(), context), rcond=1e-8)[0]
        levels = pd.Series(slopes[: is_on.shape[1]], is_on.columns)
        # The reference is the median tool, and of two the busier. Those that lie near it join it.
        middle = levels.sort_values().index[(len(levels) - 1) // 2 : len(levels) // 2 + 1]
        offsets = levels - levels[is_on[middle].sum().idxmax()]
        reference = levels.index[offsets.abs() < _SMALLEST_MISMATCH * self._deviation]
        of_reference = sum(variances[tool] for tool in reference) / len(reference) ** 2
        for tool in levels.index.difference(reference):
            is_compared = wafers["tool"].isin([tool, *reference]).to_numpy()
            is_own = is_on[tool].to_numpy()[is_compared]
            found = self._explained(steady[is_compared], is_own, context[is_compared], _SMALLEST_MISMATCH)
            if found and abs(found[0]) > _SURE * np.sqrt(variances[tool] + of_reference):
                since = self.wafers["started_at"].iloc[self._tools[tool][0]]
                yield Finding("mismatch", tool, since, found[0], False, *found[1])

    def _explained(
        self, rows: Ints, shape: Floats, groups: Ints, smallest: float
    ) -> tuple[float, Culprit] | None:
        """Return the size of a move of this `shape` and its sensor, unless it is small or not borne out."""
        wafers = self.wafers.iloc[rows]
        routine = _centred(self._wear[rows], groups)
        contrast = _without(_centred(shape, groups), routine)
        if contrast @ contrast < SMALLEST_SUBGROUP:  # it coincides with a context, or with wear
            return None
        weights = contrast / (contrast @ contrast)
        size = float(weights @ wafers["value"].to_numpy())
        # Estimates may lag behind a move, or follow a sensor that misleads. Their errors tell.
        missed, error = _slope(wafers["error"].to_numpy(), shape, groups)
        size += missed if abs(missed) > 2 * error else 0
        if abs(size) < smallest * self._deviation:
            return None

        names = [*self.window.columns, *self.window.part_columns]
        X = self.window.matrix(self.window.columns, self.window.part_columns)[wafers["row"]].astype(float)
        X[:, [Feature.parse(name).sensor in self.counters for name in names]] = np.nan
        X = np.nan_to_num(_centred(X, groups))
        known = np.c_[routine, contrast]
        y = _without(_centred(wafers["value"].to_numpy(), groups), known)
        usual, moves = _without(X, known), weights @ X
        if (culprit := attribute(names, usual, y, moves, size)).sensor:
            return size, culprit
        # Without a sensor, the estimates only echo the measurements, so those must show the move alone.
        measured, error = _slope(wafers["measured"].to_numpy(), contrast, groups)
        if not measured * np.sign(size) > _SURE * error:
            return None
        is_one_tool = wafers["tool"].nunique() == 1  # between tools, setpoints differ for many reasons
        return size, changed_setpoint(names, usual, moves) if is_one_tool else Culprit()


def _centred(values: Floats, groups: Ints) -> Floats:
    """Subtract each group's mean. Its first value goes first, so that a constant leaves no rounding error."""
    centred = np.empty(values.shape)
    for group in np.unique(groups):
        own = values[groups == group].astype(float)
        is_known = ~np.isnan(own)
        own -= np.take_along_axis(own, is_known.argmax(axis=0, keepdims=True), axis=0)
        centred[groups == group] = own - own.sum(axis=0, where=is_known) / np.maximum(is_known.sum(axis=0), 1)
    return centred


def _correlations(X: Floats, y: Floats) -> Floats:
    """Return the size of each centred column's correlation with `y`, or 0 where it has none."""
    return np.asarray(np.abs(y @ X) / np.maximum(np.linalg.norm(X, axis=0) * np.linalg.norm(y), 1e-300))


def _trends(X: Floats) -> Floats:
    """Return how far each column's newest tenth lies from its oldest fifth, in standard deviations."""
    change = X[-len(X) // 10 :].mean(axis=0) - X[: len(X) // 5].mean(axis=0)
    return np.asarray(np.abs(change) / np.maximum(X.std(axis=0), 1e-300))


def _without(values: Floats, columns: Floats) -> Floats:
    """Return the residuals of a least-squares fit on centred columns."""
    columns = columns - columns.mean(axis=0)
    return np.asarray(values - columns @ np.linalg.lstsq(columns, values, rcond=1e-8)[0])


def _slope(values: Floats, shape: Floats, groups: Ints) -> tuple[float, float]:
    """Regress the known values on a shape, within groups. Return the slope and its standard error."""
    is_known = ~np.isnan(values)
    freedom = is_known.sum() - len(np.unique(groups[is_known])) - 1
    if freedom < SMALLEST_SUBGROUP:
        return 0.0, np.inf
    x, y = (_centred(column[is_known], groups[is_known]) for column in (shape, values))
    if x @ x < 1e-9:
        return 0.0, np.inf
    slope = x @ y / (x @ x)
    return float(slope), float(np.sqrt(((y - slope * x) ** 2).sum() / freedom / (x @ x)))


def _step_among(values: Floats, first: int, last: int) -> int:
    """Return the wafer, from `first` to `last`, at which rising values step up: the low of their CUSUM."""
    middle = (values[:first].mean() + values[last:].mean()) / 2
    return first + int(np.argmin(np.r_[0, np.cumsum(values[first:last] - middle)]))
