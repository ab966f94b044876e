"""New sensor files into whole runs, given the runs already stored."""

from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from vm.ingest import chunks, revisions
from vm.ingest.columns import fold, hint, is_among
from vm.ingest.faults import Entry, UnfitError, some
from vm.ingest.files import File
from vm.ingest.ledger import Ledger, Listing
from vm.ingest.runs import TOO_LONG
from vm.ingest.samples import SensorFormat
from vm.schemas.inputs import QUARANTINE, RUNS
from vm.schemas.names import SEPARATOR, Feature

MapFiles = Callable[[Callable[[chunks.Job], chunks.Scan], list[chunks.Job]], Iterable[chunks.Scan]]
_OUTLINE = ["key", "started_at", "ended_at", "samples", "sources"]


def take_in_sensors(ledger: Ledger, listing: Listing, map_files: MapFiles) -> revisions.Revision:
    """Work out how the due files change the runs table. Nothing is staged yet."""
    if not listing.due:
        return revisions.Revision.none()
    format = SensorFormat(ledger.config)
    found = _scan(ledger, listing, list(listing.due.values()), format, map_files)
    ledger.check_fit(listing)
    if again := _holding_unusable_parts(ledger, listing, found):
        listing.due |= again
        found += _scan(ledger, listing, list(again.values()), format, map_files)

    fresh = pd.concat(
        [chunk.assign(chunk=number) for number, chunk in enumerate(found)]
        or [RUNS.empty().drop(columns=["run_id", "ingested_at"]).assign(fault="", chunk=0)],
        ignore_index=True,
    )
    del found
    fresh, replaced = _whole_runs(ledger, listing, fresh, format)
    fresh = _usable(ledger, fresh)
    _note_sensors(ledger, fresh)
    return revisions.revise(ledger, fresh, replaced)


def _scan(
    ledger: Ledger, listing: Listing, files: list[File], format: SensorFormat, map_files: MapFiles
) -> list[pd.DataFrame]:
    fitting = []
    for file in files:
        try:
            fitting.append(format.open(file))
        except UnfitError as error:
            listing.refused[file.source] = error
    ledger.advance(len(files) - len(fitting))
    if fitting and ledger.is_unproven(listing) and not ledger.config.sensors.long:
        _note_idle_patterns(ledger, {name for file in fitting for name in file.reader.columns})
    # A sensor keeps the spelling it first had.
    spelling = {fold(name): name for file in reversed(fitting) for name in file.sensors}
    ledger.state["spelling"] = spelling = spelling | ledger.state.get("spelling", {})

    found = []
    for result in map_files(chunks.scan, chunks.plan(fitting, spelling)):
        found += result.chunks
        listing.read |= result.read
        listing.refused |= result.refused
        ledger.tally.add(result.tally)
        ledger.advance(len(result.read) + len(result.refused))
    return found


def _holding_unusable_parts(ledger: Ledger, listing: Listing, found: list[pd.DataFrame]) -> dict[str, File]:
    """Unchanged files with a quarantined run that the new samples may complete."""
    held = ledger.store.read(QUARANTINE).query("kind == 'run'")
    if not len(held) or not found:
        return {}
    held = held[held["key"].isin(pd.concat([chunk["key"] for chunk in found]))]
    sources = {source for joined in held["source"] for source in joined.split(SEPARATOR)}
    return {s: listing.present[s] for s in sorted(sources) if s not in listing.due and listing.can_reread(s)}


def _whole_runs(
    ledger: Ledger, listing: Listing, fresh: pd.DataFrame, format: SensorFormat
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Join up the pieces of each pass. Return the new rows, and an outline of the runs they replace."""
    new = fresh[[*_OUTLINE, "chunk"]].drop_duplicates(["chunk", "key", "started_at"], keep="last")
    stored = _stored_nearby(ledger, listing, new)
    pieces = pd.concat([new.assign(is_new=True), stored.assign(is_new=False)], ignore_index=True)
    pieces = pieces.sort_values(["key", "started_at"], ignore_index=True)
    reach = pieces.groupby("key")["ended_at"].cummax().shift() + ledger.config.sensors.pass_gap
    pieces["pass"] = ((pieces["key"] != pieces["key"].shift()) | (pieces["started_at"] > reach)).cumsum()
    pieces = pieces[~pieces["is_new"] | pieces["pass"].duplicated(keep=False)]  # the others are whole already

    holders = (
        pieces[["pass", "is_new"]].assign(source=pieces["sources"].str.split(SEPARATOR)).explode("source")
    )
    holders["is_read"] = holders["source"].isin(list(listing.read))
    holders["is_there"] = holders["source"].map(
        {s: listing.can_reread(s) for s in holders["source"].unique()}
    )
    holders = holders.astype({"is_there": bool})
    distinct = pieces[pieces["is_new"]].drop_duplicates(["pass", "started_at", "ended_at", "samples"])
    passes = pieces.groupby("pass").agg(
        key=("key", "first"), first_at=("started_at", "min"), last_at=("ended_at", "max"),
        pieces=("is_new", "sum"), size=("samples", "sum"),
    )  # fmt: skip
    passes = passes[passes.index.isin(holders.loc[holders["is_read"], "pass"])]
    is_split = (passes["pieces"] > 1) | passes.index.isin(holders.query("is_there and not is_read")["pass"])
    is_huge = distinct.groupby("pass")["samples"].sum() > ledger.config.capacity.samples_per_run
    is_huge = is_huge.reindex(passes.index, fill_value=False)

    if is_split.any():
        inside = _pass_of(fresh, passes[is_split])
        huge = fresh.loc[inside[inside.isin(passes.index[is_huge])].drop_duplicates().index]
        split = passes[is_split & ~is_huge]
        sources = holders.loc[holders["is_there"] & holders["pass"].isin(split.index), "source"].unique()
        files = [listing.present[source] for source in sorted(sources)]
        sizes = split.groupby("key", sort=False)["size"].sum()
        redone = chunks.gather(files, sizes, format, ledger.state["spelling"])
        whole = [runs[_pass_of(runs, split).notna()] for runs in redone]
        fresh = pd.concat([fresh[inside.isna()], huge.assign(fault=TOO_LONG), *whole], ignore_index=True)

    stored = pieces[~pieces["is_new"] & pieces["pass"].isin(passes.index)]
    bereft = passes[passes.index.isin(holders.query("not is_there")["pass"])]
    return _keep_fuller(ledger, fresh.drop(columns="chunk"), stored, bereft)


def _stored_nearby(ledger: Ledger, listing: Listing, new: pd.DataFrame) -> pd.DataFrame:
    """An outline of the stored runs that may share a file or a pass with what was just read."""
    ends = [at for span in (*listing.read.values(), listing.stored_span(listing.read)) for at in span if at]
    columns = ["run_id", *_OUTLINE]
    if not ends:
        return RUNS.empty()[columns]
    gap, longest = ledger.config.sensors.pass_gap, pd.Timedelta(seconds=ledger.state.get("longest_run_s", 0))
    runs = ledger.store.read(RUNS, since=min(ends) - longest - gap, until=max(ends) + gap, columns=columns)
    runs = runs.sort_values("ended_at").drop_duplicates("run_id", keep="last")
    is_rewritten = (
        runs["sources"].str.split(SEPARATOR).explode().isin(list(listing.read)).groupby(level=0).any()
    )
    return runs[runs["key"].isin(new["key"]) | is_rewritten]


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
    finals = fresh[_OUTLINE].assign(**{"pass": inside}).dropna().drop_duplicates("pass", keep="last")
    before = stored.groupby("pass")["samples"].sum().reindex(bereft.index)
    kept = bereft.index[finals.set_index("pass")["samples"].reindex(bereft.index, fill_value=0) < before]
    reason = "samples of a run whose other files are gone; the fuller stored summary is kept"
    for run in finals[finals["pass"].isin(kept)].itertuples():
        ledger.tally.set_aside(Entry("row", run.sources, reason, run.key), run.samples)
    return fresh[~inside.isin(kept)], stored[~stored["pass"].isin(kept)]


def _usable(ledger: Ledger, fresh: pd.DataFrame) -> pd.DataFrame:
    """Quarantine the runs whose last version has a fault, and drop other faulty versions."""
    untimed = pd.Series(ledger.tally.untimed_keys, dtype="str")
    for key, source in untimed[~untimed.index.isin(fresh["key"])].items():
        ledger.tally.set_aside(Entry("run", source, "none of its rows has a readable time", key))
    is_faulty = fresh["fault"] != ""
    if not is_faulty.any():
        return fresh.drop(columns="fault")
    verdict = fresh.groupby(["key", "started_at"])["fault"].transform("last")
    failed = fresh.loc[verdict != "", [*_OUTLINE, "fault"]].drop_duplicates(
        ["key", "started_at"], keep="last"
    )
    for run in failed.itertuples():
        reason = f"run of {run.started_at:%Y-%m-%d %H:%M:%S} UTC: {run.fault}"
        ledger.tally.set_aside(Entry("run", run.sources, reason, run.key))
    return fresh[~is_faulty & (verdict == "")].drop(columns="fault")


def _note_idle_patterns(ledger: Ledger, columns: set[str]) -> None:
    """A misspelt `ignore` would let a result in among the sensors."""
    sensors = ledger.config.sensors
    for option, patterns in (("ignore", sensors.ignore), ("limits", sensors.limits)):
        for pattern in patterns:
            if not any(is_among(name, [pattern]) for name in columns):
                ledger.notes.append(
                    f"sensors.{option}: {pattern!r} matches no column{hint(pattern, columns) or '.'}"
                )


def _note_sensors(ledger: Ledger, fresh: pd.DataFrame) -> None:
    """Name the sensors that came, went or changed type, against the last intake and within this one."""
    if not len(fresh):
        return
    days = fresh["started_at"].dt.floor("D")
    names = fresh.columns.difference([*RUNS.columns], sort=False)
    by_day = fresh[names].notna().groupby(days).any()
    kinds = [(f.sensor, "text" if f.statistic == "category" else "number") for f in map(Feature.parse, names)]
    by_day = by_day.T.set_axis(pd.MultiIndex.from_tuples(kinds)).groupby(level=[0, 1]).any()
    known = {(sensor, kind) for sensor, kind in ledger.state.get("sensors", [])}
    given = {kind for kind in by_day.index[by_day.any(axis=1)] if kind[0]}
    first = known or given.intersection(by_day.index[by_day.iloc[:, 0]])
    last = given.intersection(by_day.index[by_day.iloc[:, -1]])
    came, went = given - first, (given | known) - last
    changed = {s for s, kind in came if (s, "number" if kind == "text" else "text") in given | known}
    for what, sensors in {
        "appeared": {sensor for sensor, _ in came} - changed,
        "vanished": {sensor for sensor, _ in went} - changed - {sensor for sensor, _ in last},
        "changed between numbers and text": changed,
    }.items():
        if sensors:
            ledger.notes.append(f"Sensors that {what}: {some(sorted(sensors), 10)}.")
    ledger.state["sensors"] = sorted(map(list, last))
    lengths = (fresh["ended_at"] - fresh["started_at"]).dt.total_seconds()
    ledger.state["longest_run_s"] = max(ledger.state.get("longest_run_s", 0), int(np.ceil(lengths.max())))
