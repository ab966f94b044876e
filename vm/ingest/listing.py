"""One section's files: which are there, which are due, and how each fared."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd

from vm.config.sources import InputConfig, Measured, Source
from vm.ingest.faults import UnfitError
from vm.ingest.sources import File
from vm.schemas.names import PART, origins
from vm.schemas.table import TIME
from vm.store.lookup import is_in

Span = tuple[pd.Timestamp | None, pd.Timestamp | None]
DUE = -1  # a size that no file has
_ENDS = ["first_at", "last_at"]


@dataclass
class Listing:
    """`seen` is the section's part of the files table, by source."""

    section: str
    present: dict[str, File]
    due: dict[str, File]
    seen: pd.DataFrame
    unchanged: set[str]  # due only because the settings are new
    read: dict[str, Span] = field(default_factory=dict)
    refused: dict[str, UnfitError] = field(default_factory=dict)

    @cached_property
    def deleted(self) -> list[str]:
        """The parts that are gone from a table that still has others. Each is read as an empty file."""
        tables = tuple({source.partition(PART)[0] + PART for source in self.present if PART in source})
        return (
            [s for s in self.seen.index if s.startswith(tables) and s not in self.present] if tables else []
        )

    @property
    def refused_and_gone(self) -> pd.DataFrame:
        """The rows of `seen` for refused files that have since been taken away."""
        bad = self.seen[~self.seen["is_usable"] & (self.seen["size"] != DUE)].reset_index()
        return bad[~is_in(bad["source"], self.present)]

    def read_deleted(self) -> None:
        """Unless a part was refused, since their rows may have moved to it."""
        doubtful = tuple(source.partition(PART)[0] + PART for source in self.refused)
        self.read |= {source: (None, None) for source in self.deleted if not source.startswith(doubtful)}

    @property
    def spans(self) -> pd.DataFrame:
        """How far each file that was read reaches now, from `first_at` to `last_at`."""
        spans = pd.DataFrame(list(self.read.values()), pd.Index(self.read, dtype="str"), _ENDS)
        spans = spans.apply(pd.to_datetime, utc=True).astype(TIME)
        return _over_tables(pd.concat([spans, self.seen[_ENDS].drop(spans.index, errors="ignore")])).loc[
            spans.index
        ]

    @property
    def spans_before(self) -> pd.DataFrame:
        return _over_tables(self.seen[_ENDS])

    def stored_span(self, sources: Collection[str]) -> Span:
        """The times between which the store holds what these files gave before."""
        known = self.seen[is_in(self.seen.index, sources)].dropna()
        return (known["first_at"].min(), known["last_at"].max()) if len(known) else (None, None)

    def can_reread(self, source: str) -> bool:
        if source in self.due:
            return source in self.read
        return source in self.present and bool(self.seen["is_usable"].get(source, False))


def completed(config: InputConfig, source: Measured) -> Measured:
    """A section, completed from [sensors] where it reads the same files."""
    if source.path:
        return source
    inherited = {"path", *({*Source.model_fields, "long", "missing", "quality"} - source.model_fields_set)}
    return source.model_copy(update={name: getattr(config.sensors, name) for name in inherited})


def _over_tables(spans: pd.DataFrame) -> pd.DataFrame:
    """A part reaches as far as its table. A table's oldest rows may be purged, but it is never cut short."""
    sources = spans.index.to_series()
    is_part = sources.str.contains(PART, regex=False)
    return spans.assign(
        first_at=spans["first_at"].groupby(origins(sources)).transform("min"),
        last_at=spans["last_at"].mask(is_part, pd.Timestamp("9999-01-01", tz="UTC")),
    )
