"""Joining the pieces of a run, from different chunks and from the store, into one pass of a wafer."""

import pandas as pd

from vm.ingest.faults import Entry
from vm.ingest.ledger import Ledger, Listing
from vm.ingest.traces import chunks
from vm.ingest.traces.samples import SensorFormat
from vm.ingest.traces.summaries import TOO_LONG
from vm.schemas.inputs import RUNS
from vm.schemas.names import SEPARATOR
from vm.store.lookup import is_in

OUTLINE = ["key", "started_at", "ended_at", "samples", "sources"]


def whole_runs(
    ledger: Ledger, listing: Listing, found: chunks.Scan, format: SensorFormat
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows of every run that the scan touched, and an outline of the stored runs they replace."""
    nothing = RUNS.empty().drop(columns=["run_id", "ingested_at"]).assign(fault="", is_edge=False)
    parts, found.chunks = found.chunks or [nothing], []
    outline = pd.concat(
        [runs[[*OUTLINE, "is_edge"]].assign(chunk=number) for number, runs in enumerate(parts)],
        ignore_index=True,
    )
    pieces = _pieces(ledger, listing, outline)
    if not len(pieces):
        return _stacked(parts), pieces
    holders = (
        pieces[["pass", "is_edge"]].assign(source=pieces["sources"].str.split(SEPARATOR)).explode("source")
    )
    there = [source for source in holders["source"].unique() if listing.can_reread(source)]
    holders = holders.assign(
        is_read=is_in(holders["source"], listing.read), is_there=is_in(holders["source"], there)
    )
    holders["is_edge"] = holders["is_edge"].astype("boolean")  # null for a stored run
    passes = pieces.groupby("pass").agg(
        key=("key", "first"), first_at=("started_at", "min"), last_at=("ended_at", "max"),
        pieces=("is_new", "sum"), size=("samples", "sum"),
    )  # fmt: skip
    passes = passes[passes.index.isin(holders.loc[holders["is_read"], "pass"])]

    is_unread = holders["is_there"] & ~holders["is_read"]
    split = passes[(passes["pieces"] > 1) | passes.index.isin(holders.loc[is_unread, "pass"])]
    if len(split):
        inside = _pass_of(outline, split)
        distinct = pieces[pieces["is_new"]].drop_duplicates(["pass", "started_at", "ended_at", "samples"])
        lengths = distinct.groupby("pass")["samples"].sum()
        huge = lengths.index[lengths > ledger.config.capacity.samples_per_run]
        refused = outline.loc[inside[inside.isin(huge)].drop_duplicates().index, OUTLINE]
        split = split[~split.index.isin(huge)]
        is_needed = (is_unread | ~holders["is_edge"].fillna(True)) & holders["pass"].isin(split.index)
        files = [listing.present[source] for source in sorted(set(holders.loc[is_needed, "source"]))]
        sizes = split.groupby("key", sort=False)["size"].sum()
        redone = chunks.gather(files, found.edges, sizes, format, ledger.state["spelling"])
        whole = [found.thinned(runs[_pass_of(runs, split).notna()]) for runs in redone]
        for number, is_whole in inside.isna().groupby(outline["chunk"]):
            parts[number] = parts[number][is_whole.to_numpy()]
        parts += [*whole, refused.assign(fault=TOO_LONG)] if len(refused) else whole

    stored = pieces[~pieces["is_new"] & pieces["pass"].isin(passes.index)]
    bereft = passes[passes.index.isin(holders.loc[~holders["is_there"], "pass"])]
    return _keep_fuller(ledger, _stacked(parts), stored, bereft)


def _stacked(parts: list[pd.DataFrame]) -> pd.DataFrame:
    """Empties `parts`, since the table may take much of the memory."""
    runs = pd.concat(parts, ignore_index=True).drop(columns="is_edge")
    parts.clear()
    return runs


def _pieces(ledger: Ledger, listing: Listing, outline: pd.DataFrame) -> pd.DataFrame:
    """Outline the new and the stored runs, numbered by `pass`. New ones that stand alone are left out."""
    new = outline.drop_duplicates(["chunk", "key", "started_at"], keep="last")
    stored = _stored_nearby(ledger, listing, new)
    pieces = pd.concat([new.assign(is_new=True), stored.assign(is_new=False)], ignore_index=True)
    pieces = pieces.sort_values(["key", "started_at"], ignore_index=True)
    reach = pieces.groupby("key")["ended_at"].cummax().shift() + ledger.config.sensors.pass_gap
    pieces["pass"] = ((pieces["key"] != pieces["key"].shift()) | (pieces["started_at"] > reach)).cumsum()
    return pieces[~pieces["is_new"] | pieces["pass"].duplicated(keep=False)]


def _stored_nearby(ledger: Ledger, listing: Listing, new: pd.DataFrame) -> pd.DataFrame:
    """An outline of the stored runs that may share a file or a pass with what was just read."""
    ends = [at for span in (*listing.read.values(), listing.stored_span(listing.read)) for at in span if at]
    columns = ["run_id", *OUTLINE]
    if not ends:
        return RUNS.empty()[columns]
    gap, longest = ledger.config.sensors.pass_gap, pd.Timedelta(seconds=ledger.state.get("longest_run_s", 0))
    runs = ledger.store.read(RUNS, since=min(ends) - longest - gap, until=max(ends) + gap, columns=columns)
    runs = runs.sort_values("ended_at").drop_duplicates("run_id", keep="last", ignore_index=True)
    is_rewritten = (
        runs["sources"].str.split(SEPARATOR).explode().isin(list(listing.read)).groupby(level=0).any()
    )
    return runs[is_in(runs["key"], new["key"]) | is_rewritten]


def _pass_of(runs: pd.DataFrame, passes: pd.DataFrame) -> pd.Series:
    """The pass within which each run starts, or null."""
    pairs = runs[["key", "started_at"]].reset_index(names="row").merge(passes.reset_index(), on="key")
    pairs = pairs[pairs["started_at"].between(pairs["first_at"], pairs["last_at"])]
    return pairs.set_index("row")["pass"].reindex(runs.index)


def _keep_fuller(
    ledger: Ledger, fresh: pd.DataFrame, stored: pd.DataFrame, bereft: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Where a file of a stored run is gone, keep whichever summary has more samples."""
    if not len(bereft):
        return fresh, stored
    inside = _pass_of(fresh, bereft)
    finals = fresh[OUTLINE].assign(**{"pass": inside}).dropna().drop_duplicates("pass", keep="last")
    before = stored.groupby("pass")["samples"].sum().reindex(bereft.index)
    kept = bereft.index[finals.set_index("pass")["samples"].reindex(bereft.index, fill_value=0) < before]
    reason = "samples of a run whose other files are gone; the fuller stored summary is kept"
    for run in finals[finals["pass"].isin(kept)].itertuples():
        ledger.diagnostics.set_aside(Entry("row", run.sources, reason, run.key), run.samples)
    return fresh[~inside.isin(kept)], stored[~stored["pass"].isin(kept)]
