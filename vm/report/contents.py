"""All that the page tells, read from the store at once."""

from dataclasses import dataclass, replace

import pandas as pd

from vm.config import Config
from vm.pipeline.comparison import Comparison, comparisons
from vm.pipeline.explaining import target_drivers
from vm.pipeline.results import forecasts, open_store, read_estimates
from vm.pipeline.series import Series
from vm.pipeline.status import Status, read_status
from vm.schemas.results import CHANGES
from vm.store import Store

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
    series, compared = _best_evidence(config, store, status)
    live = forecasts(read_estimates(store, first=True, series=series))
    targets = [
        Target(own, *(rows[rows["target"] == own.target] for rows in (latest, live, drivers)))
        for own in compared
    ]
    return Contents(config, now, status, store.read(CHANGES, series=status.series.name), targets)


def _best_evidence(config: Config, store: Store, status: Status) -> tuple[Series, list[Comparison]]:
    """The current series; but until it has live errors, a backfill under the same settings stands in."""
    backfills = [own for own in Series.by_precedence(store) if own.start and own != status.series]
    alike = [own for own in backfills if own.settings == status.series.settings]
    if not alike or any(own.live for own in status.comparisons):
        return status.series, status.comparisons
    return alike[0], [
        replace(own, live=replayed.live, coverage=replayed.coverage) if replayed.live else own
        for own, replayed in zip(status.comparisons, comparisons(config, store, alike[0]), strict=True)
    ]
