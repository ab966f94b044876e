"""How the rows of a table of facts are told apart, and where each stands in its file."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from vm.schemas.inputs import MAINTENANCE, READINGS
from vm.schemas.names import origins
from vm.schemas.table import Table

# Given stored rows: the time of each, or of its run (`at`), and the start of its wafer's next pass
# (`next_at`); whether a later pass `awaits` its result; and whether a new result `is_late` for that run.
Timeline = Callable[[pd.DataFrame], pd.DataFrame]


@dataclass(frozen=True)
class Feed:
    table: Table
    subject: tuple[str, ...]  # what a row is about; the first names the wafer
    times: tuple[str, ...]
    values: tuple[str, ...] = ()
    strand: tuple[str, ...] = ("source",)  # within which `place` counts
    inherited: tuple[str, ...] = ("row_id",)  # by a correction, from the row that it supersedes

    @property
    def identity(self) -> list[str]:
        """All that a row says."""
        return [*self.subject, *self.times, *self.values]

    def numbered(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Add a number for the `fact`, and the file or table that is its `origin`."""
        rows = rows.reset_index(drop=True)
        return rows.assign(fact=digests(rows, self.identity), origin=origins(rows["source"]))

    def stated_at(self, rows: pd.DataFrame) -> pd.Series:
        return rows[self.times[0]].fillna(rows[self.times[-1]])


OF_READINGS = Feed(
    READINGS,
    subject=("key", "target", "site"),
    times=("measured_at", "sampled_at"),
    values=("value",),
    strand=("source", "target"),
    inherited=("row_id", "row", "modified_at", "run_id", "feed_at"),
)
OF_MAINTENANCE = Feed(MAINTENANCE, subject=("tool",), times=("done_at",))


def digests(rows: pd.DataFrame, columns: list[str]) -> pd.Series:
    return pd.util.hash_pandas_object(rows[columns], index=False)


def among(rows: pd.DataFrame, others: pd.DataFrame, on: list[str]) -> pd.Series:
    return digests(rows, on).isin(digests(others, on))


def mark_gaps(stored: pd.DataFrame, shown: pd.DataFrame, feed: Feed) -> None:
    """Rows that a file showed before and shows still are `anchors`. A row's `gap` counts those above it."""
    before = stored[stored["was_shown"]]
    for rows, in_order, other in ((stored, before.sort_values("place"), shown), (shown, shown, before)):
        is_anchor = among(in_order, other, ["source", "fact"]) & ~in_order.duplicated(["source", "fact"])
        anchors = is_anchor.groupby([in_order[name] for name in feed.strand])
        rows["is_anchor"] = is_anchor.reindex(rows.index, fill_value=False)
        rows["gap"], rows["anchors"] = anchors.cumsum().astype(float), anchors.transform("sum")
