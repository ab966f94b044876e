"""What `estimate_target` keeps from one call to the next.

Screening and conditioning depend only on the runs up to the newest measured one, so most calls can reuse
them. A new model comes with all of the window's runs, and the next call drops the later ones. Each kept part
holds the inputs that it was made from, and is used only while they are the same. So any state is safe with
any task: a result depends on nothing in the state but its model.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from vm.estimate import changes
from vm.estimate.changes import Change
from vm.estimate.fitting import Fitted, sensors_of
from vm.estimate.screening import screen, usable_values
from vm.estimate.task import Task
from vm.history.window import Window
from vm.learn.arrays import Floats, Ints
from vm.learn.inputs import Inputs
from vm.learn.model import Posterior, Prediction
from vm.learn.transfer import Transfer
from vm.schemas.inputs import REPEAT

_OF_A_MEASUREMENT = ("measurement_id", "row", "value", "decision", "available_at")  # all that is used
_NOTICEABLE = 0.5  # of the usual error; so large an effect, if lost, adds a quarter to the MSE


@dataclass(frozen=True)
class Screened:
    """A target's measurements after screening, and the shifts that they show."""

    rows: pd.DataFrame  # as `screen` gives them
    y: Floats  # up to the last of their runs; NaN where unmeasured or set aside
    first_errors: Floats  # for the usable measurements; NaN without a first estimate
    first_spreads: Floats
    new_shifts: list[Change]
    # The further inputs, beside the window's runs:
    forecasts: Floats
    known_changes: list[Change]
    known_shifts: pd.DataFrame

    @cached_property
    def results(self) -> pd.DataFrame:
        """The rows without the repeats, whose wafers were not measured."""
        return self.rows[self.rows["reason"] != REPEAT]

    @cached_property
    def as_read(self) -> Floats:
        """`y` as the gauges read it. Unlike an equivalent, it stays as it is when more results come."""
        return usable_values(self.rows, len(self.y), "value")

    @cached_property
    def hidden(self) -> Floats:
        """For each usable result, what a single wafer might add to its error. Only a lot's mean hides any."""
        return (usable_values(self.rows, len(self.y), "check_value") - self.y)[~np.isnan(self.y)]

    @classmethod
    def of(cls, task: Task, earlier: Self | None) -> Self:
        """Screen the task's measurements, unless `earlier`, from the same runs, had the same inputs."""
        runs = task.window.runs
        shifts = task.past.shifts
        measurements = task.window.measurements
        measurements = measurements[measurements["target"].array == task.target]
        forecasts = task.past.forecasts(measurements["run_id"])
        known = [*changes.logged(runs, task.maintenance), *changes.from_rows(shifts)]
        if (
            earlier
            and all(earlier.rows[name].array.equals(measurements[name].array) for name in _OF_A_MEASUREMENT)
            and np.array_equal(earlier.forecasts, forecasts, equal_nan=True)
            and earlier.known_changes == known
            and earlier.known_shifts["noticed_at"].array.equals(shifts["noticed_at"].array)
        ):
            return earlier
        rows = screen(task.window, task.target, sites=task.sites)
        places = rows["row"].to_numpy()
        y = usable_values(rows, len(runs))
        checked = usable_values(rows, len(runs), "check_value")[places]
        errors, spreads = np.full((2, len(runs)), np.nan)
        errors[places] = checked - forecasts[:, 0]
        spreads[places] = forecasts[:, 1]
        found = changes.shifts(runs, errors / spreads, task.target, shifts)
        found += changes.steps(runs, y, task.target, [*known, *found])
        count = places.max(initial=-1) + 1
        is_usable = ~np.isnan(y)
        return cls(rows, y[:count], errors[is_usable], spreads[is_usable], found, forecasts, known, shifts)


@dataclass(frozen=True)
class Conditioned:
    """A model given a window's first runs, among which are all the measured ones."""

    fitted: Fitted
    y: Floats  # of each of those runs
    era: Ints  # likewise
    posterior: Posterior
    held_out: Prediction  # for the measured ones

    @classmethod
    def of(cls, fitted: Fitted, window: Window, y: Floats, era: Ints, earlier: Self | None) -> Self:
        """Condition on the runs up to the newest measured one. All of `earlier`'s runs are in the window."""
        measured = np.flatnonzero(~np.isnan(y))
        rows = slice(measured[-1] + 1)
        y, era = y[rows], era[rows]
        if not (earlier and earlier.fitted is fitted and earlier.shares_eras(era)):
            posterior = fitted.model.condition(fitted.wafers(window[rows], era), y)
        elif earlier.is_given(y, era):
            return earlier
        else:
            posterior = earlier.joined(window[rows], era).given(y)  # which scales no run again
        return cls(fitted, y, era, posterior, posterior.predict(measured))

    @cached_property
    def reliance(self) -> dict[str, float]:
        """How far the estimates depend on each sensor. From 1, the loss of its effect would be noticed."""
        fitted = self.fitted
        sensors = sensors_of([*fitted.columns, *fitted.parts])[fitted.model.features]
        names, which = np.unique(sensors, return_inverse=True)
        sizes = (self.held_out.effects @ np.eye(len(names))[which]).std(axis=0)
        return dict(zip(names, sizes / (_NOTICEABLE * np.median(self.held_out.std)), strict=True))

    def is_given(self, y: Floats, era: Ints) -> bool:
        """Return whether it has just these runs, with these measurements and in these eras."""
        return np.array_equal(self.y, y, equal_nan=True) and np.array_equal(self.era, era)

    def shares_eras(self, era: Ints) -> bool:
        """Return whether its runs lie in these eras, as far as both go."""
        return np.array_equal(self.era[: len(era)], era[: len(self.era)])

    def joined(self, window: Window, era: Ints) -> Posterior:
        """Return the posterior with the window's later runs joined to its graph."""
        later = slice(len(self.era), None)
        if not len(era[later]):
            return self.posterior
        return self.posterior.joined(self.fitted.wafers(window[later], era[later]))


class Fit(NamedTuple):
    """A new model, given the runs that it was learned from, and its row for the store."""

    conditioned: Conditioned
    record: dict[str, Any]


class Lent(NamedTuple):
    """A model's estimates and inputs of the runs at which rarer targets are measured."""

    model: Conditioned
    rows: Ints
    estimates: Floats
    inputs: Inputs


class Borrowed(NamedTuple):
    """What more frequent targets add to a model, and all that it was learned from of them."""

    model: Conditioned
    inputs: Floats
    transfer: Transfer | None  # None if none of them is related


@dataclass(frozen=True)
class TargetState:
    """A target's current model, which jobs store, and the work that the next call may reuse."""

    fitted: Fitted | None = None
    window: Window | None = None  # that the rest was made from
    screened: Screened | None = None
    conditioned: Conditioned | None = None
    provisional: Fit | None = None  # the service's own, while `fitted` is None
    lent: Lent | None = None
    borrowed: Borrowed | None = None

    def valid_for(self, window: Window) -> Self:
        """Return the state, or only its model if any run that the rest was made from has changed."""
        count = max((len(part.y) for part in (self.screened, self.conditioned) if part), default=0)
        if self.window and window.begins_like(self.window, count):
            return self
        return type(self)(self.fitted)
