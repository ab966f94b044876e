"""All that the page tells, read from the store at once."""

from dataclasses import dataclass

import pandas as pd

from vm.config import Config
from vm.results.comparison import Comparison
from vm.results.estimates import forecasts, open_store, read_estimates
from vm.results.explanations import target_drivers
from vm.results.status import Status, read_status
from vm.schemas.results import CHANGES

__all__ = ["Contents", "Target", "read_contents"]


@dataclass(frozen=True)
class Target:
    comparison: Comparison
    estimates: pd.DataFrame  # the latest of each run, in process order
    live: pd.DataFrame  # first estimates whose measurement came afterwards
    drivers: pd.DataFrame

    @property
    def name(self) -> str:
        return self.comparison.target

    @property
    def evidence(self) -> str:
        """What its errors are judged on: `live`, `replayed` by a backfill, or `held-out`."""
        if self.comparison.live is None:
            return "held-out"
        return "live" if (self.live["origin"] == "live").any() else "replayed"

    @property
    def checked(self) -> pd.DataFrame:
        """The rows of that evidence."""
        if self.evidence == "held-out":
            return self.estimates.dropna(subset=["measured", "estimate"])
        return self.live


@dataclass(frozen=True)
class Contents:
    config: Config
    written_at: pd.Timestamp
    status: Status
    changes: pd.DataFrame
    targets: list[Target]


def read_contents(config: Config, now: pd.Timestamp) -> Contents:
    store = open_store(config)
    status = read_status(config, store, now)
    latest, drivers = read_estimates(store), target_drivers(config)
    live = forecasts(read_estimates(store, first=True, series=status.evidence))
    targets = [
        Target(own, *(rows[rows["target"] == own.target] for rows in (latest, live, drivers)))
        for own in status.comparisons
    ]
    return Contents(config, now, status, store.read(CHANGES, series=status.series.name), targets)
