"""Which stored run a fresh one succeeds, and what the files say of those that none does."""

import pandas as pd

from vm.ingest.ledger import Ledger
from vm.ingest.listing import Listing
from vm.ingest.record.absence import is_reread
from vm.schemas.inputs import PRESENT, RUNS
from vm.schemas.names import PART, SEPARATOR
from vm.store.lookup import is_in


def with_evidence(
    ledger: Ledger, listing: Listing, outline: pd.DataFrame, fresh: pd.DataFrame
) -> pd.DataFrame:
    """Add whether the files still show each stored run, and what `settle_absent` asks if they do not."""
    outline = outline.reset_index(drop=True)
    pairs = _pairs(outline, fresh)
    is_shown = is_in(outline["run_id"], pairs.loc[pairs["apart"] <= ledger.config.sensors.pass_gap, "run_id"])
    outline["is_shown"] = is_shown | outline["is_kept"]
    held = outline.assign(source=outline["sources"].str.split(SEPARATOR)).explode("source")
    held = held.join(listing.spans, on="source")
    was_shown, is_part = held["presence"] == PRESENT, held["source"].str.contains(PART, regex=False)
    # A file with none of its earlier runs is another file under the same name.
    has_anchor = (held["is_shown"] & was_shown).groupby(held["source"]).transform("any")
    is_spanned = (
        (has_anchor | is_part)
        & (held["first_at"] < held["started_at"])
        & (held["ended_at"] < held["last_at"])
    )
    wafers = was_shown.groupby(held["source"]).transform("sum")
    if is_part.any():
        wafers = wafers.mask(is_part, ledger.store.read(RUNS, columns=list(RUNS.columns))["run_id"].nunique())
    held = held.assign(is_spanned=is_spanned, wafers=wafers)
    held["is_unchanged"] = is_in(held["source"], listing.unchanged) & was_shown
    found = (
        held.sort_values("is_spanned")
        .groupby(level=0)
        .agg({"source": "last", "wafers": "last", "is_spanned": "last", "is_unchanged": "all"})
    )
    # A file in the order of its tools or ids keeps its span when it is cut short.
    ends = (
        fresh.groupby("route")["started_at"]
        .agg(["min", "max"])
        .reindex(outline["route"])
        .set_index(outline.index)
    )
    is_odd = ~outline["route"].duplicated(keep=False)  # a rare route has no others to lie between
    is_within = (is_odd | outline["started_at"].between(ends["min"], ends["max"])) & _is_between(
        outline["key"], fresh["key"]
    )
    found["is_spanned"] &= ~outline["is_kept"] & (is_within | found["source"].str.contains(PART, regex=False))
    if is_reread(ledger, listing):
        found["is_unchanged"] |= (
            is_in(outline["key"], ledger.diagnostics.filtered_keys) & ~outline["is_shown"]
        )
    return outline.join(found).assign(wafer=outline["run_id"])


def _pairs(outline: pd.DataFrame, fresh: pd.DataFrame) -> pd.DataFrame:
    """Each stored run with each fresh one of its key, and how far `apart` they lie."""
    finals = fresh[["run_id", "key", "started_at", "ended_at"]].drop_duplicates("run_id", keep="last")
    pairs = outline.merge(finals, on="key", suffixes=("", "_new"))
    after, before = pairs["started_at_new"] - pairs["ended_at"], pairs["started_at"] - pairs["ended_at_new"]
    return pairs.assign(apart=after.where(after > before, before))


def find_heirs(
    ledger: Ledger, outline: pd.DataFrame, stored: pd.DataFrame, fresh: pd.DataFrame
) -> dict[str, str]:
    """The stored ids that fresh runs inherit: of the same pass, or of a run whose time was corrected."""
    pairs = _pairs(outline, fresh)
    is_same_pass = pairs["apart"] <= ledger.config.sensors.pass_gap
    is_newcomer = ~is_in(pairs["run_id_new"], pairs.loc[is_same_pass, "run_id_new"])
    moved = pairs[is_newcomer & ~pairs["is_shown"] & (pairs["presence"] == PRESENT)]
    if len(moved):  # or else the id has come round again, in a file that rolls
        is_alike = _are_alike(moved, stored, fresh)
        moved = moved[is_alike | moved["is_unchanged"] | moved["is_spanned"]]
    pairs = pd.concat([pairs[is_same_pass], moved])
    pairs["shift"] = (pairs["started_at"] - pairs["started_at_new"]).abs()
    heirs: dict[str, str] = {}
    claimed = set()
    ranked = pairs.sort_values(["shift", "run_id"])
    for new_id, run_id in zip(ranked["run_id_new"].tolist(), ranked["run_id"].tolist(), strict=True):
        if new_id not in heirs and run_id not in claimed:
            heirs[new_id] = run_id
            claimed.add(run_id)
    return heirs


def find_renamed(outline: pd.DataFrame, stored: pd.DataFrame, fresh: pd.DataFrame) -> pd.Series:
    """The ids of the absent runs whose very samples their file now gives under another wafer's id."""
    absent, on = (
        outline[~outline["is_shown"] & (outline["presence"] == PRESENT)],
        ["started_at", "ended_at", "samples"],
    )
    newcomers = fresh.loc[~is_in(fresh["run_id"], outline["run_id"]), ["run_id", *on]]
    pairs = absent.merge(newcomers, on=on, suffixes=("", "_new"))
    return pairs.loc[_are_alike(pairs, stored, fresh), "run_id"] if len(pairs) else pairs["run_id"]


def _are_alike(pairs: pd.DataFrame, stored: pd.DataFrame, fresh: pd.DataFrame) -> pd.Series:
    """Whether the features of each `run_id` and `run_id_new` are the same."""
    features = stored.columns.intersection(fresh.columns).difference(list(RUNS.columns))

    def last_versions(runs: pd.DataFrame, ids: pd.Series) -> pd.DataFrame:
        runs = runs[is_in(runs["run_id"], ids)].sort_values("ended_at").drop_duplicates("run_id", keep="last")
        return runs.set_index("run_id").loc[ids, features].set_index(pairs.index)

    old, new = last_versions(stored, pairs["run_id"]), last_versions(fresh, pairs["run_id_new"])
    return (old.eq(new) | (old.isna() & new.isna())).all(axis=1)


def _is_between(keys: pd.Series, others: pd.Series) -> pd.Series:
    """In the order of text, or of numbers."""
    if others.empty:
        return keys.isna()
    width = max(keys.str.len().max(), others.str.len().max())
    padded, bounds = keys.str.pad(width), others.str.pad(width)
    return keys.between(others.min(), others.max()) & padded.between(bounds.min(), bounds.max())
