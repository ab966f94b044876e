"""Everything that a step's page shows, read from the store at once."""

from dataclasses import dataclass, field

import pandas as pd

from vm.config import Config
from vm.history.production import in_force
from vm.report.causes import Cause, read_causes
from vm.report.maps import Maps
from vm.results.comparison import Comparison
from vm.results.conformance import with_states
from vm.results.estimates import open_store, read_estimates
from vm.results.status import Status, read_status
from vm.results.trails import read_events, read_unestimated, read_versions
from vm.schemas.inputs import RUNS
from vm.schemas.results import CHANGES
from vm.schemas.settings import SETTINGS
from vm.store import Store

__all__ = ["Contents", "Target", "read_contents"]

_MOST_TRAILS = 5000  # wafers; `vm explain` has the trails of older ones


@dataclass(frozen=True)
class Target:
    comparison: Comparison
    estimates: pd.DataFrame  # the latest of each run, in process order, with its `lot` and its state
    versions: pd.DataFrame  # of the newest wafers: each estimate on record
    events: pd.DataFrame  # of those wafers: what was taken in, decided or retired
    maps: Maps | None = None
    causes: list[Cause] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.comparison.target


@dataclass(frozen=True)
class Contents:
    config: Config
    written_at: pd.Timestamp
    status: Status
    changes: pd.DataFrame
    targets: list[Target]
    settings: pd.DataFrame  # their record, oldest first
    unestimated: pd.DataFrame  # the newest runs and results that have no estimate


def read_contents(config: Config, now: pd.Timestamp) -> Contents:
    store = open_store(config)
    status = read_status(config, store, now)
    config = in_force(config, store)
    latest = _with_lots(store, read_estimates(store, with_inbox=True))
    latest = with_states(config, store, latest)
    versions = read_versions(store, latest, latest["key"].drop_duplicates(keep="last").tail(_MOST_TRAILS))
    events = read_events(config, store, versions)
    causes = read_causes(config, store)
    targets = []
    for compared in status.comparisons:
        rows, own_versions, own_events = (
            table[table["target"] == compared.target] for table in (latest, versions, events)
        )
        maps = Maps.read(config, store, compared.target, rows)
        own = [cause for cause in causes if cause.finding["target"] == compared.target]
        targets.append(Target(compared, rows, own_versions, own_events, maps, own))
    changes = store.read(CHANGES, series=status.series.name)
    settings = store.read(SETTINGS).sort_values("number")
    unestimated = read_unestimated(config, store, latest).tail(_MOST_TRAILS)
    return Contents(config, now, status, changes, targets, settings, unestimated)


def _with_lots(store: Store, estimates: pd.DataFrame) -> pd.DataFrame:
    """Give each estimate its run's `lot`. An answer that no job has stored yet brings its own."""
    runs = pd.concat([estimates.filter(["run_id", "lot"]), store.read(RUNS, columns=list(RUNS.columns))])
    lots = runs[["run_id", "lot"]].dropna().drop_duplicates("run_id", keep="last")
    return estimates.drop(columns="lot", errors="ignore").merge(lots, how="left").fillna({"lot": ""})
