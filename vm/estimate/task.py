"""What `estimate_target` is asked, and what it is told of the series' past."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd

from vm.config import Config
from vm.history.window import Window
from vm.learn.arrays import Floats, Ints
from vm.learn.inputs import Inputs
from vm.learn.posterior import Posterior
from vm.schemas.results import CHANGES, FIRST_ESTIMATES
from vm.store.lookup import places_in

FORECAST_COLUMNS = ["run_id", "estimate", "spread", "was_measured"]


@dataclass(frozen=True)
class Past:
    """What a series has found and told about one target at earlier cut-offs."""

    shifts: pd.DataFrame = field(default_factory=CHANGES.empty)
    first_estimates: pd.DataFrame = field(default_factory=FIRST_ESTIMATES.empty)  # with FORECAST_COLUMNS

    def forecasts(self, run_ids: pd.Series) -> Floats:
        """Return each run's first estimate and its spread, or NaN unless they came before its measurement."""
        rows = self.first_estimates
        known = np.column_stack([np.where(rows["was_measured"], np.nan, rows["estimate"]), rows["spread"]])
        return np.vstack([known, [np.nan, np.nan]])[places_in(run_ids, rows["run_id"])]

    def extended(self, shifts: pd.DataFrame, first_estimates: pd.DataFrame) -> Self:
        """Return the past with what one more cut-off found and told."""
        return type(self)(
            pd.concat([self.shifts, shifts], ignore_index=True) if len(shifts) else self.shifts,
            pd.concat([rows[FORECAST_COLUMNS] for rows in (self.first_estimates, first_estimates)]),
        )


@dataclass(frozen=True)
class Related:
    """Another target of the same window, with a value or NaN for each run."""

    target: str
    measured: Floats
    estimated: Floats  # without the run's own measurement; only for the asked and the wanted runs
    posterior: Posterior
    wanted: Ints  # the ascending rows at which rarer targets are measured
    inputs: Inputs  # of those rows

    def covariance(self, rows: Ints, wanted: Ints) -> Floats:
        """Return the prior covariance between any rows and some of the wanted ones."""
        right = self.inputs[self.wanted.searchsorted(wanted)]
        if np.isin(rows, self.wanted).all():
            return self.posterior.prior_covariance(self.inputs[self.wanted.searchsorted(rows)], right)
        return self.posterior.prior_covariance(self.posterior.inputs(rows), right)


@dataclass(frozen=True)
class Task:
    """One target to be estimated for some runs of a window, from what is known at a cut-off."""

    config: Config
    target: str
    window: Window
    asked: Ints  # ascending rows of the window
    cutoff: pd.Timestamp
    maintenance: pd.DataFrame
    past: Past
    sites: pd.DataFrame | None = None  # the readings behind the measurements, where there are sites
    budget: int = 0  # wafers to propose for measuring
    related: tuple[Related, ...] = ()  # the targets that are measured more often
    wanted: Ints = field(default_factory=lambda: np.zeros(0, np.intp))  # ascending rows, for rarer targets
