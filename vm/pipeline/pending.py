"""What a series has yet to do. It follows from the store, never from a scheduler's memory."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vm.config import Config
from vm.estimate.settings import settings_of
from vm.history.known import Known
from vm.history.series import LIVE, Series
from vm.pipeline.buffer import EstimateBuffer
from vm.schemas.results import MEASURED, NEW_SAMPLES, NEW_SETTINGS
from vm.store.lookup import is_in

Mask = NDArray[np.bool_]  # vm.learn has it too, but takes a second to import

_REMEMBERED = 200  # maintenance entries


def new_runs(series: Series, known: Known) -> Mask:
    """The runs that are new to the series, or whose trace has changed."""
    if not series.cutoff:
        return np.ones(len(known.runs), dtype=bool)
    is_new = known.runs["ready_at"] > series.cutoff
    if series.name == LIVE:
        is_new |= known.runs["ingested_at"] > series.ingested_at
    return np.asarray(is_new)


def due_runs(
    config: Config, estimates: EstimateBuffer, series: Series, known: Known, is_new: Mask, seen: pd.DataFrame
) -> pd.Series:
    """Why each run is due, by its position. `seen` is the series' screening table."""
    runs, identity = known.runs, ["measurement_id", "run_id", "decision"]
    now, before = (
        set(zip(*(rows[name].tolist() for name in identity), strict=True))
        for rows in (known.measurements, seen)
    )
    news = {run for _, run, _ in now ^ before}
    has_news = is_in(runs["run_id"], news)
    started, horizon = runs["started_at"].to_numpy("datetime64[us]"), np.timedelta64(config.model.horizon)
    serviced = np.array(list(set(maintenance_times(known)) - set(series.maintenance)), "datetime64[us]")

    def is_near(moments: np.ndarray) -> Mask:
        moments = np.sort(moments)
        first, last = (
            moments.searchsorted(started - horizon),
            moments.searchsorted(started + horizon, "right"),
        )
        return np.asarray(last > first)

    nobody = np.zeros(len(runs), dtype=bool)
    has_new_settings = series.settings != settings_of(config)
    causes = {
        NEW_SETTINGS: nobody | has_new_settings,
        NEW_SAMPLES: is_new,
        MEASURED: has_news,
        "a measurement nearby came or changed": is_near(started[has_news]),
        "maintenance was logged": is_near(serviced),
        "runs nearby came or changed": is_near(started[is_new]),
        "there are more measurements": nobody
        if has_new_settings
        else _lack_model(config, estimates, known, news),
        "a damaged file was rebuilt": ~is_in(runs["run_id"], estimates.run_ids())
        if series.has_gaps
        else nobody,
    }
    applies = np.array(list(causes.values()))
    if series.start:
        applies &= (runs["ready_at"] > series.start).to_numpy()
    due = np.flatnonzero(applies.any(axis=0))
    return pd.Series(pd.Index(causes).take(applies[:, due].argmax(axis=0)), due)


def _lack_model(config: Config, estimates: EstimateBuffer, known: Known, news: set[str]) -> Mask:
    """Runs that had no model get one as soon as there are measurements enough, however old they are."""
    if not news or known.runs.empty:
        return np.zeros(len(known.runs), dtype=bool)
    since = known.runs["started_at"].iloc[-config.model.window :].min()
    targets = known.measurements["target"][is_in(known.measurements["run_id"], news)]
    waiting = estimates.without_model(targets.tolist(), since)
    return np.asarray(is_in(known.runs["run_id"], waiting) & (known.runs["started_at"] >= since))


def maintenance_times(known: Known) -> list[str]:
    """The newest entries of the log, as a series remembers them."""
    newest = np.sort(known.maintenance["done_at"].to_numpy("datetime64[us]"))[::-1][:_REMEMBERED]
    return list(np.datetime_as_string(newest, "s").tolist())
