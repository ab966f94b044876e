"""The rows that files show now, against those stored: which are new, moved, corrected or gone."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from vm.ingest.ledger import Ledger, Listing
from vm.ingest.record.absence import settle_absent
from vm.schemas.inputs import PRESENT, ROLLED_OUT
from vm.schemas.table import CORRECTED, REREAD, Table
from vm.store.lookup import is_in

# Given stored rows: the `at` of each, or of its run; and for one without a time of its own, whether a
# new value for its wafer `may_be_later` (of another pass) or `is_late` (too late to be of its run).
Timeline = Callable[[pd.DataFrame], pd.DataFrame]


@dataclass(frozen=True)
class Feed:
    """How the rows of a table are told apart."""

    table: Table
    subject: tuple[str, ...]  # what a row is about; the first names the wafer
    times: tuple[str, ...]
    values: tuple[str, ...] = ()
    strand: tuple[str, ...] = ("source",)  # within which `place` counts
    inherited: tuple[str, ...] = ("row_id",)  # by a correction, from the row that it supersedes


def reconcile(
    ledger: Ledger,
    listing: Listing,
    feed: Feed,
    stored: pd.DataFrame,
    shown: pd.DataFrame,
    timeline: Timeline,
    is_deleted: Callable[[pd.DataFrame], pd.Series] | None = None,
) -> pd.DataFrame:
    """Stage what the files that were read have `shown`, oldest file first. Return the rows that came or went.

    `is_deleted` may judge absent rows, where more is known of a file than its rows of this table.
    """
    wafer, columns, strand = feed.subject[0], list(feed.table.columns), list(feed.strand)
    stored = stored[is_in(stored["source"], listing.read) | is_in(stored[wafer], shown[wafer])]
    stored, shown = _fingerprinted(stored.sort_values("row_id"), feed), _fingerprinted(shown, feed)
    stored["repeat"], shown["repeat"] = (
        stored.groupby("fact").cumcount(),
        shown.groupby(["source", "fact"]).cumcount(),
    )
    stored["was_shown"] = is_in(stored["source"], listing.read) & (stored["presence"] == PRESENT)
    _mark_gaps(stored, shown, strand)

    # A fact is stored once, however many files show it. It belongs to the newest of them.
    copies = shown.groupby(["fact", "repeat"])
    distinct = shown.assign(**copies[["source", "place", "gap"]].transform("last"))
    distinct = distinct.drop_duplicates(["fact", "repeat"])
    now = stored[["fact", "repeat"]].merge(distinct, how="left").set_index(stored.index)
    is_shown = now["source"].notna()
    has_moved = (now["source"] != stored["source"]) | (now["place"] != stored["place"])
    moved = stored[is_shown & (has_moved | (stored["presence"] != PRESENT))]
    moved = moved.assign(source=now["source"], place=now["place"]).loc[moved.index].astype({"place": int})
    is_absent = ~is_shown & is_in(stored["source"], listing.read)
    is_spare = is_absent & stored["fact"].isin(shown["fact"])  # a repeat, of which a copy remains
    spares = stored[is_spare & stored["was_shown"]].assign(presence=ROLLED_OUT)
    ledger.store.upsert(feed.table, pd.concat([moved.assign(presence=PRESENT), spares])[columns])

    added = distinct[~_among(distinct, stored, ["fact", "repeat"])].copy()
    added["row_id"] = ledger.new_row_ids(len(added))
    absent = stored[is_absent & ~is_spare & (stored["was_shown"] | stored["slot"].isin(added["slot"]))]
    left = absent[:0]
    if len(absent):
        absent = absent.join(timeline(absent)).assign(is_unchanged=is_in(absent["source"], listing.unchanged))
        heirs = _heirs(absent, added, has_new_settings=ledger.has_new_settings)
        superseded = absent.loc[heirs.index]
        for name in feed.inherited:
            added.loc[heirs.to_numpy(), name] = superseded[name].array
        cause = superseded["is_unchanged"].map({True: REREAD, False: CORRECTED})
        ledger.retire(feed.table, superseded[columns], listing.section, cause)

        gone = absent[absent["was_shown"]].drop(heirs.index, errors="ignore")
        before = stored[stored["was_shown"]]
        evidence = gone[["source", "is_unchanged"]].assign(
            wafer=gone[wafer],
            wafers=gone["source"].map(before.groupby("source")[wafer].nunique()).astype(int),
            is_spanned=is_deleted(gone) if is_deleted else _is_spanned(gone, before, shown, timeline),
        )
        left = pd.concat(
            [superseded, gone[settle_absent(ledger, feed.table, listing.section, gone[columns], evidence)]]
        )
    ledger.store.upsert(feed.table, added.assign(presence=PRESENT)[columns])
    return pd.concat(
        [added, left, moved[has_moved[moved.index] & (now["source"] != stored["source"])[moved.index]]]
    )


def _fingerprinted(rows: pd.DataFrame, feed: Feed) -> pd.DataFrame:
    """Add a number for all that a row says (`fact`), and for some parts of it."""
    parts = {
        "fact": (*feed.subject, *feed.times, *feed.values),
        "slot": (*feed.subject, *feed.times),
        "subject": feed.subject,
        "result": (*feed.strand, *feed.times, *feed.values),
        "number": (*feed.strand, *feed.values),
    }
    rows = rows.reset_index(drop=True)
    hashes = {name: pd.util.hash_pandas_object(rows[list(of)], index=False) for name, of in parts.items()}
    return rows.assign(**hashes, stated_at=rows[list(feed.times)].max(axis=1))


def _among(rows: pd.DataFrame, others: pd.DataFrame, on: list[str]) -> pd.Series:
    found = rows[on].merge(others[on].drop_duplicates(), how="left", indicator=True)["_merge"] == "both"
    return found.set_axis(rows.index)


def _mark_gaps(stored: pd.DataFrame, shown: pd.DataFrame, strand: list[str]) -> None:
    """Rows that a file showed before and shows still are `anchors`. A row's `gap` counts those above it."""
    before = stored[stored["was_shown"]]
    for rows, mine, other in ((stored, before.sort_values("place"), shown), (shown, shown, before)):
        is_anchor = _among(mine, other, ["source", "fact"]) & ~mine.duplicated(["source", "fact"])
        anchors = is_anchor.groupby([mine[name] for name in strand])
        rows["is_anchor"] = is_anchor.reindex(rows.index, fill_value=False)
        rows["gap"], rows["anchors"] = anchors.cumsum().astype(float), anchors.transform("sum")


def _heirs(absent: pd.DataFrame, added: pd.DataFrame, *, has_new_settings: bool) -> pd.Series:
    """For each absent row that was corrected, the added row that corrects it. The surest signs come first."""
    was_shown, is_timed = absent["was_shown"], absent["stated_at"].notna()
    is_placed, is_of_last_pass = was_shown & (absent["anchors"] > 0), was_shown & ~absent["may_be_later"]
    signs = [
        (["slot"], is_timed),  # another value for the same wafer and time
        (["subject", "gap"], is_placed),  # another value or time, in the same place
        (["result", "gap"], is_placed),  # another id, in the same place
        (["result", "place"], was_shown & (is_timed | absent["at"].isna())),
        (["slot", "place"], is_of_last_pass),
        (["slot"], is_of_last_pass & ~absent["is_late"]),
        (["subject", "number"], was_shown & has_new_settings),  # such as another time zone
        (["subject"], was_shown & absent["is_unchanged"]),
        (["number"], was_shown & absent["is_unchanged"]),
    ]
    heirs = pd.Series(dtype=np.int64)
    for on, is_eligible in signs:
        old, new = (
            rows[["source", *on]].assign(row=rows.index, turn=rows.groupby(["source", *on]).cumcount())
            for rows in (absent[is_eligible & ~absent.index.isin(heirs.index)], added.drop(heirs))
        )
        pairs = old.merge(new, on=["source", *on, "turn"])
        heirs = pd.concat([heirs, pairs.set_index("row_x")["row_y"]])
    return heirs.rename_axis(None)


def _is_spanned(
    gone: pd.DataFrame, before: pd.DataFrame, shown: pd.DataFrame, timeline: Timeline
) -> pd.Series:
    """Whether the file still reaches past each row on both sides, in its order and in time."""
    anchors = before[before["is_anchor"] & is_in(before["source"], gone["source"])]
    times = pd.concat(
        [
            anchors[["source"]].assign(at=timeline(anchors)["at"]),
            shown[["source"]].assign(at=shown["stated_at"]),
        ]
    )
    span = times.groupby("source")["at"].agg(["min", "max"]).reindex(gone["source"]).set_index(gone.index)
    is_within = gone["at"].isna() | gone["at"].between(span["min"], span["max"])
    return is_within & (gone["gap"] > 0) & (gone["gap"] < gone["anchors"])
