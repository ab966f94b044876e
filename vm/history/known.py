"""The stored runs and measurements, and the part of them that was known at a cut-off."""

import copy
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from vm.config import Config
from vm.schemas.inputs import MAINTENANCE, MEASUREMENTS, RUNS
from vm.schemas.names import Feature
from vm.schemas.results import DECISIONS
from vm.schemas.shapes import SHAPES
from vm.schemas.table import ticks_of
from vm.store import Store
from vm.store.lookup import as_indexer, places_in

# The columns of the runs table that estimating uses. The others are ingest's bookkeeping.
_OF_A_RUN = [
    "run_id",
    "key",
    "started_at",
    "ended_at",
    "ready_at",
    "route",
    "context",
    "lot",
    "aliases",
    "samples",
    "ingested_at",
]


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
    """The stored feature columns of some runs."""

    names: list[str]
    numbers: np.ndarray
    categories: pd.DataFrame
    shapes: list[object]  # a packed cell for each run, or NaN
    unused: Collection[str]  # sensors, which those cells may still hold

    @classmethod
    def of(cls, table: pd.DataFrame, rows: np.ndarray, unused: Collection[str] = ()) -> Self:
        """Take them from some `rows` of the runs table, and leave out the `unused` sensors."""
        places = {
            name: place for place, name in enumerate(table.columns.tolist()) if name not in RUNS.columns
        }
        if unused:
            places = {
                name: place for name, place in places.items() if Feature.parse(name).sensor not in unused
            }
        shapes = table[SHAPES].array.take(rows).tolist() if places.pop(SHAPES, None) is not None else []
        texts = [places.pop(name) for name in list(places) if name.endswith("|category")]
        numbers = table.take(list(places.values()), axis=1).to_numpy(float)[rows]
        return cls(list(places), numbers, table.take(texts, axis=1).take(rows), shapes, unused)


class History:
    """The store's runs, measurements and maintenance log, read once for any number of cut-offs."""

    def __init__(self, config: Config, store: Store) -> None:
        self.config = config
        self.store = store
        self.versions = _in_process_order(store.read(RUNS, columns=list(RUNS.columns))[_OF_A_RUN])
        self.maintenance = store.read(MAINTENANCE) if config.maintenance else MAINTENANCE.empty()
        # A number for the run of each version.
        self._runs_of_versions = places_in(self.versions["run_id"], self.versions["run_id"])
        self.measurements = read_measurements(store)
        self._unstored: dict[str, pd.DataFrame] = {}  # by run id: its row, with the features

    @property
    def measurements(self) -> pd.DataFrame:
        """All measurements, whenever they arrived. A replay of another sampling plan may replace them."""
        return self._measurements

    @measurements.setter
    def measurements(self, rows: pd.DataFrame) -> None:
        self._measurements = rows
        places = places_in(rows["run_id"], self.versions["run_id"])
        self._runs_of_measurements = np.append(self._runs_of_versions, -1)[places]  # -1 if the run is gone

    def with_runs(self, runs: pd.DataFrame) -> Self:
        """Return a history that also has these runs in one version each. The store has nothing of them."""
        history = copy.copy(self)
        first = ticks_of(self.versions["started_at"]).searchsorted(ticks_of(runs["started_at"]).min())
        versions = pd.concat([self.versions, runs.reindex(columns=self.versions.columns)], ignore_index=True)
        numbers = np.append(self._runs_of_versions, np.arange(len(self.versions), len(versions)))
        if first < len(self.versions) or len(runs) > 1:
            order = np.append(np.arange(first), _in_process_order(versions[first:], ignore_index=False).index)
            versions = versions.take(order).reset_index(drop=True)
            numbers = numbers[order]
        history.versions = versions
        history._runs_of_versions = numbers
        history._unstored = self._unstored | dict.fromkeys(runs["run_id"].tolist(), runs)
        return history

    def at(self, cutoff: pd.Timestamp, *, has_all_files: bool = False) -> Known:
        """Return what was known. With `has_all_files`, as in a live run, every stored measurement counts."""
        numbers = self._runs_of_versions
        ready = np.flatnonzero(self.versions["ready_at"].array <= cutoff)
        newest = np.full(len(numbers) + 1, -1)  # each run's version; the last place stands for no run
        np.maximum.at(newest, numbers[ready], ready)
        runs = self.versions.iloc[as_indexer(ready[newest[numbers[ready]] == ready])]
        is_known = newest[self._runs_of_measurements] >= 0
        if not has_all_files:
            numbers = numbers[self.versions["started_at"].array <= cutoff]
            is_known = is_known & (self.measurements["available_at"].array <= cutoff)
        waiting = np.count_nonzero(np.bincount(numbers)) - len(runs)
        maintenance = self.maintenance[self.maintenance["done_at"].array <= cutoff]
        return Known(cutoff, runs, standing(self.measurements[is_known]), maintenance, int(waiting))

    def features(self, runs: pd.DataFrame) -> Features:
        """Read the features of some of `versions`, row for row."""
        ids = runs["run_id"].tolist()
        tables = list(
            {id(rows): rows for name in ids if (rows := self._unstored.get(name)) is not None}.values()
        )
        if len(started := runs["started_at"].array[[name not in self._unstored for name in ids]]):
            tables.append(self.store.read(RUNS, since=started.min(), until=started.max()))
        table = pd.concat(tables, ignore_index=True) if len(tables) > 1 else tables[0]
        place_of = {version: place for place, version in enumerate(_ids_and_ends(table))}
        rows = np.array([place_of[version] for version in _ids_and_ends(runs)])
        return Features.of(table, rows, set(self.store.state.get("ingest", {}).get("unused_sensors", ())))

    def digest(self, cutoff: pd.Timestamp) -> str:
        """Return a hash that changes when anything that was known at the cut-off does."""
        tables = [
            (self.versions, "ready_at", ["run_id", "ended_at", "ingested_at"]),
            (self.measurements, "available_at", ["measurement_id", "run_id", "decision"]),
            (self.maintenance, "done_at", ["tool", "done_at"]),
        ]
        hashes = (
            pd.util.hash_pandas_object(rows.loc[rows[time] <= cutoff, names], index=False)
            for rows, time, names in tables
        )
        return str(sum(int(rows.sum()) for rows in hashes))


def places_of_versions(runs: pd.DataFrame, among: pd.DataFrame) -> np.ndarray:
    """Return each run's place `among` others, or -1 unless it is there in the very same version.

    The time of storing serves as a label that changes with a run's content. Its order means nothing.
    """
    places = places_in(runs["run_id"], among["run_id"])
    for name in ("ended_at", "ingested_at") if len(among) else ():
        places = np.where(ticks_of(runs[name]) == ticks_of(among[name])[places], places, -1)
    return places


def read_measurements(store: Store) -> pd.DataFrame:
    """Return every measurement that has a run, oldest first, with the user's `decision` and its `reason`."""
    decisions = store.read(DECISIONS, columns=["measurement_id", "decision", "reason", "decided_at"])
    decisions = decisions.sort_values("decided_at").drop_duplicates("measurement_id", keep="last")
    rows = store.read(MEASUREMENTS).dropna(subset="run_id").merge(decisions, on="measurement_id", how="left")
    return rows.fillna({"decision": "", "reason": ""}).sort_values(["sequence", "measurement_id"])


def standing(measurements: pd.DataFrame) -> pd.DataFrame:
    """Return, for each run and name, the latest result that the user has not excluded."""
    if (is_excluded := measurements["decision"].array == "exclude").any():
        measurements = measurements[~is_excluded]
    run, name = (measurements[column].array.factorize()[0] for column in ("run_id", "target"))
    return measurements[~pd.Index(run * len(measurements) + name).duplicated(keep="last")]


def _ids_and_ends(runs: pd.DataFrame) -> list[tuple[str, int]]:
    ends = ticks_of(runs["ended_at"])
    return list(zip(runs["run_id"].tolist(), ends.tolist(), strict=True))


def _in_process_order(runs: pd.DataFrame, *, ignore_index: bool = True) -> pd.DataFrame:
    return runs.sort_values(["started_at", "key", "ended_at"], ignore_index=ignore_index)
