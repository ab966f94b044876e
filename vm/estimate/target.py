"""One target on one window: screen, fit if due, estimate, calibrate, judge. It touches no store."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from vm.config import Config
from vm.estimate import changes as breaks
from vm.estimate.basis import Basis, Conditioned, Forecasts
from vm.estimate.challengers import served_instead
from vm.estimate.fallback import fallback
from vm.estimate.fitting import Fitted, as_wafers
from vm.estimate.intervals import calibrate, with_intervals
from vm.estimate.maps import estimate_maps, lacks_sites, measured_maps
from vm.estimate.picks import propose
from vm.estimate.trust import judge
from vm.estimate.trust.flags import TrustFlag
from vm.history.window import Window
from vm.learn.arrays import Floats, Ints, evenly
from vm.learn.model import FEWEST_MEASUREMENTS
from vm.schemas.results import CHANGES

_FOR_DRIVERS = 300  # runs, over which a new model's drivers are ranked


class Refit(NamedTuple):
    fitted: Fitted
    conditioned: Conditioned
    record: dict[str, Any]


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
    forecasts: Forecasts
    budget: int  # wafers to propose for measuring
    sites: pd.DataFrame | None = None  # the readings behind the measurements, where there are sites
    is_judged: bool = True  # without, a model's estimates lack `trust`, `reason` and `was_measured`
    may_refit: bool = True  # if there is a model at all
    wants_basis: bool = False  # it is large, and a job's results may have to travel between processes
    basis: Basis | None = None  # of an earlier result, whose window has only gained unmeasured later runs
    earlier: Conditioned | None = None  # likewise, if it may have gained measurements too
    refit_ahead: Callable[[], Refit | None] | None = None  # waits for a guess at the next, on the same inputs


@dataclass(frozen=True)
class Result:
    estimates: pd.DataFrame  # row for row with `Task.asked`
    screened: pd.DataFrame
    fitted: Fitted | None = None
    record: dict[str, Any] | None = None  # of a model fitted just now
    changes: list[breaks.Change] = field(default_factory=list)
    picks: list[tuple[int, str]] = field(default_factory=list)
    basis: Basis | None = None


def estimate_target(task: Task) -> Result:
    config, window, runs = task.config, task.window, task.window.runs
    basis, y, changes = _prepared(task)
    screened, horizon, measured = basis.screened, config.model.horizon, np.flatnonzero(~np.isnan(y))
    if not _has_enough(window, y):
        estimates, flags = fallback(window, y, task.asked)
        estimates = estimates.join(judge(window, screened, task.asked, estimates["estimate"], flags))
        picks = propose(window, screened, task.asked, task.budget, horizon)
        return Result(estimates, screened, picks=picks, basis=basis if task.wants_basis else None)

    era = breaks.eras(runs, changes)
    maps = measured_maps(screened, task.sites)
    fitted, conditioned, record = _up_to_date(task, basis, y, era, maps)
    posterior = conditioned.on_all(fitted, window, era)
    changes += breaks.counter_resets(runs, fitted.is_reset(posterior), changes)

    rows, regime = np.append(measured, task.asked), posterior.wafers.regime
    prediction = conditioned.held_out + posterior.predict(task.asked)
    wafers = partial(fitted.wafers, window, era)
    served = served_instead(config.model.method, fitted, wafers, y, rows, prediction)
    residuals = (y[measured] - served[: len(measured)]) / conditioned.held_out.std
    asked = replace(prediction, estimate=served)[len(measured) :]
    calibration = calibrate(residuals, basis.first_residuals, regime[measured])
    estimates = with_intervals(
        config, task.target, calibration, asked, regime[task.asked], runs.iloc[task.asked]
    )
    estimates = estimates.assign(drivers=_drivers(fitted.by_sensor(asked.effects)), model=fitted.name)
    if fitted.map_model and len(maps):
        std = calibration.std(prediction.std, regime[rows])
        means = runs.iloc[rows].assign(measured=y[rows], estimate=served, std=std)
        means = means[~means.index.duplicated()].sort_index()
        mapped = estimate_maps(
            config, task.target, fitted.map_model, posterior, posterior.wafers, maps, means
        )
        estimates[list(mapped)] = mapped.loc[task.asked].reset_index(drop=True)

    lack = f"too few measurements ({len(measured)}) for a {config.model.coverage:.0%} interval"
    flags = [
        TrustFlag(estimates["lower"].isna().to_numpy(), lack),
        TrustFlag(asked.is_extrapolated, "an excursion, whose size is extrapolated"),
    ]
    if task.is_judged:
        verdicts = judge(window, screened, task.asked, estimates["estimate"], flags, changes)
        estimates = pd.concat([estimates, verdicts], axis=1)

    def covariance(candidates: Ints) -> Floats:
        std = asked.std[np.searchsorted(task.asked, candidates)]
        std = std / std.max()  # so that picks are the same in any unit
        return np.asarray(posterior.correlation(candidates) * np.outer(std, std))

    risk = estimates["out_of_spec"].to_numpy()
    picks = propose(window, screened, task.asked, task.budget, horizon, covariance=covariance, risk=risk)
    basis = replace(basis, conditioned=None if record else conditioned)
    return Result(estimates, screened, fitted, record, changes, picks, basis if task.wants_basis else None)


def refit_if_due(task: Task) -> Refit | None:
    """The refit that `estimate_target` would make for a task that has a model."""
    basis, y, changes = _prepared(task)
    maps = measured_maps(basis.screened, task.sites)
    if task.fitted and _has_enough(task.window, y) and _is_refit_due(task, task.fitted, basis, y, maps):
        return _refit(task, y, breaks.eras(task.window.runs, changes), maps)
    return None


def _prepared(task: Task) -> tuple[Basis, Floats, list[breaks.Change]]:
    """With the usable measurement of each run, and the breaks that are known without a model."""
    window = task.window
    old_shifts = map(breaks.Change._make, zip(*(task.shifts[name] for name in CHANGES.key), strict=True))
    changes = [*breaks.logged(window.runs, task.maintenance), *old_shifts]
    basis = task.basis or Basis.of(window, task.target, task.forecasts, task.shifts, changes)
    y = np.append(basis.y, np.full(len(window.runs) - len(basis.y), np.nan))
    return basis, y, changes + basis.new_shifts


def _has_enough(window: Window, y: Floats) -> bool:
    return bool(np.count_nonzero(~np.isnan(y)) >= FEWEST_MEASUREMENTS and window.columns)


def _up_to_date(
    task: Task, basis: Basis, y: Floats, era: Ints, maps: pd.DataFrame
) -> tuple[Fitted, Conditioned, dict[str, Any] | None]:
    """The model, given the measurements. If it was fitted afresh, also its record."""
    window, fitted = task.window, task.fitted
    if fitted and not (task.may_refit and _is_refit_due(task, fitted, basis, y, maps)):
        if basis.conditioned and basis.conditioned.fits(era):
            return fitted, basis.conditioned, None
        return fitted, Conditioned.on_measured(fitted, window, y, era, task.earlier), None
    ahead = task.refit_ahead() if task.refit_ahead and not basis.new_shifts else None
    if ahead and ahead.record["known_at"] == task.cutoff and np.array_equal(ahead.conditioned.era, era):
        return ahead
    return _refit(task, y, era, maps)


def _refit(task: Task, y: Floats, era: Ints, maps: pd.DataFrame) -> Refit:
    window = task.window
    fitted, posterior = Fitted.fit(task.config, window, task.target, y, task.cutoff, era)
    fitted, measured = fitted.with_maps(posterior, window.runs, maps, y), np.flatnonzero(~np.isnan(y))
    prediction = posterior.predict(np.append(measured, evenly(len(y), _FOR_DRIVERS)))
    held_out, sample = prediction[: len(measured)], prediction[len(measured) :]
    record = fitted.record(window, y, held_out, sample) | {"target": task.target}
    record |= {"basis": fitted.map_model.basis.dumps()} if fitted.map_model else {}
    return Refit(fitted, Conditioned(posterior, era, held_out), record)


def _is_refit_due(task: Task, fitted: Fitted, basis: Basis, y: Floats, maps: pd.DataFrame) -> bool:
    has_shifted = bool(basis.new_shifts) and not task.basis  # or else that refit has been done
    return (
        has_shifted
        or lacks_sites(fitted.map_model, maps)
        or fitted.is_due(task.config, as_wafers(task.window, []), y, task.cutoff)
    )


def _drivers(effects: pd.DataFrame) -> list[str]:
    values, names = effects.to_numpy(), effects.columns.to_numpy()
    top = np.argsort(-np.abs(values), axis=1, kind="stable")[:, :3]
    return [
        ", ".join(f"{name} {effect:+.2g}" for name, effect in zip(sensors, sizes, strict=True) if effect)
        for sensors, sizes in zip(
            names[top].tolist(), np.take_along_axis(values, top, 1).tolist(), strict=True
        )
    ]
