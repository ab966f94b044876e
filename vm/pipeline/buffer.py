"""A series' estimates on their way to the store. Staging those of many cut-offs costs little more than one's.

The buffer also answers what the next cut-off asks of earlier estimates, so that none need be staged for that.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from vm.pipeline.audit import stage_estimates
from vm.schemas.results import ESTIMATES, FIRST_ESTIMATES
from vm.store import Store

_Forecasts = dict[str, dict[str, tuple[float, float]]]  # for each target, as a `Task` takes them


class Batch(NamedTuple):
    """One target's estimates at one cut-off. A label has one value for all its runs, or one for each."""

    runs: pd.DataFrame
    estimates: pd.DataFrame
    labels: dict[str, Any]


def as_rows(batches: Sequence[Batch]) -> pd.DataFrame:
    runs = pd.concat([batch.runs for batch in batches], ignore_index=True)
    estimates = pd.concat([batch.estimates for batch in batches], ignore_index=True)
    labels = {
        name: np.concatenate([np.broadcast_to(batch.labels[name], len(batch.runs)) for batch in batches])
        for name in batches[0].labels
    }
    labels["known_at"] = pd.DatetimeIndex(labels["known_at"])
    return pd.concat(
        [runs.rename(columns={"ended_at": "processed_at"}), estimates, pd.DataFrame(labels)], axis=1
    )


class EstimateBuffer:
    """While it holds any batch, nothing else may stage estimates of its series."""

    def __init__(self, store: Store, series: str) -> None:
        self._store, self._series = store, series
        self._held: list[Batch] = []
        self._since = pd.NaT  # of the runs whose forecasts are known
        self._forecasts: _Forecasts = defaultdict(dict)
        self._without_model: dict[str, set[str]] | None = None

    def add(self, batch: Batch) -> None:
        self._held.append(batch)
        target, is_new, ids = batch.labels["target"], batch.labels["is_new"], batch.runs["run_id"].to_numpy()
        self._note_first(target, ids[is_new], batch.estimates[is_new])
        if self._without_model is not None:
            self._without_model[target].difference_update(ids)
            self._without_model[target].update(ids[batch.estimates["model"] == ""])

    def flush(self) -> None:
        if self._held:
            stage_estimates(self._store, self._series, as_rows(self._held))
            self._held = []

    def forecasts(self, since: pd.Timestamp, until: pd.Timestamp) -> _Forecasts:
        """Those of the runs that started in between. They are NaN if the run had been measured."""
        if not self._held or since < self._since:
            self.flush()
            self._since, self._forecasts = since, defaultdict(dict)
            columns = ["run_id", "target", "estimate", "spread", "was_measured"]
            stored = self._store.read(
                FIRST_ESTIMATES, series=self._series, since=since, until=until, columns=columns
            )
            for target, rows in stored.groupby("target"):
                self._note_first(target, rows["run_id"].tolist(), rows)
        return self._forecasts

    def without_model(self, targets: Iterable[str], since: pd.Timestamp) -> set[str]:
        """The ids of the runs whose latest estimate of any of the `targets` had no model behind it."""
        if self._without_model is None:
            self.flush()
            columns = ["run_id", "target", "model"]
            latest = self._store.read(ESTIMATES, series=self._series, since=since, columns=columns)
            waiting = latest[latest["model"] == ""].groupby("target")["run_id"]
            self._without_model = defaultdict(set, {target: set(ids) for target, ids in waiting})
        return set().union(*(self._without_model[target] for target in set(targets)))

    def run_ids(self) -> pd.Series:
        """Of all runs that have an estimate."""
        self.flush()
        return self._store.read(ESTIMATES, series=self._series, columns=["run_id"])["run_id"]

    def _note_first(self, target: str, ids: Iterable[str], rows: pd.DataFrame) -> None:
        estimates = np.where(rows["was_measured"], np.nan, rows["estimate"]).tolist()
        for run_id, estimate, spread in zip(ids, estimates, rows["spread"].tolist(), strict=True):
            self._forecasts[target].setdefault(run_id, (estimate, spread))
