"""A candidate config against production's: both are replayed on the same wafers, and nothing is stored."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from vm.config import Config
from vm.config.settings import paths_of, settings_of, with_settings
from vm.errors import OutageError, VmError
from vm.evaluation.schedule import Schedule
from vm.evaluation.subject import Subject
from vm.history.production import as_last_run
from vm.history.series import LIVE, Series
from vm.history.window import latest_window
from vm.learn.arrays import evenly
from vm.pipeline.cutoff import check_settings
from vm.pipeline.hooks import Hooks, Progress
from vm.pipeline.moments import EVERY
from vm.results.evidence import gain
from vm.store import Store
from vm.store.lookup import is_in

__all__ = ["compare"]

_COLUMNS = ["target", "rmse", "candidate_rmse", "gain", "gain_low", "gain_high", "verdict", "wafers"]
_VERDICTS = {"helps": "better", "hurts": "worse"}
_MOST_CUTOFFS = 60
_WARM_UP = 1 / 4  # of the measurements, which are learned from and not scored

log = logging.getLogger(__name__)


def compare(config: Config, candidate: Config, *, progress: Progress | None = None) -> pd.DataFrame:
    """Return a row for each target of both: their errors, and the share of the MSE that the candidate saves.

    The candidate's settings are applied to production's store and inputs, wherever its own file lies.
    """
    config = as_last_run(config, Store(config.store))
    candidate = with_settings(config, settings_of(candidate), paths_of(candidate))
    targets = [name for name in config.metrology.all_targets if name in candidate.metrology.all_targets]
    if not targets:
        raise VmError(
            f"The candidate has none of production's targets {list(config.metrology.all_targets)}. "
            "Compare two configs of the same step."
        )
    try:
        production, trial = (Subject.load(each, progress) for each in (config, candidate))
    except OutageError as error:
        log.warning("%s Comparing on what the store holds.", error)
        production, trial = (Subject.load(each, progress, is_offline=True) for each in (config, candidate))
    _warn_of_unread_sensors(production, trial)
    check_settings(candidate, trial.history.store, Series(LIVE))
    scored = pd.concat([_scored(production, target) for target in targets])
    if scored.empty:
        raise VmError("There is no measurement to compare on. `vm validate` shows what the files hold.")
    cutoffs = pd.DatetimeIndex(scored["ready_at"].dt.ceil(EVERY).unique()).sort_values()
    cutoffs = cutoffs[np.union1d(evenly(len(cutoffs), _MOST_CUTOFFS), [len(cutoffs) - 1])]
    for name, subject in (("production", production), ("candidate", trial)):
        estimates = _first_estimates(subject, scored, cutoffs, Hooks(progress), f"Replaying {name}")
        scored = scored.merge(estimates.rename(columns={"estimate": name}), on=["run_id", "target"])
    scored = scored.dropna(subset=["check_value", "production", "candidate"])
    if scored.empty:
        raise VmError("No measured wafer has an estimate under both configs. Check the candidate's filters.")
    return pd.DataFrame(map(partial(_row, scored), targets), columns=_COLUMNS)


def _warn_of_unread_sensors(production: Subject, trial: Subject) -> None:
    """Say so if the candidate ignores less and gains no sensor, since the verdict would then mislead."""
    freed = set(production.history.config.sensors.ignore) - set(trial.history.config.sensors.ignore)
    if freed and set(trial.window.columns) <= set(production.window.columns):
        log.warning(
            "The candidate no longer ignores %s, and yet gains no sensor. One that was ignored all along "
            "is not in the store, so comparing it takes the input files.",
            sorted(freed),
        )


def _scored(production: Subject, target: str) -> pd.DataFrame:
    """Return the sound measurements after the warm-up, in process order, with their runs' `ready_at`."""
    truth = production.truth(target)
    truth = truth.iloc[int(_WARM_UP * len(truth)) :]
    ready_at = production.window.runs["ready_at"].array[truth["row"].to_numpy()]
    return truth[["run_id", "target", "check_value"]].assign(ready_at=ready_at)


def _first_estimates(
    subject: Subject, scored: pd.DataFrame, cutoffs: pd.DatetimeIndex, hooks: Hooks, stage: str
) -> pd.DataFrame:
    """Estimate each scored run at its first cut-off, without the result of any run that is as new."""
    history = subject.history
    schedules = {target: Schedule(history.config, target) for target in scored["target"].unique()}
    found = [scored.loc[[], ["run_id", "target"]].assign(estimate=np.nan)]
    due_at = cutoffs[cutoffs.searchsorted(scored["ready_at"])]
    window = None
    for done, cutoff in enumerate(cutoffs):
        hooks.report(stage, done, len(cutoffs))
        known = history.at(cutoff)
        if known.runs.empty:
            continue
        window = latest_window(history, known, window)
        due = scored[due_at == cutoff]
        is_hidden = is_in(window.measurements["run_id"], due["run_id"])
        blinded = replace(window, measurements=window.measurements[~is_hidden])
        for target, rows in due.groupby("target"):
            asked = np.flatnonzero(is_in(window.runs["run_id"], rows["run_id"]))
            if len(asked):
                result = schedules[target].estimate(blinded, asked, cutoff, known.maintenance)
                run_ids = window.runs["run_id"].array[asked]
                found.append(result.estimates[["estimate"]].assign(run_id=run_ids, target=target))
    return pd.concat(found)


def _row(scored: pd.DataFrame, target: str) -> tuple[object, ...]:
    rows = scored[scored["target"] == target]
    if rows.empty:
        return (target, *[np.nan] * 5, "no clear difference", 0)
    found = gain(rows["check_value"], rows["candidate"], rows["production"])
    errors = np.sqrt([found.baseline_mse, found.estimate_mse])
    verdict = _VERDICTS.get(found.verdict, "no clear difference")
    return (target, *errors, found.share, found.low, found.high, verdict, found.count)
