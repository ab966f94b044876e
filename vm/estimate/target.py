"""One target on one window: screen, fit if due, estimate, calibrate, judge. It touches no store."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from vm.estimate import changes as breaks
from vm.estimate.challengers import served_instead
from vm.estimate.fallback import fallback
from vm.estimate.fitting import GROWTH, Fitted, as_wafers
from vm.estimate.intervals import calibrate, interval_columns
from vm.estimate.maps import estimate_maps, lacks_sites, measured_maps
from vm.estimate.meaning.doubts import gauge_flags
from vm.estimate.picks import propose, with_coming_wafers
from vm.estimate.related import Blend, lend
from vm.estimate.spread import with_blind_spots, with_noise
from vm.estimate.state import Conditioned, Fit, Screened, TargetState
from vm.estimate.task import Related, Task
from vm.estimate.trust import TrustFlag, blind_spot_flags, judge, taught_flags
from vm.history.blind_spots import BlindSpot, find_blind_spots
from vm.history.limits import chance_outside
from vm.history.recipes import revised_steps
from vm.learn.arrays import Floats, Ints, evenly
from vm.learn.model import FEWEST_MEASUREMENTS, Posterior
from vm.store.lookup import as_indexer

_FOR_DRIVERS = 300  # runs, over which a new model's drivers are ranked


@dataclass(frozen=True)
class Result:
    """The answer to a `Task`."""

    estimates: pd.DataFrame  # row for row with `Task.asked`
    screened: pd.DataFrame  # the window's measurements, each with the `reason` for setting it aside
    state: TargetState  # for the next call
    record: dict[str, Any] | None = None  # of the model, if it is new or provisional
    changes: list[breaks.Change] = field(default_factory=list)
    picks: list[tuple[int, str]] = field(default_factory=list)
    related: Related | None = None  # for the rarer targets, if they want any
    blind_spots: list[BlindSpot] = field(default_factory=list)


def estimate_target(task: Task, state: TargetState, *, may_refit: bool = True) -> Result:
    """Estimate the asked runs. Jobs, the service, `vm evaluate` and `vm plan` all do so by this function.

    The service leaves refits to the jobs. While it has no model from them, a provisional one stands in.
    """
    window = task.window
    horizon = task.config.model.horizon
    state = earlier = state.valid_for(window)
    screened = Screened.of(task, state.screened)
    y = np.append(screened.y, np.full(len(window.runs) - len(screened.y), np.nan))
    count = np.count_nonzero(~np.isnan(y))
    if count < FEWEST_MEASUREMENTS or not window.columns:
        estimates, flags = fallback(window, y, task.asked)
        spots = find_blind_spots(window, screened.rows, ())
        flags += blind_spot_flags(spots, task.asked)
        estimates |= judge(window, screened.results, task.asked, estimates["estimate"], flags)
        picks = propose(window, screened.results, task.asked, task.budget, horizon)
        state = TargetState(state.fitted, window, screened)
        return Result(pd.DataFrame(estimates), screened.rows, state, picks=picks, blind_spots=spots)

    changes = [*screened.known_changes, *screened.new_shifts]
    era = breaks.eras(window.runs, changes)
    maps = measured_maps(screened.rows, task.sites)
    if may_refit and _is_refit_due(task, state.fitted, screened, maps):
        model, record = _fit(task, y, era, maps)
        model = replace(model, fitted=replace(model.fitted, values=screened.as_read[~np.isnan(screened.y)]))
        state = TargetState(model.fitted, window, screened, model)
    elif state.fitted:
        model = Conditioned.of(state.fitted, window, y, era, state.conditioned)
        record = None
        state = TargetState(state.fitted, window, screened, model)
    else:
        fit = _provisional(task, screened, y, era, state.provisional)
        model = Conditioned.of(fit.conditioned.fitted, window, y, era, state.conditioned)
        record = fit.record
        state = TargetState(None, window, screened, model, provisional=fit)
    posterior = model.joined(window, era)
    changes += breaks.counter_resets(window.runs, model.fitted.is_reset(posterior), changes)

    prediction = posterior.predict(task.asked)
    related, lent = lend(task, model, posterior, prediction, y, earlier.lent)
    blend = Blend.of(task, model, posterior, prediction, y, earlier.borrowed)
    state = replace(state, lent=lent, borrowed=blend.borrowed)
    if record and blend.effects and state.fitted:
        record = record | {"estimate_mse": np.mean((blend.held_out.estimate - y[~np.isnan(y)]) ** 2)}
    relied_on = [name for name, size in model.reliance.items() if size >= 1]
    spots = find_blind_spots(window, screened.rows, relied_on)
    held_out, widened = with_noise(window, y, blend.held_out, task.asked, blend.asked)
    blend = replace(blend, held_out=held_out, asked=with_blind_spots(window, y, spots, task.asked, widened))
    estimates = _estimates(task, model, posterior, blend, screened, y, era, maps)
    lack = f"too few measurements ({count}) for a {task.config.model.coverage:.0%} interval"
    flags = [
        TrustFlag(np.isnan(estimates["lower"]), lack),
        TrustFlag(prediction.is_extrapolated, "an excursion, whose size is extrapolated"),
        TrustFlag(model.fitted.has_new_move(window)[task.asked], "a control has moved for the first time"),
        *gauge_flags(window, screened.rows, task.asked, estimates),
        TrustFlag(
            model.fitted.is_unlearned(posterior.wafers, y)[task.asked], "new regime, until the next refit"
        ),
        TrustFlag(window.has_doubtful_input[task.asked], "the upstream step's estimate has low trust"),
        *taught_flags(*model.fitted.changed_sensors(prediction), model.reliance),
        *blind_spot_flags(spots, task.asked),
    ]
    estimates |= judge(
        window, screened.results, task.asked, estimates["estimate"], flags, changes, model.reliance
    )
    covariance = partial(with_coming_wafers, model.fitted, posterior, window, era)
    picks = propose(
        window,
        screened.results,
        task.asked,
        task.budget,
        horizon,
        spots=spots,
        covariance=covariance,
        risk=chance_outside(estimates),
    )
    return Result(pd.DataFrame(estimates), screened.rows, state, record, changes, picks, related, spots)


def _is_refit_due(task: Task, fitted: Fitted | None, screened: Screened, maps: pd.DataFrame) -> bool:
    y = np.append(screened.as_read, np.full(len(task.window.runs) - len(screened.y), np.nan))
    return (
        fitted is None
        or bool(screened.new_shifts)
        or bool(fitted.has_new_move(task.window).any())
        or fitted.lacks_inputs(task.config, task.window, y)
        or lacks_sites(fitted.map_model, maps)
        or not revised_steps(task.window).keys() <= fitted.revised_steps.keys()
        or fitted.is_due(task.config, as_wafers(task.window, [], steps=fitted.revised_steps), y, task.cutoff)
    )


def _fit(task: Task, y: Floats, era: Ints, maps: pd.DataFrame) -> Fit:
    """Learn a new model from the whole window."""
    window = task.window
    measured = np.flatnonzero(~np.isnan(y))
    fitted, posterior = Fitted.fit(task.config, window, task.target, y, task.cutoff, era)
    fitted = fitted.with_maps(posterior, window.runs, maps, y)
    prediction = posterior.predict(np.append(measured, evenly(len(y), _FOR_DRIVERS)))
    held_out, sample = prediction[: len(measured)], prediction[len(measured) :]
    record = fitted.record(window, y, held_out, sample) | {"target": task.target}
    record |= {"basis": fitted.map_model.basis.dumps()} if fitted.map_model else {}
    return Fit(Conditioned(fitted, y, era, posterior, held_out), record)


def _provisional(task: Task, screened: Screened, y: Floats, era: Ints, earlier: Fit | None) -> Fit:
    """Return a model that depends on the window alone, so that a restarted service has the same.

    It is learned from the first measurements. Their number grows in steps, and includes every regime's first.
    """
    measured = np.flatnonzero(~np.isnan(y))
    steps = np.floor(np.log(len(measured) / FEWEST_MEASUREMENTS) / np.log(GROWTH))
    firsts = np.unique(task.window.regime[measured], return_index=True)[1]
    count = max(int(FEWEST_MEASUREMENTS * GROWTH**steps), firsts.max() + 1)
    rows = slice(measured[count - 1] + 1)
    if earlier and earlier.conditioned.is_given(y[rows], era[rows]):
        return earlier
    maps = measured_maps(screened.rows[screened.rows["row"] < rows.stop], task.sites)
    return _fit(replace(task, window=task.window[rows]), y[rows], era[rows], maps)


def _estimates(
    task: Task,
    model: Conditioned,
    posterior: Posterior,
    blend: Blend,
    screened: Screened,
    y: Floats,
    era: Ints,
    maps: pd.DataFrame,
) -> dict[str, Any]:
    """Return the columns of the asked runs' estimates by the configured method, with drivers and maps."""
    config = task.config
    runs = task.window.runs
    fitted = model.fitted
    regime = posterior.wafers.regime
    measured = np.flatnonzero(~np.isnan(y))
    rows = np.append(measured, task.asked)
    prediction = blend.held_out + blend.asked
    served = served_instead(
        config.model.method, fitted, partial(fitted.wafers, task.window, era), y, rows, prediction
    )
    hidden_std = np.sqrt(np.mean(screened.hidden**2))
    errors = y[measured] + screened.hidden - served[: len(measured)]
    residuals = errors / np.hypot(blend.held_out.std, hidden_std)
    # A young model may have been surer than today's, which would make its errors look out of all measure.
    first = screened.first_errors / np.maximum(screened.first_spreads, blend.held_out.std)
    calibration = calibrate(residuals, first, regime[measured])
    asked = replace(blend.asked, estimate=served[len(measured) :], std=np.hypot(blend.asked.std, hidden_std))
    columns = interval_columns(
        config, task.target, calibration, asked, regime[task.asked], runs.iloc[as_indexer(task.asked)]
    )
    effects = fitted.by_sensor(asked.effects) | blend.effects
    columns |= {"drivers": _drivers(effects), "model": fitted.name}
    if fitted.map_model and len(maps):
        std = calibration.std(np.hypot(prediction.std, hidden_std), regime[rows])
        means = runs.iloc[rows].assign(measured=y[rows], estimate=served, std=std)
        means = means[~means.index.duplicated()].sort_index()
        mapped = estimate_maps(config, task.target, fitted.map_model, posterior, maps, means)
        columns |= {name: values.array for name, values in mapped.loc[task.asked].items()}
    return columns


def _drivers(effects: dict[str, Floats]) -> list[str]:
    """Name each run's three sensors with the largest effects."""
    values = np.column_stack(list(effects.values()))
    top = np.argsort(-np.abs(values), axis=1, kind="stable")[:, :3]
    names = np.array(list(effects), object)[top].tolist()
    sizes = np.take_along_axis(values, top, 1).tolist()
    return [
        ", ".join(f"{name} {effect:+.2g}" for name, effect in zip(*run, strict=True) if effect)
        for run in zip(names, sizes, strict=True)
    ]
