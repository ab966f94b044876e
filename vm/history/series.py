"""A series is one line of estimates through time: the live one, or a backfill's."""

from dataclasses import asdict, dataclass, field
from typing import Self

import pandas as pd

from vm.store import Store

LIVE = "live"


@dataclass
class Series:
    """Where a series stands. Times are ISO texts, as the manifest keeps them."""

    name: str
    settings: str = ""
    start: str | None = None  # a backfill leaves out the runs that were ready by then
    every_s: float | None = None
    cutoff: str | None = None
    ingested_at: str | None = None  # of the newest run that it has seen
    maintenance: list[str] = field(default_factory=list)  # the newest log entries that it has seen
    digest: str = ""  # of a backfill's input up to the cut-off
    has_gaps: bool = False  # some of its latest estimates were lost with a damaged file

    @classmethod
    def all(cls, store: Store) -> list[Self]:
        """Oldest first."""
        return [cls(**entry) for entry in store.state.get("series", {}).values()]

    @classmethod
    def live(cls, store: Store) -> Self:
        return next((series for series in cls.all(store) if series.name == LIVE), cls(LIVE))

    @classmethod
    def by_precedence(cls, store: Store) -> list[Self]:
        """The live series, then the backfills from newest to oldest."""
        return sorted(cls.all(store), key=lambda series: series.name == LIVE)[::-1]

    @property
    def reached(self) -> pd.Timestamp | None:
        return pd.Timestamp(self.cutoff) if self.cutoff else None

    def save(self, store: Store) -> None:
        store.state.setdefault("series", {})[self.name] = asdict(self)
