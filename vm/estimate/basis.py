"""What the measurements settle. Runs that follow the newest measured one change none of it.

So the service keeps it from one request to the next, and still answers as a job that works it all out.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from vm.estimate import changes
from vm.estimate.changes import Change
from vm.estimate.fitting import Fitted
from vm.estimate.screening import screen, usable_values
from vm.history.window import Window
from vm.learn.arrays import Floats, Ints
from vm.learn.model import Posterior, Prediction

# By run_id: the first estimate, if it was made before the run's measurement, and its spread.
Forecasts = Mapping[str, tuple[float, float]]


@dataclass(frozen=True)
class Conditioned:
    """A model given a window's first runs, among which are all the measured ones."""

    posterior: Posterior
    era: Ints  # of each of those runs
    held_out: Prediction  # for the measured ones

    @classmethod
    def on_measured(cls, fitted: Fitted, window: Window, y: Floats, era: Ints, earlier: Self | None) -> Self:
        """`earlier` is the same model, given some of the same first runs."""
        measured = np.flatnonzero(~np.isnan(y))
        rows = slice(measured[-1] + 1)
        if earlier and earlier.fits(era[rows]):
            posterior = earlier.on_all(fitted, window[rows], era[rows]).given(y[rows])
        else:
            posterior = fitted.model.condition(fitted.wafers(window[rows], era[rows]), y[rows])
        return cls(posterior, era[rows], posterior.predict(measured))

    def fits(self, era: Ints) -> bool:
        return np.array_equal(self.era, era[: len(self.era)])

    def on_all(self, fitted: Fitted, window: Window, era: Ints) -> Posterior:
        """With the later runs joined to the graph."""
        later = slice(len(self.era), None)
        if not len(era[later]):
            return self.posterior
        return self.posterior.joined(fitted.wafers(window[later], era[later]))


@dataclass(frozen=True)
class Basis:
    screened: pd.DataFrame
    y: Floats  # for the window's runs as it then was; NaN where unmeasured or set aside
    first_residuals: Floats  # standardised, for the usable measurements; NaN without an earlier estimate
    new_shifts: list[Change]
    conditioned: Conditioned | None = None

    @classmethod
    def of(
        cls, window: Window, target: str, forecasts: Forecasts, shifts: pd.DataFrame, known: list[Change]
    ) -> Self:
        """`shifts` are the stored rows of those among the `known` changes."""
        screened, runs = screen(window, target), window.runs
        y, first = usable_values(screened, len(runs)), np.full((len(runs), 2), np.nan)
        for row, run_id in zip(screened["row"].tolist(), screened["run_id"].tolist(), strict=True):
            first[row] = forecasts.get(run_id, np.nan)
        residuals = (y - first[:, 0]) / first[:, 1]
        found = changes.shifts(runs, residuals, target, shifts)
        found += changes.steps(runs, y, target, [*known, *found])
        return cls(screened, y, residuals[~np.isnan(y)], found)
