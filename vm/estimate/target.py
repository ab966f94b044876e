"""One target on one window: screen, fit if due, estimate, calibrate, judge. It touches no store."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from vm.config import Config
from vm.estimate import changes as breaks
from vm.estimate.challengers import served_instead
from vm.estimate.fallback import fallback
from vm.estimate.fitting import Fitted, as_wafers
from vm.estimate.intervals import calibrate, with_intervals
from vm.estimate.maps import estimate_maps, lacks_sites, measured_maps
from vm.estimate.picks import propose
from vm.estimate.screening import screen, usable_values
from vm.estimate.trust import judge
from vm.estimate.trust.flags import TrustFlag
from vm.history.window import Window
from vm.learn.arrays import Floats, Ints, evenly
from vm.learn.model import FEWEST_MEASUREMENTS, Posterior
from vm.learn.wafers import Wafers
from vm.schemas.results import CHANGES

_FOR_DRIVERS = 300  # runs, over which a new model's drivers are ranked


@dataclass(frozen=True)
class Task:
    config: Config
    target: str
    window: Window
    asked: Ints
    cutoff: pd.Timestamp
    fitted: Fitted | None
    maintenance: pd.DataFrame
    shifts: pd.DataFrame  # of this target, noticed earlier
    forecasts: pd.DataFrame  # first estimates made before the run's measurement, indexed by run_id
    budget: int  # wafers to propose for measuring
    sites: pd.DataFrame | None = None  # the readings behind the measurements, where there are sites


@dataclass(frozen=True)
class Result:
    estimates: pd.DataFrame  # row for row with `Task.asked`
    screened: pd.DataFrame
    fitted: Fitted | None = None
    record: dict[str, Any] | None = None  # of a model fitted just now
    changes: list[breaks.Change] = field(default_factory=list)
    picks: list[tuple[int, str]] = field(default_factory=list)


def estimate_target(task: Task) -> Result:
    config, window, runs = task.config, task.window, task.window.runs
    screened = screen(window, task.target)
    y, horizon = usable_values(screened, len(runs)), config.model.horizon
    if np.count_nonzero(~np.isnan(y)) < FEWEST_MEASUREMENTS or not window.columns:
        estimates, flags = fallback(window, y, task.asked)
        estimates = estimates.join(judge(window, screened, task.asked, estimates["estimate"], flags))
        picks = propose(window, screened, task.asked, task.budget, horizon)
        return Result(estimates, screened, picks=picks)

    forecasts = task.forecasts.reindex(runs["run_id"])
    first_residuals = ((y - forecasts["estimate"]) / forecasts["spread"]).to_numpy()
    maps = measured_maps(screened, task.sites)
    fitted, posterior, wafers, changes = _up_to_date(task, y, first_residuals, maps)

    # All are estimated at once, since much of the work is the same for any number of wafers.
    is_refit, measured = fitted is not task.fitted, np.flatnonzero(~np.isnan(y))
    groups = task.asked, measured, evenly(len(y), _FOR_DRIVERS * is_refit)
    rows = np.unique(np.concatenate(groups))
    prediction = posterior.predict(rows)
    _, held_out, sample = (prediction[np.searchsorted(rows, group)] for group in groups)
    record = fitted.record(window, y, held_out, sample) | {"target": task.target} if is_refit else None

    served = served_instead(config.model.method, fitted, wafers, y, rows, prediction)
    asked, held_out = (
        replace(prediction, estimate=served)[np.searchsorted(rows, group)] for group in groups[:2]
    )
    residuals = (y[measured] - held_out.estimate) / held_out.std
    calibration = calibrate(residuals, first_residuals[measured], wafers.regime[measured])
    estimates = with_intervals(
        config, task.target, calibration, asked, wafers.regime[task.asked], runs.iloc[task.asked]
    )
    estimates = estimates.assign(drivers=_drivers(fitted.by_sensor(asked.effects)), model=fitted.name)
    if fitted.map_model and len(maps):
        std = calibration.std(prediction.std, wafers.regime[rows])
        means = runs.iloc[rows].assign(measured=y[rows], estimate=served, std=std)
        mapped = estimate_maps(config, task.target, fitted.map_model, posterior, wafers, maps, means)
        estimates[list(mapped)] = mapped.loc[task.asked].reset_index(drop=True)

    lack = f"too few measurements ({len(measured)}) for a {config.model.coverage:.0%} interval"
    flags = [
        TrustFlag(estimates["lower"].isna().to_numpy(), lack),
        TrustFlag(asked.is_extrapolated, "an excursion, whose size is extrapolated"),
    ]
    estimates = estimates.join(judge(window, screened, task.asked, estimates["estimate"], flags, changes))

    def covariance(candidates: Ints) -> Floats:
        std = prediction.std[np.searchsorted(rows, candidates)]
        std = std / std.max()  # so that picks are the same in any unit
        return np.asarray(posterior.correlation(candidates) * np.outer(std, std))

    risk = estimates["out_of_spec"].to_numpy()
    picks = propose(window, screened, task.asked, task.budget, horizon, covariance=covariance, risk=risk)
    return Result(estimates, screened, fitted, record, changes, picks)


def _up_to_date(
    task: Task, y: Floats, first_residuals: Floats, maps: pd.DataFrame
) -> tuple[Fitted, Posterior, Wafers, list[breaks.Change]]:
    """The model, fitted afresh if that is due; its posterior; the window as it takes it; and the breaks."""
    window, runs, fitted = task.window, task.window.runs, task.fitted
    new_shifts = breaks.shifts(runs, first_residuals, task.target, task.shifts)
    old_shifts = map(breaks.Change._make, task.shifts[list(CHANGES.key)].itertuples(index=False))
    changes = [*breaks.logged(runs, task.maintenance), *old_shifts, *new_shifts]
    era = breaks.eras(runs, changes)

    if (
        fitted is None
        or new_shifts
        or lacks_sites(fitted.map_model, maps)
        or fitted.is_due(task.config, as_wafers(window, []), y, task.cutoff)
    ):
        fitted, posterior = Fitted.fit(task.config, window, task.target, y, task.cutoff, era)
        fitted = fitted.with_maps(posterior, runs, maps, y)
        wafers = fitted.wafers(window, era)
    else:
        wafers = fitted.wafers(window, era)
        posterior = fitted.model.condition(wafers, y)
    return fitted, posterior, wafers, changes + breaks.counter_resets(runs, fitted.is_reset(wafers), changes)


def _drivers(effects: pd.DataFrame) -> list[str]:
    values, names = effects.to_numpy(), effects.columns.to_numpy()
    top = np.argsort(-np.abs(values), axis=1, kind="stable")[:, :3]
    return [
        ", ".join(f"{name} {effect:+.2g}" for name, effect in zip(sensors, sizes, strict=True) if effect)
        for sensors, sizes in zip(
            names[top].tolist(), np.take_along_axis(values, top, 1).tolist(), strict=True
        )
    ]
