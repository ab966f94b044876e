"""All that the page tells, read from the store at once."""

from dataclasses import dataclass

import pandas as pd

from vm.config import Config
from vm.results.comparison import Comparison
from vm.results.estimates import open_store, read_estimates
from vm.results.status import Status, read_status
from vm.schemas.results import CHANGES

__all__ = ["Contents", "Target", "read_contents"]


@dataclass(frozen=True)
class Target:
    comparison: Comparison
    estimates: pd.DataFrame  # the latest of each run, in process order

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


def read_contents(config: Config, now: pd.Timestamp) -> Contents:
    store = open_store(config)
    status = read_status(config, store, now)
    latest = read_estimates(store)
    targets = [
        Target(compared, latest[latest["target"] == compared.target]) for compared in status.comparisons
    ]
    return Contents(config, now, status, store.read(CHANGES, series=status.series.name), targets)
