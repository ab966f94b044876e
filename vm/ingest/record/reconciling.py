"""The rows that files show now, against those stored: which are new, moved, corrected or gone."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from vm.ingest.ledger import Ledger
from vm.ingest.listing import Listing
from vm.ingest.record.absence import settle_absent
from vm.schemas.inputs import PRESENT, ROLLED_OUT
from vm.schemas.names import PART, origins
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
    """Stage what the files that were read have `shown`, oldest file first. Return the rows that changed.

    `is_deleted` may judge absent rows, where more is known of a file than its rows of this table.
    """
    wafer, columns = feed.subject[0], list(feed.table.columns)
    tables = {source.partition(PART)[0] for source in listing.read}
    stored = stored[is_in(origins(stored["source"]), tables) | is_in(stored[wafer], shown[wafer])]
    stored, shown = _fingerprinted(stored.sort_values("row_id"), feed), _fingerprinted(shown, feed)
    stored["repeat"] = stored.groupby("fact").cumcount()
    shown["repeat"] = shown.groupby(["source", "fact"]).cumcount()
    stored["was_shown"] = is_in(stored["source"], listing.read) & (stored["presence"] == PRESENT)
    _mark_gaps(stored, shown, list(feed.strand))

    # A fact is stored once, however many files show it. It belongs to the newest of them.
    newest = shown.groupby(["fact", "repeat"])[["source", "origin", "place", "gap"]].transform("last")
    distinct = shown.assign(**newest).drop_duplicates(["fact", "repeat"])
    now = (
        stored[["fact", "repeat"]].merge(distinct, how="left").set_index(stored.index).dropna(subset="source")
    )
    still = stored.loc[now.index].assign(
        source=now["source"], place=now["place"].astype(int), presence=PRESENT
    )
    moves = still[["source", "place", "presence"]] != stored.loc[now.index, ["source", "place", "presence"]]
    absent = stored[is_in(stored["source"], listing.read)].drop(now.index, errors="ignore")
    is_repeat = absent["fact"].isin(shown["fact"])
    repeats = absent[is_repeat & absent["was_shown"]].assign(presence=ROLLED_OUT)
    ledger.store.upsert(feed.table, pd.concat([still[moves.any(axis=1)], repeats])[columns])

    added = distinct[~_among(distinct, stored, ["fact", "repeat"])].copy()
    added["row_id"] = ledger.new_row_ids(len(added))
    absent = absent[~is_repeat & (absent["was_shown"] | absent["slot"].isin(added["slot"]))]
    changed = [added, still[moves["source"]]]
    if len(absent):
        absent = absent.join(timeline(absent)).assign(is_unchanged=is_in(absent["source"], listing.unchanged))
        heirs = _heirs(absent, added, has_new_settings=ledger.has_new_settings)
        superseded, gone = (
            absent.loc[heirs.index],
            absent[absent["was_shown"] & ~absent.index.isin(heirs.index)],
        )
        for name in feed.inherited:
            added.loc[heirs.to_numpy(), name] = superseded[name].array
        cause = superseded["is_unchanged"].map({True: REREAD, False: CORRECTED})
        ledger.retire(feed.table, superseded[columns], listing.section, cause)

        before = stored[stored["presence"] == PRESENT]
        remaining = before.drop(absent.index, errors="ignore")
        evidence = gone[["source", "is_unchanged"]].assign(
            wafer=gone[wafer],
            wafers=gone["origin"].map(before.groupby("origin")[wafer].nunique()).astype(int),
            is_spanned=is_deleted(gone) if is_deleted else _is_spanned(gone, remaining, shown, timeline),
        )
        changed += [
            superseded,
            gone[settle_absent(ledger, feed.table, listing.section, gone[columns], evidence)],
        ]
    ledger.store.upsert(feed.table, added.assign(presence=PRESENT)[columns])
    return pd.concat(changed)


def _fingerprinted(rows: pd.DataFrame, feed: Feed) -> pd.DataFrame:
    """Add a number for all that a row says (`fact`), and for some parts of it."""
    parts = {
        "fact": (*feed.subject, *feed.times, *feed.values),
        "slot": (*feed.subject, *feed.times),
        "subject": feed.subject,
        "result": (*feed.strand, *feed.times, *feed.values),
        "number": (*feed.strand, *feed.values),
    }
    rows = rows.assign(origin=origins(rows["source"])).reset_index(drop=True)
    rows["is_part"] = rows["origin"] != rows["source"]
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
        (["slot"], is_timed | (was_shown & absent["is_part"])),  # another value for the same wafer and time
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
            rows[["origin", *on]].assign(row=rows.index, turn=rows.groupby(["origin", *on]).cumcount())
            for rows in (absent[is_eligible & ~absent.index.isin(heirs.index)], added.drop(heirs))
        )
        pairs = old.merge(new, on=["origin", *on, "turn"])
        heirs = pd.concat([heirs, pairs.set_index("row_x")["row_y"]])
    return heirs.rename_axis(None)


def _is_spanned(
    gone: pd.DataFrame, remaining: pd.DataFrame, shown: pd.DataFrame, timeline: Timeline
) -> pd.Series:
    """Whether the file still reaches past each row on both sides, in its order and in time.

    A table has no order, and is never cut short. It only has to have an older row.
    """
    anchors = remaining[
        (remaining["is_anchor"] | remaining["is_part"]) & is_in(remaining["origin"], gone["origin"])
    ]
    times = pd.concat(
        [timeline(anchors)["at"].set_axis(anchors["origin"]), shown.set_index("origin")["stated_at"]]
    )
    span = times.groupby(level=0).agg(["min", "max"]).reindex(gone["origin"]).set_index(gone.index)
    is_within = gone["at"].isna() | gone["at"].between(span["min"], span["max"])
    in_file = is_within & (gone["gap"] > 0) & (gone["gap"] < gone["anchors"])
    return in_file.mask(gone["is_part"], gone["at"].isna() | (gone["at"] > span["min"]))
