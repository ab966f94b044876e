"""The stored runs and measurements, and the part of them that was known at a cut-off."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
import pandas as pd

from vm.config import Config
from vm.schemas.inputs import MAINTENANCE, MEASUREMENTS, RUNS
from vm.schemas.names import Feature
from vm.schemas.results import DECISIONS
from vm.store import Store
from vm.store.lookup import is_in


@dataclass(frozen=True)
class Known:
    """All that a piece of work may see."""

    cutoff: pd.Timestamp
    runs: pd.DataFrame  # in process order, each as far as its trace had come; indexed like `History.versions`
    measurements: pd.DataFrame  # the latest for each run and name, with the user's `decision`
    maintenance: pd.DataFrame
    waiting: int  # runs that have begun but not yet been quiet for long enough


@dataclass(frozen=True)
class Features:
    """Stored feature columns for a span of `History.versions`."""

    first: int
    names: list[str]
    numbers: np.ndarray
    categories: pd.DataFrame

    @classmethod
    def of(cls, runs: pd.DataFrame, first: int = 0, unused: Collection[str] = ()) -> Self:
        """From rows of the runs table, without the `unused` sensors."""
        places = {name: place for place, name in enumerate(runs.columns.tolist()) if name not in RUNS.columns}
        if unused:
            places = {
                name: place for name, place in places.items() if Feature.parse(name).sensor not in unused
            }
        texts = [places.pop(name) for name in list(places) if name.endswith("|category")]
        numbers = np.ascontiguousarray(runs.take(list(places.values()), axis=1).to_numpy(float))  # by rows
        return cls(first, list(places), numbers, runs.take(texts, axis=1))

    def given(self, rows: np.ndarray) -> np.ndarray:
        """The places of the columns in which any of these rows has a number."""
        return np.flatnonzero(np.unpackbits(np.bitwise_or.reduce(self._is_given.take(rows, axis=0))))

    @cached_property
    def _is_given(self) -> np.ndarray:
        return np.packbits(~np.isnan(self.numbers), axis=1)


class History:
    """Reads the store once, and serves any number of cut-offs."""

    def __init__(self, config: Config, store: Store) -> None:
        self.config, self.store = config, store
        self.versions = _in_process_order(store.read(RUNS, columns=list(RUNS.columns)))
        self.maintenance = store.read(MAINTENANCE) if config.maintenance else MAINTENANCE.empty()
        self.measurements = read_measurements(store)
        self._features = Features(0, [], np.zeros((0, 0)), pd.DataFrame())

    def at(self, cutoff: pd.Timestamp, *, has_all_files: bool = False) -> Known:
        """With `has_all_files`, as in a live run, a measurement counts because it is there."""
        ready = np.flatnonzero(self.versions["ready_at"].array <= cutoff)
        runs = self.versions.take(ready[~pd.Index(self._run_numbers[ready]).duplicated(keep="last")])
        begun = self._starts.array <= cutoff if not has_all_files else self._starts.notna()
        is_known = is_in(self.measurements["run_id"], runs["run_id"])
        if not has_all_files:
            is_known = is_known & (self.measurements["available_at"].array <= cutoff)
        maintenance = self.maintenance[self.maintenance["done_at"].array <= cutoff]
        measurements = standing(self.measurements[is_known])
        return Known(cutoff, runs, measurements, maintenance, int(begun.sum()) - len(runs))

    def features(self, runs: pd.DataFrame) -> Features:
        """Features that cover `runs`, and some way beyond for the cut-offs that follow."""
        first, last, held = runs.index[0], runs.index[-1], self._features
        if first < held.first or last >= held.first + len(held.numbers):
            ahead = self.config.model.window // 4 if first >= held.first else 0
            started = self.versions["started_at"]
            since, until = started[first], started[min(last + ahead, len(started) - 1)]
            rows = _in_process_order(self.store.read(RUNS, since=since, until=until))
            unused = set(self.store.state["ingest"].get("unused_sensors", ()))
            self._features = Features.of(rows, int(started.searchsorted(since)), unused)
        return self._features

    def digest(self, cutoff: pd.Timestamp) -> str:
        """Changes when anything that was known at the cut-off does."""
        return str(sum(int(hashes[times <= cutoff].sum()) for times, hashes in self._hashes))

    @cached_property
    def _run_numbers(self) -> np.ndarray:
        return np.asarray(pd.factorize(self.versions["run_id"])[0])

    @cached_property
    def _starts(self) -> pd.Series:
        return self.versions.drop_duplicates("run_id")["started_at"]

    @cached_property
    def _hashes(self) -> list[tuple[pd.Series, pd.Series]]:
        tables = [
            (self.versions, "ready_at", ["run_id", "ended_at", "ingested_at"]),
            (self.measurements, "available_at", ["measurement_id", "run_id", "decision"]),
            (self.maintenance, "done_at", ["tool", "done_at"]),
        ]
        return [
            (rows[time], pd.util.hash_pandas_object(rows[names], index=False)) for rows, time, names in tables
        ]


def read_measurements(store: Store) -> pd.DataFrame:
    """Every measurement that has a run, oldest result first, with the user's `decision` and its `reason`."""
    return store.recall("measurements", partial(_with_decisions, store))


def _with_decisions(store: Store) -> pd.DataFrame:
    decisions = store.read(DECISIONS, columns=["measurement_id", "decision", "reason", "decided_at"])
    decisions = decisions.sort_values("decided_at").drop_duplicates("measurement_id", keep="last")
    rows = store.read(MEASUREMENTS).dropna(subset="run_id").merge(decisions, on="measurement_id", how="left")
    return rows.fillna({"decision": "", "reason": ""}).sort_values(["sequence", "measurement_id"])


def standing(measurements: pd.DataFrame) -> pd.DataFrame:
    """For each run and name, the latest result that the user has not excluded."""
    if (is_excluded := measurements["decision"] == "exclude").any():
        measurements = measurements[~is_excluded]
    return measurements.drop_duplicates(["run_id", "target"], keep="last")


def _in_process_order(runs: pd.DataFrame) -> pd.DataFrame:
    return runs.sort_values(["started_at", "key", "ended_at"], ignore_index=True)
