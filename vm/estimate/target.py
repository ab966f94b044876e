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
from vm.estimate.intervals import RECENT, Calibration
from vm.estimate.picks import propose
from vm.estimate.screening import screen, usable_values
from vm.estimate.trust import judge
from vm.estimate.trust.flags import TrustFlag
from vm.history.window import Window
from vm.learn.arrays import Floats, Ints, evenly
from vm.learn.model import FEWEST_MEASUREMENTS, Answer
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
    surprises = ((y - forecasts["estimate"]) / forecasts["spread"]).to_numpy()
    fitted, wafers, changes = _up_to_date(task, y, surprises)

    # All are answered at once, since most of the work is the same for any number of wafers.
    is_refit, measured = fitted is not task.fitted, np.flatnonzero(~np.isnan(y))
    groups = task.asked, measured, evenly(len(y), _FOR_DRIVERS * is_refit)
    rows = np.unique(np.concatenate(groups))
    answer, doubt = fitted.model.answer_with_doubt(wafers, y, rows)
    _, held_out, sample = (answer.of(np.searchsorted(rows, own)) for own in groups)
    record = fitted.record(window, y, held_out, sample) | {"target": task.target} if is_refit else None

    answer = answer._replace(estimate=served_instead(config.model.method, fitted, wafers, y, rows, answer))
    asked, held_out, _ = (answer.of(np.searchsorted(rows, own)) for own in groups)
    estimates, flags = _estimates(task, fitted, wafers, asked, held_out, y, surprises)
    estimates = estimates.join(judge(window, screened, task.asked, estimates["estimate"], flags, changes))
    picks = propose(
        window,
        screened,
        task.asked,
        task.budget,
        horizon,
        covariance=lambda candidates: doubt(np.searchsorted(rows, candidates)),
        risk=estimates["out_of_spec"].to_numpy(),
    )
    return Result(estimates, screened, fitted, record, changes, picks)


def _up_to_date(task: Task, y: Floats, surprises: Floats) -> tuple[Fitted, Wafers, list[breaks.Change]]:
    """The model, fitted afresh if that is due; the window as it takes it; and the breaks in the window."""
    window, runs = task.window, task.window.runs
    new_shifts = breaks.shifts(runs, surprises, task.target, task.shifts)
    old_shifts = map(breaks.Change._make, task.shifts[list(CHANGES.key)].itertuples(index=False))
    changes = [*breaks.logged(runs, task.maintenance), *old_shifts, *new_shifts]
    era = breaks.eras(runs, changes)

    fitted, wafers = task.fitted, as_wafers(window, [], era)
    if fitted is None or new_shifts or fitted.is_due(task.config, wafers, y, task.cutoff):
        fitted = Fitted.learn(task.config, window, task.target, y, task.cutoff, era)
    wafers = replace(wafers, X=window.matrix(fitted.columns))
    return fitted, wafers, changes + breaks.counter_resets(runs, fitted.is_reset(wafers), changes)


def _estimates(
    task: Task, fitted: Fitted, wafers: Wafers, asked: Answer, held_out: Answer, y: Floats, surprises: Floats
) -> tuple[pd.DataFrame, list[TrustFlag]]:
    """The model's columns, and its reasons for low trust."""
    settings = task.config.model
    measured = np.flatnonzero(~np.isnan(y))
    # A first estimate's error is the truest there is, unless it stems from a much younger model.
    is_forecast = ~np.isnan(surprises[measured]) & (np.arange(len(measured)) >= len(measured) / 2)
    errors = np.where(is_forecast, surprises[measured], (y[measured] - held_out.estimate) / held_out.spread)
    recent = slice(-RECENT if is_forecast.any() else None, None)
    calibration = Calibration.learn(errors[recent], wafers.regime[measured][recent])
    widened = calibration.widened(asked.spread, wafers.regime[task.asked])
    stretch = calibration.stretch(settings.coverage)

    flags = [TrustFlag(asked.is_excursion, "an excursion, whose size is extrapolated")]
    spec = task.config.specs.get(task.target)
    if np.isnan(stretch):
        lack = f"too few measurements ({len(measured)}) for a {settings.coverage:.0%} interval"
        flags, spec = [TrustFlag(np.ones(len(task.asked), dtype=bool), lack), *flags], None
    estimates = pd.DataFrame(
        {
            "estimate": asked.estimate,
            "baseline": asked.baseline,
            "graph": asked.graph,  # for the ablation; it is not stored
            "lower": asked.estimate - stretch * widened,
            "upper": asked.estimate + stretch * widened,
            "spread": asked.spread,
            "out_of_spec": calibration.out_of_spec(asked.estimate, widened, spec) if spec else np.nan,
            "drivers": _drivers(fitted.by_sensor(asked.effects)),
            "model": fitted.name,
        }
    )
    return estimates, flags


def _drivers(effects: pd.DataFrame) -> list[str]:
    values, names = effects.to_numpy(), effects.columns.to_numpy()
    top = np.argsort(-np.abs(values), axis=1, kind="stable")[:, :3]
    return [
        ", ".join(f"{name} {effect:+.2g}" for name, effect in zip(own, sizes, strict=True) if effect)
        for own, sizes in zip(names[top].tolist(), np.take_along_axis(values, top, 1).tolist(), strict=True)
    ]
