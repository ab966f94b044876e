"""The rows that files show now, against those stored: which are new, moved, corrected or gone."""

from collections.abc import Callable

import pandas as pd

from vm.ingest.ledger import Ledger
from vm.ingest.listing import Listing
from vm.ingest.record.absence import is_reread, settle_absent
from vm.ingest.record.corrections import find_heirs
from vm.ingest.record.feeds import Feed, Timeline, among, mark_gaps
from vm.ingest.record.pruned import was_pruned
from vm.schemas.inputs import PRESENT, ROLLED_OUT
from vm.schemas.names import PART, origins
from vm.schemas.table import CORRECTED, REREAD, WITHDRAWN
from vm.store.lookup import is_in

_COPY = ["fact", "repeat"]  # a fact is stored once, however many files show it, unless one file repeats it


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
    shown = feed.numbered(shown)
    shown = shown[~was_pruned(ledger, shown)].assign(presence=PRESENT)
    shown["repeat"] = shown.groupby(["source", "fact"]).cumcount()
    added, changed = shown.drop_duplicates(_COPY), []
    if len(stored):
        stored = feed.numbered(stored.sort_values("row_id"))
        stored["repeat"] = stored.groupby("fact").cumcount()
        stored["was_shown"] = is_in(stored["source"], listing.read) & (stored["presence"] == PRESENT)
        changed.append(_move(ledger, listing, feed, stored, shown))
        added = added[~among(added, stored, _COPY) & ~_is_outdated(ledger, feed, stored, shown)[added.index]]
    added = added.assign(row_id=ledger.new_row_ids(len(added)))
    if (
        len(stored)
        and (is_absent := is_in(stored["source"], listing.read) & ~stored["fact"].isin(shown["fact"])).any()
    ):
        is_absent &= stored["was_shown"] | among(stored, added, [*feed.subject, *feed.times])
        changed += _settle(ledger, listing, feed, stored, is_absent, shown, added, timeline, is_deleted)
    ledger.store.upsert(feed.table, added[columns])
    return pd.concat([added, *changed])


def _move(
    ledger: Ledger, listing: Listing, feed: Feed, stored: pd.DataFrame, shown: pd.DataFrame
) -> pd.DataFrame:
    """A fact stays with its file while that shows it, and then goes to the newest that does. Return those."""
    where, here = ["source", "place", "presence"], stored[[*_COPY, "source"]].reset_index()
    is_held = (stored["presence"] == PRESENT) & is_in(
        stored["source"], listing.present.keys() - listing.read.keys()
    )
    found = here[~is_held].merge(shown[[*_COPY, *where]], on=_COPY, suffixes=("_before", ""))
    found = found.assign(has_stayed=found["source"] == found["source_before"]).sort_values(
        "has_stayed", kind="stable"
    )
    now = found.drop_duplicates("index", keep="last").set_index("index")
    moved = now[(now[where] != stored.loc[now.index, where]).any(axis=1)]
    # Of a fact that its file repeated, a copy may go while another remains.
    is_spare = stored["was_shown"] & stored["fact"].isin(shown["fact"]) & ~stored.index.isin(now.index)
    rows = pd.concat(
        [stored.loc[moved.index].assign(**moved[where]), stored[is_spare].assign(presence=ROLLED_OUT)]
    )
    ledger.store.upsert(feed.table, rows[list(feed.table.columns)])
    return stored.loc[now.index[~now["has_stayed"]]]


def _is_outdated(ledger: Ledger, feed: Feed, stored: pd.DataFrame, shown: pd.DataFrame) -> pd.Series:
    """An old copy of a file, under another name, does not undo what that file has corrected or withdrawn."""
    copies = set(shown.loc[shown["fact"].isin(stored["fact"]), "origin"]) - set(stored["origin"])
    if not copies:
        return pd.Series(False, shown.index)
    retired = ledger.store.read(feed.table.retired)
    retired = feed.numbered(retired[retired["cause"].isin([CORRECTED, WITHDRAWN])])
    return is_in(shown["origin"], copies) & shown["fact"].isin(retired["fact"])


def _settle(
    ledger: Ledger,
    listing: Listing,
    feed: Feed,
    stored: pd.DataFrame,
    is_absent: pd.Series,
    shown: pd.DataFrame,
    added: pd.DataFrame,
    timeline: Timeline,
    is_deleted: Callable[[pd.DataFrame], pd.Series] | None,
) -> list[pd.DataFrame]:
    """Stage the absent rows' fate, and return those that left use. Heirs in `added` take their ids."""
    wafer, columns, by_settings = feed.subject[0], list(feed.table.columns), is_reread(ledger, listing)
    mark_gaps(stored, shown, feed)
    absent = stored[is_absent].assign(is_unchanged=lambda rows: is_in(rows["source"], listing.unchanged))
    absent = absent.join(timeline(absent))
    heirs = find_heirs(feed, absent, added.assign(gap=shown["gap"]).loc[added.index], is_reread=by_settings)
    superseded = absent.loc[heirs.index]
    for name in feed.inherited if len(heirs) else ():
        added.loc[heirs.to_numpy(), name] = superseded[name].array
    cause = (superseded["is_unchanged"] | by_settings).map({True: REREAD, False: CORRECTED})
    ledger.retire(feed.table, superseded[columns], listing.section, cause)

    gone = absent[absent["was_shown"] & ~absent.index.isin(heirs.index)]
    if gone.empty:
        return [superseded]
    before = stored[stored["presence"] == PRESENT]
    is_spanned = (
        is_deleted(gone)
        if is_deleted
        else _is_spanned(
            feed, gone, before[~is_absent[before.index]], shown, timeline, may_be_last=by_settings
        )
    )
    # A file may keep only each wafer's latest result.
    has_made_way = among(gone, added.drop(heirs), ["origin", *feed.subject]) & gone["next_at"].notna()
    evidence = gone[["source", "is_unchanged"]].assign(
        wafer=gone[wafer],
        wafers=gone["origin"].map(before.groupby("origin")[wafer].nunique()).astype(int),
        is_spanned=is_spanned & ~has_made_way,
    )
    return [superseded, gone[settle_absent(ledger, listing, feed.table, gone[columns], evidence)]]


def _is_spanned(
    feed: Feed,
    gone: pd.DataFrame,
    remaining: pd.DataFrame,
    shown: pd.DataFrame,
    timeline: Timeline,
    *,
    may_be_last: bool,
) -> pd.Series:
    """Whether the file still reaches past each row on both sides, in its order and in time.

    A table has no order, and is never cut short. It only has to have an older row.
    """
    is_part = gone["origin"] != gone["source"]
    is_between = (gone["gap"] > 0) & (gone["gap"] < gone["anchors"] + may_be_last)
    if not (is_part | is_between).any():
        return is_between
    is_anchor = remaining["is_anchor"] | (remaining["origin"] != remaining["source"])
    anchors = remaining[is_anchor & is_in(remaining["origin"], gone["origin"])]
    times = pd.concat(
        [timeline(anchors)["at"].set_axis(anchors["origin"]), feed.stated_at(shown).set_axis(shown["origin"])]
    )
    span = times.groupby(level=0).agg(["min", "max"]).reindex(gone["origin"]).set_index(gone.index)
    in_file = is_between & (gone["at"].isna() | gone["at"].between(span["min"], span["max"]))
    return in_file.mask(is_part, gone["at"].isna() | (gone["at"] > span["min"]))
