"""What the merge has to be told about a kind of fact: above all its key, and its content."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vm.ingest.ledger import Ledger
from vm.ingest.listing import Listing
from vm.ingest.record.precision import ROUNDING, are_near, rounding_errors
from vm.schemas.inputs import PRESENT
from vm.schemas.names import PART, SEPARATOR
from vm.schemas.table import Table, ticks_of
from vm.store.lookup import is_in

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Facts:
    """Rows of a table, and an `outline` with one row for each fact, in the columns that all kinds share.

    A run that paused has several rows. `fact_of` gives each row's label in the outline: that of the last.
    """

    rows: pd.DataFrame
    fact_of: pd.Series
    outline: pd.DataFrame
    written: list[str]  # the columns whose numbers stand in the files as they are

    @cached_property
    def rounding(self) -> pd.DataFrame:
        """The rounding error of each written number, told from its file."""
        return rounding_errors(self.rows.loc[self.outline.index, self.written], self.outline["source"])

    def staying(self, absent: pd.DataFrame) -> pd.DataFrame:
        """Outline the stored facts that their files go on showing, as they were or corrected."""
        others = self.outline.drop(absent.index)
        return others[(others["cause"] == "") & (others["presence"] == PRESENT)]

    def take(self, facts: pd.DataFrame) -> pd.DataFrame:
        """Return all rows of some facts, with the values that `facts` gives in its columns."""
        is_wanted = self.fact_of.isin(facts.index)
        rows = self.rows if is_wanted.all() else self.rows[is_wanted]
        values = facts.loc[self.fact_of[is_wanted]].set_axis(rows.index)
        return pd.concat([values, rows.drop(columns=facts.columns, errors="ignore")], axis=1)


class Kind:
    """One kind of fact, as one section's files give it. By default a fact is a row, and its time is exact.

    The key of a fact is its `subject` and its time. Its content is all else that it says.
    """

    table: ClassVar[Table]
    subject: ClassVar[tuple[str, ...]]  # what a fact is about; the first column names the wafer or the tool
    times: ClassVar[tuple[str, ...]]
    values: ClassVar[tuple[str, ...]] = ()
    labels: ClassVar[tuple[str, ...]] = ()  # content that may change along with a corrected key
    counted_by: ClassVar[tuple[str, ...]] = ()  # a file's rows have a `place` for each value of these
    inherited: ClassVar[tuple[str, ...]] = ()  # by a correction, from the fact that it supersedes
    id: ClassVar[str] = "row_id"
    source: ClassVar[str] = "source"
    has_places: ClassVar[bool] = True
    is_id_of_subject: ClassVar[bool] = False  # so that a corrected subject gets a new id

    def __init__(self, ledger: Ledger, listing: Listing) -> None:
        self.ledger = ledger
        self.listing = listing

    @property
    def identity(self) -> list[str]:
        """The columns that tell a row that was read anew from one that is still out of use."""
        return [*self.subject, *self.times, *self.values]

    def facts(self, rows: pd.DataFrame) -> Facts:
        """Outline stored rows, retired ones, or those that files show."""
        fact_of = self.fact_of(rows)
        names = {self.id, self.source, *self.subject, *self.times, *self.values, *self.counted_by}
        names |= {"shown_by", "presence", "place", "cause", "is_apart", "is_overruled"}
        last = rows.loc[fact_of == rows.index, rows.columns.intersection(list(names))]
        first_time, last_time = last[self.times[0]], last[self.times[-1]]
        sources = last[self.source]
        files = each_file(sources)
        is_read = pd.Series(is_in(files, self.listing.read), files.index)
        is_unchanged = pd.Series(is_in(files, self.listing.unchanged), files.index)
        if len(files) > len(last):  # a run in several files counts to one that was read
            files = files.iloc[np.argsort(is_read, kind="stable")].groupby(level=0).last()
            is_read = is_read.groupby(level=0).any()
            is_unchanged = is_unchanged.groupby(level=0).all()
        outline = {
            "id": last.get(self.id, -1),
            "wafer": last[self.subject[0]],
            "subject": digests(last, self.subject),
            "start": first_time.fillna(last_time),
            "end": last_time.fillna(first_time),
            "column": digests(last, self.counted_by),
            "place": last.get("place", 0),
            "source": sources,
            "shown_by": last["shown_by"],
            "origin": self.listing.origins(files),
            "is_table": files.str.contains(PART, regex=False),
            "is_read": is_read,
            "is_unchanged": is_unchanged,
            "presence": last.get("presence", PRESENT),
            "cause": last.get("cause", ""),
            "is_apart": last.get("is_apart", False),
            "is_overruled": last.get("is_overruled", False),
        }
        return Facts(rows, fact_of, pd.DataFrame(outline, last.index), self.written(rows))

    def fact_of(self, rows: pd.DataFrame) -> pd.Series:
        """Return, for each row, the label of the last row of its fact."""
        return rows.index.to_series()

    def written(self, rows: pd.DataFrame) -> list[str]:
        """Return the columns whose numbers stand in the files as they are."""
        return list(self.values)

    def keys(self, outline: pd.DataFrame) -> NDArray[np.int64]:
        """Number the facts so that those with the same key have the same number."""
        return number_moments(outline)

    def exports(self, shown: pd.DataFrame) -> pd.Series:
        """Label the shown facts so that those with the same label stand side by side, even under one key."""
        return shown["source"]

    def contents(self, rows: pd.DataFrame) -> pd.Series:
        """Return a digest of what each row says, apart from its subject and time."""
        return digests(rows, [*self.counted_by, *self.values])

    def are_equal(self, shown: Facts, known: Facts, pairs: pd.DataFrame) -> Mask:
        """Return whether the facts labelled `shown` and `known` in each pair have the very same content."""
        new = shown.rows.loc[pairs["shown"], shown.written].to_numpy()
        return np.asarray((new == known.rows.loc[pairs["known"], shown.written].to_numpy()).all(axis=1))

    def are_alike(self, new: pd.DataFrame, old: pd.DataFrame, error: pd.DataFrame, is_own: Mask) -> Mask:
        """Return whether rows differ only by rounding. `is_own` where the old one is from the same file."""
        first, second = (rows[error.columns].to_numpy(float) for rows in (new, old))
        return np.asarray(are_near(first, second, error.to_numpy(), second).all(axis=1))

    def timeline(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Place stored rows among their wafer's passes. The columns are those of `Passes.timeline`."""
        at = rows[self.times[0]]
        return pd.DataFrame({"at": at, "run_at": at, "has_later_pass": False, "is_awaited": False}).assign(
            is_late=False
        )

    def is_deleted(self, stored: Facts, absent: pd.DataFrame, shown: Facts) -> pd.Series:
        """Return whether the file still reaches past each absent fact on both sides, in order and in time.

        A table has no order and is never cut short, so it only has to have an older row. Older means by
        the fact's own time and by its run's, since a rolling export may be bounded by either.
        """
        is_between = (absent["above"] > 0) & ((absent["below"] > 0) | self.ledger.is_reread(self.listing))
        if not (absent["is_table"] | is_between).any():
            return is_between
        staying = stored.staying(absent)
        staying = staying[is_in(staying["origin"], absent["origin"])]
        times = pd.concat(
            [
                self.timeline(stored.rows.loc[staying.index]).assign(origin=staying["origin"]),
                shown.outline[["origin", "start"]].rename(columns={"start": "at"}),
            ]
        )
        span = times.groupby("origin").agg(first=("at", "min"), last=("at", "max"), run=("run_at", "min"))
        span = span.reindex(absent["origin"]).set_axis(absent.index)
        own = self.timeline(stored.rows.loc[absent.index])
        in_file = is_between & own["at"].between(span["first"], span["last"])
        is_spanned = in_file.mask(absent["is_table"], own["at"] > span["first"])
        is_spanned |= own["at"].isna() & (absent["is_table"] | is_between)
        return is_spanned & ~(own["run_at"] < span["run"])

    def wafer_counts(self, in_use: pd.DataFrame, absent: pd.DataFrame) -> pd.Series:
        """Return how many wafers each absent fact's file or table showed before."""
        present = in_use[in_use["presence"] == PRESENT]
        return absent["origin"].map(present.groupby("origin")["wafer"].nunique()).astype(int)

    def new_ids(self, shown: pd.DataFrame) -> pd.Series:
        """Return an id for each fact that supersedes none."""
        return pd.Series(self.ledger.new_row_ids(len(shown)), shown.index, np.int64)

    def inherit(self, rows: pd.DataFrame, superseded: pd.DataFrame) -> pd.DataFrame:
        """Return the new rows with what they take over from the superseded rows of the same id."""
        former = superseded.set_index(self.id).reindex(rows[self.id]).set_axis(rows.index)
        is_correction = rows[self.id].isin(superseded[self.id])
        kept = {name: rows[name].mask(is_correction, former[name]) for name in self.inherited}
        return rows.assign(**kept).astype({name: self.table.dtypes[name] for name in kept})


def digests(rows: pd.DataFrame, columns: tuple[str, ...] | list[str]) -> pd.Series:
    """Return a number for each row that stands for its values in the columns."""
    if not columns:
        return pd.Series(0, rows.index, np.uint64)
    return pd.util.hash_pandas_object(rows[list(columns)], index=False)


def among(rows: pd.DataFrame, others: pd.DataFrame, on: list[str]) -> pd.Series:
    """Return whether any of the others agrees with each row in the columns."""
    return digests(rows, on).isin(digests(others, on))


def each_file(sources: pd.Series) -> pd.Series:
    """Return a row for each of the file names that are joined in a cell, under that cell's label."""
    if not sources.str.contains(SEPARATOR, regex=False).any():
        return sources
    return sources.str.split(SEPARATOR).explode().astype("str")


def number_moments(outline: pd.DataFrame) -> NDArray[np.int64]:
    """Number the facts by subject and start. Starts that differ by rounding, or are both blank, are one."""
    subjects = outline["subject"].to_numpy()
    ticks = ticks_of(outline["start"]).clip(-(2**62))
    order = np.lexsort((ticks, subjects))
    is_first = np.ones(len(order), dtype=bool)
    is_first[1:] = (np.diff(subjects[order]) != 0) | (np.diff(ticks[order]) >= ROUNDING.value // 1000)
    numbers = np.empty(len(order), np.int64)
    numbers[order] = is_first.cumsum()
    return numbers
