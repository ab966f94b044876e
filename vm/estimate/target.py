"""One target on one window: screen, fit if due, estimate, calibrate, judge. It touches no store."""

from collections.abc import Callable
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
from vm.estimate.picks import choose
from vm.estimate.screening import screen, usable_values
from vm.estimate.trust import Trust
from vm.history.window import Window
from vm.learn.arrays import Floats, Ints, evenly
from vm.learn.model import FEWEST_MEASUREMENTS, Answer
from vm.learn.wafers import Wafers, code
from vm.schemas.results import CHANGES

_CANDIDATES = 200  # the newest unmeasured runs; older wafers have left the area
_FRESH = pd.Timedelta(hours=12)  # an older wafer says less about those to come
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
    y, was_measured = usable_values(screened, len(runs)), np.isin(task.asked, screened["row"])
    if np.count_nonzero(~np.isnan(y)) < FEWEST_MEASUREMENTS or not window.columns:
        return Result(fallback(window, y, task.asked).assign(was_measured=was_measured), screened)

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
    trust = Trust(fitted, runs, wafers, ~np.isnan(y), changes, forecasts["spread"].to_numpy())
    estimates = _estimates(task, trust, asked, held_out, y, surprises).assign(was_measured=was_measured)
    picks = _picks(task, estimates, lambda own: doubt(np.searchsorted(rows, own)))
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
    return fitted, wafers, changes + breaks.counter_resets(runs, wafers, fitted, changes)


def _estimates(
    task: Task, trust: Trust, asked: Answer, held_out: Answer, y: Floats, surprises: Floats
) -> pd.DataFrame:
    fitted, wafers, settings = trust.fitted, trust.wafers, task.config.model
    measured = np.flatnonzero(~np.isnan(y))
    # A first estimate's error is the truest there is, unless it stems from a much younger model.
    is_forecast = ~np.isnan(surprises[measured]) & (np.arange(len(measured)) >= len(measured) / 2)
    errors = np.where(is_forecast, surprises[measured], (y[measured] - held_out.estimate) / held_out.spread)
    recent = slice(-RECENT if is_forecast.any() else None, None)
    calibration = Calibration.learn(errors[recent], wafers.regime[measured][recent])
    widened = calibration.widened(asked.spread, wafers.regime[task.asked])
    stretch = calibration.stretch(settings.coverage)

    reasons, spec = trust.reasons(task.asked, asked, held_out), task.config.specs.get(task.target)
    if np.isnan(stretch):
        lack = f"too few measurements ({len(measured)}) for a {settings.coverage:.0%} interval"
        reasons, spec = ["; ".join(filter(None, [lack, reason])) for reason in reasons], None
    return pd.DataFrame(
        {
            "estimate": asked.estimate,
            "baseline": asked.baseline,
            "graph": asked.graph,  # for the ablation; it is not stored
            "lower": asked.estimate - stretch * widened,
            "upper": asked.estimate + stretch * widened,
            "spread": asked.spread,
            "out_of_spec": calibration.out_of_spec(asked.estimate, widened, spec) if spec else np.nan,
            "trust": ["low" if reason else "ok" for reason in reasons],
            "reason": reasons,
            "drivers": _drivers(fitted.by_sensor(asked.effects)),
            "model": fitted.name,
        }
    )


def _drivers(effects: pd.DataFrame) -> list[str]:
    values, names = effects.to_numpy(), effects.columns.to_numpy()
    top = np.argsort(-np.abs(values), axis=1, kind="stable")[:, :3]
    return [
        ", ".join(f"{name} {effect:+.2g}" for name, effect in zip(own, sizes, strict=True) if effect)
        for own, sizes in zip(names[top].tolist(), np.take_along_axis(values, top, 1).tolist(), strict=True)
    ]


def _picks(task: Task, estimates: pd.DataFrame, doubt: Callable[[Ints], Floats]) -> list[tuple[int, str]]:
    started = task.window.runs["started_at"]
    age = (started.iloc[-1] - started.iloc[task.asked]).to_numpy()
    candidates = np.flatnonzero(~estimates["was_measured"] & (age <= task.config.model.horizon))
    fresh = max(int(np.count_nonzero(age[candidates] <= _FRESH)), task.budget)
    candidates = candidates[-min(fresh, _CANDIDATES) :]
    if not task.budget or not len(candidates):
        return []
    rows, risk = task.asked[candidates], estimates["out_of_spec"].fillna(0).to_numpy()[candidates]
    lottery = code(task.window.runs["key"].iloc[rows])
    return [(int(rows[pick]), why) for pick, why in choose(doubt(rows), risk, lottery, task.budget)]
