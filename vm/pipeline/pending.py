"""What a series has yet to do. It follows from the store, never from a scheduler's memory."""

import numpy as np
import pandas as pd

from vm.config import Config
from vm.estimate.fitting import settings_of
from vm.history.known import Known
from vm.history.series import LIVE, Series
from vm.learn.arrays import Ints, Mask
from vm.schemas.results import ESTIMATES
from vm.store import Store
from vm.store.lookup import is_in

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
    config: Config, store: Store, series: Series, known: Known, is_new: Mask, seen: pd.DataFrame
) -> Ints:
    """The positions of the runs within the horizon of any news. `seen` is the series' screening table."""
    runs, identity = known.runs, ["measurement_id", "run_id", "decision"]
    news = pd.concat([known.measurements[identity], seen[identity]]).drop_duplicates(keep=False)
    started, horizon = runs["started_at"].to_numpy("datetime64[us]"), np.timedelta64(config.model.horizon)
    serviced = np.array(list(set(maintenance_times(known)) - set(series.maintenance)), "datetime64[us]")
    moments = np.union1d(started[is_new | is_in(runs["run_id"], news["run_id"])], serviced)
    is_due = np.searchsorted(moments, started + horizon, "right") > np.searchsorted(
        moments, started - horizon
    )
    if series.settings != settings_of(config):
        is_due[:] = True
    elif len(news) and len(runs):
        # Runs that had no model get one as soon as there are measurements enough, however old they are.
        since = runs["started_at"].iloc[-config.model.window :].min()
        latest = store.read(ESTIMATES, series=series.name, since=since, columns=["run_id", "target", "model"])
        targets = known.measurements.loc[is_in(known.measurements["run_id"], news["run_id"]), "target"]
        waiting = latest[(latest["model"] == "") & is_in(latest["target"], targets)]
        is_due |= is_in(runs["run_id"], waiting["run_id"])
    if series.start:
        is_due &= (runs["ready_at"] > series.start).to_numpy()
    return np.flatnonzero(is_due)


def maintenance_times(known: Known) -> list[str]:
    """The newest entries of the log, as a series remembers them."""
    return [f"{at:%Y-%m-%dT%H:%M:%S}" for at in known.maintenance["done_at"].nlargest(_REMEMBERED)]
