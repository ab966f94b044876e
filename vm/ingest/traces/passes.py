"""Joining the pieces of a run, from different chunks and from the store, into one pass of a wafer.

Nothing here reads an input file. `Pieces` says which passes must be summarised again, and takes the result.
"""

import pandas as pd

from vm.ingest.faults import Entry
from vm.ingest.ledger import Ledger
from vm.ingest.listing import Listing
from vm.ingest.traces.summaries import TOO_LONG
from vm.schemas.inputs import PRESENT, RUNS
from vm.schemas.names import PART, SEPARATOR, Feature
from vm.store.lookup import is_in

OUTLINE = ["key", "started_at", "ended_at", "samples", "sources"]


class Pieces:
    """The runs of freshly read chunks, and the stored runs that share a file or a pass with them."""

    def __init__(
        self, ledger: Ledger, listing: Listing, chunks: list[pd.DataFrame], tail_keys: pd.Series
    ) -> None:
        """It takes over `chunks`, which may fill much of the memory. `tail_keys` have stored samples."""
        nothing = (
            RUNS.empty().drop(columns=["run_id", "presence", "ingested_at"]).assign(fault="", is_edge=False)
        )
        self._ledger, self._parts = ledger, chunks or [nothing]
        self._outline = pd.concat(
            [runs[[*OUTLINE, "is_edge"]].assign(chunk=number) for number, runs in enumerate(self._parts)],
            ignore_index=True,
        )
        pieces = _numbered_by_pass(ledger, listing, self._outline)
        holders = _holders(listing, pieces, is_long=ledger.config.sensors.long is not None)
        pieces = pieces[pieces["pass"].isin(holders.loc[holders["is_read"], "pass"])]
        self.stored, new = pieces[~pieces["is_new"]], pieces[pieces["is_new"]]
        passes = pieces.groupby("pass").agg(
            key=("key", "first"), first_at=("started_at", "min"), last_at=("ended_at", "max"),
            pieces=("is_new", "sum"), size=("samples", "sum"),
        )  # fmt: skip
        # Some of such a pass's stored samples are in no file any more.
        self._bereft = passes[passes.index.isin(holders.loc[holders["is_lost"], "pass"])]
        self.continued = self._continued(new[is_in(new["key"], tail_keys)])

        is_unread = holders["is_there"] & ~holders["is_read"]
        is_split = passes.index.isin([*holders.loc[is_unread, "pass"], *self.continued.index])
        self._split = passes[is_split | (passes["pieces"] > 1)]
        lengths = new.drop_duplicates(["pass", "started_at", "ended_at", "samples"]).groupby("pass")[
            "samples"
        ]
        self._huge = lengths.sum().loc[lambda total: total > ledger.config.capacity.samples_per_run].index
        wanted = self._split[~self._split.index.isin(self._huge)]
        is_needed = (is_unread | ~holders["is_edge"].fillna(True)) & holders["pass"].isin(wanted.index)
        # What to summarise again: each key's number of samples, and the files that must be read for them.
        self.sizes = wanted.groupby("key", sort=False)["size"].sum()
        self.sources = sorted(set(holders.loc[is_needed, "source"]))

    def whole(self, redone: list[pd.DataFrame]) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The rows of every run that was touched, and the stored ones, of which a fuller one `is_kept`."""
        parts, split = self._parts, self._split
        if len(split):
            inside = _pass_of(self._outline, split)
            refused = self._outline.loc[inside[inside.isin(self._huge)].drop_duplicates().index, OUTLINE]
            for number, is_whole in inside.isna().groupby(self._outline["chunk"]):
                parts[number] = parts[number][is_whole.to_numpy()]
            parts += [runs[_pass_of(runs, split[~split.index.isin(self._huge)]).notna()] for runs in redone]
            parts += [refused.assign(fault=TOO_LONG)] if len(refused) else []
        fresh = pd.concat(parts, ignore_index=True).drop(columns="is_edge")
        parts.clear()
        if not len(self._bereft):
            return fresh, self.stored.assign(is_kept=False)
        inside = _pass_of(fresh, self._bereft)
        kept = self._fuller_in_store(fresh, inside)
        return fresh[~inside.isin(kept)], self.stored.assign(is_kept=self.stored["pass"].isin(kept))

    def _continued(self, new: pd.DataFrame) -> pd.DataFrame:
        """Of each pass that goes on from samples kept in the store, the new ones' key, span and sensors."""
        spans = {"key": "first", "started_at": "min", "ended_at": "max", "samples": "sum"}
        new, old = (
            rows[rows["pass"].isin(self._bereft.index)].groupby("pass").agg(spans)
            for rows in (new, self.stored)
        )
        old, quiet = old.reindex(new.index), self._ledger.config.sensors.quiet
        # As many samples at quite another time are the same ones under a corrected clock.
        touches = (new["started_at"] <= old["ended_at"] + quiet) & (
            new["ended_at"] >= old["started_at"] - quiet
        )
        lacks_some = (old["started_at"] < new["started_at"]) | (old["ended_at"] > new["ended_at"])
        is_long = self._ledger.config.sensors.long is not None  # it can be cut between two sensors
        new = new[(lacks_some | is_long) & (touches | (new["samples"] != old["samples"]))]
        return new.assign(sensors=[self._sensors_of(key) if is_long else None for key in new["key"]])

    def _sensors_of(self, key: str) -> set[str]:
        given = (runs[runs["key"] == key].filter(like="|").dropna(axis=1, how="all") for runs in self._parts)
        return {Feature.parse(name).sensor for features in given for name in features}

    def _fuller_in_store(self, fresh: pd.DataFrame, inside: pd.Series) -> pd.Index:
        """The bereft passes whose stored summary has more samples, or as many and more sensors."""
        finals = inside.dropna().drop_duplicates(keep="last")
        new = fresh.loc[finals.index].set_axis(finals.astype(int))
        stored = self.stored[self.stored["pass"].isin(new.index)]
        if stored.empty:
            return new.index[:0]
        old = (
            stored.groupby("pass")
            .agg({"samples": "sum", "started_at": "min", "ended_at": "max"})
            .loc[new.index]
        )
        is_fuller = old["samples"] > new["samples"]
        if not self._ledger.has_new_settings:
            rows = self._ledger.store.read(
                RUNS, since=old["started_at"].min(), until=stored["started_at"].max()
            )
            rows = (
                stored[["pass", "run_id", "ended_at"]].merge(rows).drop_duplicates("pass").set_index("pass")
            )
            had, has = (runs.filter(like="|").notna().sum(axis=1) for runs in (rows.loc[new.index], new))
            is_fuller |= (old["samples"] == new["samples"]) & (had > has)
        is_beyond = (new["started_at"] < old["started_at"]) | (new["ended_at"] > old["ended_at"])
        reason = (
            "samples of a run whose other samples are in no file any more; the fuller stored summary is kept"
        )
        for run in new.loc[is_fuller & is_beyond, OUTLINE].itertuples():
            self._ledger.diagnostics.set_aside(Entry("row", run.sources, reason, run.key), run.samples)
        return new.index[is_fuller]


def _numbered_by_pass(ledger: Ledger, listing: Listing, outline: pd.DataFrame) -> pd.DataFrame:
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
    columns = ["run_id", "presence", "route", *OUTLINE]
    if not ends:
        return RUNS.empty()[columns]
    gap, longest = ledger.config.sensors.pass_gap, pd.Timedelta(seconds=ledger.state.get("longest_run_s", 0))
    runs = ledger.store.read(
        RUNS, since=min(ends) - longest - gap, until=max(ends) + gap, columns=list(RUNS.columns)
    )
    runs = runs[columns].sort_values("ended_at").drop_duplicates("run_id", keep="last", ignore_index=True)
    sources = runs["sources"].str.split(SEPARATOR).explode()
    was_shown = sources.isin(list(listing.read)).groupby(level=0).any() & (runs["presence"] == PRESENT)
    return runs[is_in(runs["key"], new["key"]) | was_shown]


def _holders(listing: Listing, pieces: pd.DataFrame, *, is_long: bool) -> pd.DataFrame:
    """A row for each piece and file: whether it was read, can be, and may have lost samples of the piece."""
    holders = pieces.assign(source=pieces["sources"].str.split(SEPARATOR)).explode(
        "source", ignore_index=True
    )
    there = [source for source in holders["source"].unique() if listing.can_reread(source)]
    is_read, is_there = is_in(holders["source"], listing.read), is_in(holders["source"], there)
    old, new = (
        spans.reindex(holders["source"]).reset_index() for spans in (listing.spans_before, listing.spans)
    )
    is_same_span = (new["first_at"] == old["first_at"]) & (new["last_at"] == old["last_at"])
    is_at_an_end = ~((new["first_at"] < holders["started_at"]) & (holders["ended_at"] < new["last_at"]))
    is_cut = is_read & ~is_in(holders["source"], listing.unchanged) & is_at_an_end & ~is_same_span
    if is_long:  # in the order of its sensors, a table that is cut short keeps its span
        sizes = listing.seen["size"]
        shrunk = [s for s, file in listing.due.items() if PART not in s and file.size < sizes.get(s, 0)]
        is_cut |= is_read & is_in(holders["source"], shrunk)
    is_lost = ~holders["is_new"] & (~(is_there | is_read) | is_cut | (holders["presence"] != PRESENT))
    is_edge = holders["is_edge"].astype("boolean")  # null for a stored run
    return holders.assign(is_read=is_read, is_there=is_there, is_lost=is_lost, is_edge=is_edge)


def _pass_of(runs: pd.DataFrame, passes: pd.DataFrame) -> pd.Series:
    """The pass within which each run starts, or null."""
    pairs = runs[["key", "started_at"]].reset_index(names="row").merge(passes.reset_index(), on="key")
    pairs = pairs[pairs["started_at"].between(pairs["first_at"], pairs["last_at"])]
    return pairs.set_index("row")["pass"].reindex(runs.index)
