"""Joining the pieces of a run, from different chunks and from the store, into one pass of a wafer.

Nothing here reads an input file. `Pieces` says which passes must be summarised again, and takes the result.
"""

import pandas as pd

from vm.ingest.faults import Entry
from vm.ingest.listing import Listing
from vm.ingest.record.kinds import Facts, each_file
from vm.ingest.record.versions import read_history
from vm.ingest.traces.merging import Runs
from vm.ingest.traces.summaries import TOO_LONG
from vm.schemas.inputs import PRESENT, ROLLED_OUT, RUNS
from vm.schemas.names import PART, SEPARATOR, Feature
from vm.store.lookup import is_in

OUTLINE = ["key", "started_at", "ended_at", "samples", "sources"]
_FLAGS = ["is_edge", "is_overlapped"]


class Pieces:
    """The runs of freshly read chunks, and the stored runs that share a file or a pass with them.

    `stored` and `retired` are what the merge needs of the store. `sizes` has the number of samples of each
    key that must be summarised again, and `sources` the files to read for that.
    """

    def __init__(self, kind: Runs, chunks: list[pd.DataFrame], tail_keys: pd.Series) -> None:
        """Take over `chunks`, which may fill much of the memory. `tail_keys` have stored samples."""
        self._kind = kind
        self._ledger = kind.ledger
        self._parts = chunks or [RUNS.empty().assign(fault="", is_edge=False, is_overlapped=False)]
        self._outline = pd.concat(
            [runs[[*OUTLINE, "aliases", *_FLAGS]].assign(chunk=n) for n, runs in enumerate(self._parts)],
            ignore_index=True,
        )
        self.stored = self.kept = RUNS.empty()
        self.retired = self._read_retired()
        self.sizes = pd.Series(dtype=int)
        self.sources: list[str] = []
        self._split = self._incomplete = pd.DataFrame()
        if len(pieces := _numbered_by_pass(kind, self._outline)):
            self._plan(pieces, tail_keys)

    def history(self) -> Facts:
        """Return the versions that the store has had of these runs."""
        return read_history(self._kind, self.stored, self.retired)

    def whole(self, redone: list[pd.DataFrame]) -> pd.DataFrame:
        """Return the rows of every run that was touched, except where the stored one is fuller and `kept`."""
        parts = self._parts
        split = self._split
        if len(split):
            inside = _pass_of(self._outline, split)
            refused = self._outline.loc[inside[inside.isin(self._huge)].drop_duplicates().index, OUTLINE]
            for number, is_whole in inside.isna().groupby(self._outline["chunk"]):
                parts[number] = parts[number][is_whole.to_numpy()]
            parts += [runs[_pass_of(runs, split[~split.index.isin(self._huge)]).notna()] for runs in redone]
            parts += [refused.assign(fault=TOO_LONG)] if len(refused) else []
        fresh = pd.concat(parts, ignore_index=True).drop(columns=_FLAGS)
        parts.clear()
        if self._incomplete.empty:
            return fresh
        inside = _pass_of(fresh, self._incomplete)
        kept = self._fuller_in_store(fresh, inside)
        ids = self._stored.loc[self._stored["pass"].isin(kept), "run_id"]
        self.kept = self.stored[is_in(self.stored["run_id"], ids)].assign(presence=ROLLED_OUT)
        return fresh[~inside.isin(kept)]

    def _plan(self, pieces: pd.DataFrame, tail_keys: pd.Series) -> None:
        config = self._ledger.config
        holders = _holders(self._kind.listing, pieces, is_long=config.sensors.long is not None)
        pieces = pieces[pieces["pass"].isin(holders.loc[holders["is_read"], "pass"])]
        new = pieces[pieces["is_new"]]
        self._stored = pieces[~pieces["is_new"]]
        if len(starts := self._stored["started_at"]):
            rows = self._ledger.store.read(RUNS, since=starts.min(), until=starts.max())
            self.stored = rows[is_in(rows["run_id"], self._stored["run_id"])]
        passes = pieces.groupby("pass").agg(
            key=("key", "first"),
            first_at=("started_at", "min"),
            last_at=("ended_at", "max"),
            pieces=("is_new", "sum"),
            size=("samples", "sum"),
        )
        # Some of such a pass's stored samples are in no file any more.
        self._incomplete = passes[passes.index.isin(holders.loc[holders["is_lost"], "pass"])]
        self.continued = self._continued(new[is_in(new["key"], tail_keys)])

        is_unread = holders["is_there"] & ~holders["is_read"]
        # One of several files may hold an old version of a stored run, at another time.
        is_mixed = new["sources"].str.contains(SEPARATOR, regex=False) & new["pass"].isin(
            self._stored["pass"]
        )
        doubtful = new.loc[new["is_doubtful"] | is_mixed, "pass"]
        is_split = passes.index.isin([*holders.loc[is_unread, "pass"], *self.continued.index, *doubtful])
        self._split = passes[is_split | (passes["pieces"] > 1)]
        distinct = new.drop_duplicates(["pass", "started_at", "ended_at", "samples"])
        lengths = distinct.groupby("pass")["samples"].sum()
        self._huge = lengths.index[lengths > config.capacity.samples_per_run]
        wanted = self._split[~self._split.index.isin(self._huge)]
        is_needed = (is_unread | ~holders["is_edge"].fillna(True)) & holders["pass"].isin(wanted.index)
        self.sizes = wanted.groupby("key", sort=False)["size"].sum()
        self.sources = sorted(set(holders.loc[is_needed, "source"]))

    def _read_retired(self) -> pd.DataFrame:
        """Return the retired runs that the fresh ones, or the other pieces of their passes, may equal."""
        starts = self._outline["started_at"]
        if starts.empty:
            return RUNS.retired.empty()
        reach = pd.Timedelta(seconds=self._ledger.state.longest_run_s) + self._ledger.config.sensors.pass_gap
        rows = self._ledger.store.read(RUNS.retired, since=starts.min() - reach, until=starts.max() + reach)
        return rows[is_in(rows["key"], self._outline["key"])]

    def _continued(self, new: pd.DataFrame) -> pd.DataFrame:
        """Return the key, span and sensors of the new samples of each pass that goes on from stored ones."""
        spans = {"key": "first", "started_at": "min", "ended_at": "max", "samples": "sum"}
        new, old = (
            rows[rows["pass"].isin(self._incomplete.index)].groupby("pass").agg(spans)
            for rows in (new, self._stored)
        )
        old = old.reindex(new.index)
        quiet = self._ledger.config.sensors.quiet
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
        """Return the incomplete passes whose stored summary has more samples, or as many and more sensors."""
        finals = inside.dropna().drop_duplicates(keep="last")
        new = fresh.loc[finals.index].set_axis(finals.astype(int))
        stored = self._stored[self._stored["pass"].isin(new.index)]
        if stored.empty:
            return new.index[:0]
        old = (
            stored.groupby("pass")
            .agg({"samples": "sum", "started_at": "min", "ended_at": "max"})
            .loc[new.index]
        )
        is_fuller = old["samples"] > new["samples"]
        if not self._ledger.has_new_settings:
            rows = stored[["pass", "run_id", "ended_at"]].merge(self.stored)
            rows = rows.drop_duplicates("pass").set_index("pass")
            had, has = (_count_levels(runs) for runs in (rows.loc[new.index], new))
            is_fuller |= (old["samples"] == new["samples"]) & (had > has)
        is_beyond = (new["started_at"] < old["started_at"]) | (new["ended_at"] > old["ended_at"])
        reason = (
            "samples of a run whose other samples are in no file any more; the fuller stored summary is kept"
        )
        for run in new.loc[is_fuller & is_beyond, OUTLINE].itertuples():
            self._ledger.diagnostics.set_aside(Entry("row", run.sources, reason, run.key), run.samples)
        return new.index[is_fuller]


def _count_levels(runs: pd.DataFrame) -> pd.Series:
    """Return how many sensors and recipe steps each run has a reading of."""
    return runs.filter(regex=r"\|(mean|value|category)$").notna().sum(axis=1)


def _numbered_by_pass(kind: Runs, outline: pd.DataFrame) -> pd.DataFrame:
    """Outline the new and the stored runs, numbered by `pass`. New ones that need nothing are left out.

    A new run `is_doubtful` if its files overlap, or its wafer was measured after one of its pauses.
    """
    versions = outline.groupby(["chunk", "key", "started_at"])["ended_at"]
    new = outline.assign(paused_at=versions.transform("min"))[versions.cumcount(ascending=False) == 0]
    stored = _stored_nearby(kind, new)
    pieces = pd.concat([new.assign(is_new=True), stored.assign(is_new=False)], ignore_index=True)
    is_paused = pieces["paused_at"] < pieces["ended_at"]
    kind.breaks.look_up(pieces[pieces["key"].duplicated(keep=False) | is_paused])
    is_broken = kind.breaks.was_measured(pieces["key"], pieces["paused_at"], pieces["ended_at"])
    pieces["is_doubtful"] = is_broken | pieces["is_overlapped"].eq(True)
    pieces["pass"] = kind.breaks.number_passes(pieces)
    return pieces[~pieces["is_new"] | pieces["pass"].duplicated(keep=False) | pieces["is_doubtful"]]


def _stored_nearby(kind: Runs, new: pd.DataFrame) -> pd.DataFrame:
    """Return an outline of the stored runs that may share a file or a pass with what was just read."""
    ledger = kind.ledger
    listing = kind.listing
    ends = [at for span in (*listing.read.values(), listing.stored_span(listing.read)) for at in span if at]
    columns = ["run_id", "presence", "aliases", *OUTLINE]
    if not ends:
        return RUNS.empty()[columns]
    gap = ledger.config.sensors.pass_gap
    since = min(ends) - pd.Timedelta(seconds=ledger.state.longest_run_s) - gap
    runs = ledger.store.read(RUNS, since=since, until=max(ends) + gap, columns=list(RUNS.columns))
    runs = runs[columns].sort_values("ended_at").drop_duplicates("run_id", keep="last", ignore_index=True)
    files = each_file(runs["sources"])
    was_shown = runs.index.isin(files.index[is_in(files, listing.read)]) & (runs["presence"] == PRESENT)
    return runs[is_in(runs["key"], new["key"]) | was_shown]


def _holders(listing: Listing, pieces: pd.DataFrame, *, is_long: bool) -> pd.DataFrame:
    """Return a row for each piece and file: whether that was read, can be, and may have lost samples."""
    holders = pieces.assign(source=pieces["sources"].str.split(SEPARATOR)).explode(
        "source", ignore_index=True
    )
    there = [source for source in holders["source"].unique() if listing.can_reread(source)]
    is_read = is_in(holders["source"], listing.read)
    is_there = is_in(holders["source"], there)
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
    """Return the pass within which each run starts, or null."""
    pairs = runs[["key", "started_at"]].reset_index(names="row").merge(passes.reset_index(), on="key")
    pairs = pairs[pairs["started_at"].between(pairs["first_at"], pairs["last_at"])]
    return pairs.set_index("row")["pass"].reindex(runs.index)
