"""Turning the due sensor files into whole runs, and merging those into the store."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

import numpy as np
import pandas as pd

from vm.ingest.faults import Diagnostics, Entry, UnfitError
from vm.ingest.formats.columns import fold, hint, matches
from vm.ingest.ledger import Ledger
from vm.ingest.listing import Listing
from vm.ingest.record.merge import merge
from vm.ingest.sources.files import File
from vm.ingest.traces import chunks
from vm.ingest.traces.likeness import features_of
from vm.ingest.traces.merging import Runs, as_stored
from vm.ingest.traces.overlaps import summarise_passes
from vm.ingest.traces.passes import OUTLINE, Pieces
from vm.ingest.traces.samples import SensorFormat
from vm.ingest.traces.tails import Tails
from vm.schemas.inputs import QUARANTINE
from vm.schemas.names import SEPARATOR, Feature, shown, some
from vm.store.lookup import is_in

MapFiles = Callable[[Callable[[chunks.Job], chunks.Scan], list[chunks.Job]], Iterable[chunks.Scan]]
_PREVIEW_CELLS = 40_000_000
_WHO = ["run_id", "key", "aliases", "started_at"]


def read_sensors(ledger: Ledger, listing: Listing, map_files: MapFiles) -> chunks.Scan:
    """Summarise the due files, chunk by chunk. Nothing is staged yet."""
    format = SensorFormat(ledger.config)
    found = chunks.Scan(read=listing.read, refused=listing.refused, diagnostics=ledger.diagnostics)
    _scan(ledger, listing, list(listing.due.values()), format, map_files, found)
    ledger.check_fit(listing)
    if again := _holding_unusable_parts(ledger, listing, found.chunks):
        listing.due |= again
        _scan(ledger, listing, list(again.values()), format, map_files, found)
    return found


def merge_runs(kind: Runs, found: chunks.Scan) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Stage the runs that were found. Name those that were added or changed, and those that were retired."""
    ledger = kind.ledger
    fresh, pieces = _whole_runs(kind, found)
    fresh = _usable(ledger.diagnostics, fresh)
    if ledger.is_of_posts:
        fresh = _finished(fresh, ledger.now)
    pruned_at = ledger.state.pruned_at
    if (is_pruned := fresh["started_at"] < pruned_at).any():
        count = fresh.loc[is_pruned, "key"].nunique()
        fresh = fresh[~is_pruned]
        ledger.notes.append(f"Runs passed over, as pruned up to {pruned_at:%Y-%m-%d %H:%M} UTC: {count:,}.")
    if found.is_thinned:
        ledger.notes.append("To fit memory, this preview examined only the sensors' means.")
    _note_sensors(ledger, fresh)
    _note_layout(ledger, fresh)
    fresh = as_stored(pd.concat([fresh, pieces.kept], ignore_index=True) if len(pieces.kept) else fresh)
    changes = merge(kind, pieces.stored, pieces.retired, fresh)
    return changes.added[_WHO].drop_duplicates("run_id", keep="last"), changes.retired[_WHO]


def read_finished(
    file: File, format: SensorFormat, spelling: Mapping[str, str], diagnostics: Diagnostics, now: pd.Timestamp
) -> pd.DataFrame:
    """Return the runs of one small file as ingest stores those of a post, without its ids and bookkeeping."""
    opened = format.open(file)
    spelling = {fold(name): name for name in opened.sensors} | dict(spelling)
    runs = chunks.summarise_alone(chunks.Job([opened], spelling), diagnostics)
    return _finished(_usable(diagnostics, runs), now)


def _finished(runs: pd.DataFrame, now: pd.Timestamp) -> pd.DataFrame:
    """Return the runs as ready at once: nobody need wait for quiet, nor for a tool's clock that is ahead."""
    is_last = np.ones(len(runs), bool)
    if len(runs) > 1:
        is_last = ~runs.duplicated(["key", "started_at"], keep="last").to_numpy()
    ready_at, ended_at = (runs[name].to_numpy("datetime64[us]") for name in ("ready_at", "ended_at"))
    ready_at = np.where(is_last, np.minimum(ended_at, now.as_unit("us").asm8), ready_at)
    return runs.assign(ready_at=pd.DatetimeIndex(ready_at, tz="UTC"))


def _whole_runs(kind: Runs, found: chunks.Scan) -> tuple[pd.DataFrame, Pieces]:
    """Return the runs that the files touch. One that lies in several chunks or files is summarised again."""
    ledger = kind.ledger
    tails = Tails(
        ledger.store, ledger.config.sensors, is_valid=not (ledger.has_new_settings or ledger.is_of_posts)
    )
    keys = [key for runs in found.chunks for key in runs["key"][is_in(runs["key"], tails.keys)]]
    pieces = Pieces(kind, found.chunks, tails.keys)
    redone = chunks.Scan()
    if len(pieces.sizes):
        files = [kind.listing.present[source] for source in pieces.sources]
        samples = [*found.edges, *tails.around(pieces.continued)]
        summarise = partial(summarise_passes, kind, pieces.history())
        format = SensorFormat(ledger.config)
        redone = chunks.gather(files, samples, pieces.sizes, format, ledger.state.spelling, summarise)
    if not ledger.is_of_posts:
        tails.save((keys, found.tails), (pieces.sizes.index.tolist(), redone.tails))
    return pieces.whole([found.thinned(runs) for runs in redone.chunks]), pieces


def _scan(
    ledger: Ledger,
    listing: Listing,
    files: list[File],
    format: SensorFormat,
    map_files: MapFiles,
    found: chunks.Scan,
) -> None:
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
    ledger.state.spelling = spelling = spelling | ledger.state.spelling

    for result in map_files(chunks.scan, chunks.plan(fitting, spelling)):
        found.add(result)
        ledger.advance(len(result.read) + len(result.refused))
        if ledger.is_preview and ledger.config.sensors.layout == "trace":
            found.is_thinned |= sum(runs.size for runs in found.chunks) > _PREVIEW_CELLS
            found.chunks = [found.thinned(runs) for runs in found.chunks]


def _holding_unusable_parts(ledger: Ledger, listing: Listing, found: list[pd.DataFrame]) -> dict[str, File]:
    """Return the unchanged files with a quarantined run that the new samples may complete."""
    held = ledger.store.read(QUARANTINE).query("kind == 'run'")
    if not len(held) or not found:
        return {}
    held = held[is_in(held["key"], pd.concat([chunk["key"] for chunk in found]))]
    sources = {source for joined in held["source"] for source in joined.split(SEPARATOR)}
    return {s: listing.present[s] for s in sorted(sources) if s not in listing.due and listing.can_reread(s)}


def _usable(diagnostics: Diagnostics, fresh: pd.DataFrame) -> pd.DataFrame:
    """Quarantine the runs whose last version has a fault, and drop other faulty versions. `fault` goes."""
    untimed = diagnostics.untimed_keys
    for key in untimed.keys() - set(fresh["key"].tolist() if untimed else ()):
        diagnostics.set_aside(Entry("run", untimed[key], "none of its rows has a readable time", key))
    faults = fresh.pop("fault")
    is_faulty = faults.to_numpy() != ""
    if not is_faulty.any():
        return fresh
    outlines = fresh[OUTLINE].assign(fault=faults)
    verdict = outlines.groupby(["key", "started_at", "sources"])["fault"].transform("last")
    for run in outlines[verdict != ""].drop_duplicates(["key", "started_at"], keep="last").itertuples():
        reason = f"run of {run.started_at:%Y-%m-%d %H:%M:%S} UTC: {run.fault}"
        diagnostics.set_aside(Entry("run", run.sources, reason, run.key))
    return fresh[~is_faulty & (verdict == "")]


def _note_idle_patterns(ledger: Ledger, columns: set[str]) -> None:
    """Name the patterns that match no column. A misspelt `ignore` would let a result in among the sensors."""
    sensors = ledger.config.sensors
    for option, patterns in (("ignore", sensors.ignore), ("limits", sensors.limits)):
        for pattern in patterns:
            if not any(matches(name, [pattern]) for name in columns):
                ledger.notes.append(
                    f"sensors.{option}: {pattern!r} matches no column{hint(pattern, columns) or '.'}"
                )


def _note_layout(ledger: Ledger, fresh: pd.DataFrame) -> None:
    """A wrong key or layout reads without error, so say when the runs do not look as configured."""
    sensors = ledger.config.sensors
    lasting = fresh.loc[fresh["ended_at"] > fresh["started_at"], "key"]
    if sensors.layout == "summary" and len(lasting) and not (sensors.step or sensors.long):
        ledger.notes.append(
            f"Several rows within sensors.pass_gap were taken as one run, with the latest values: "
            f"{some(map(shown, lasting.unique()))}. If that is wrong, check sensors.key and sensors.layout."
        )
    if sensors.layout == "trace" and len(fresh) > 10 and not len(lasting):
        ledger.notes.append('No run lasts beyond one instant; sensors.layout = "summary" may suit the files.')


def _note_sensors(ledger: Ledger, fresh: pd.DataFrame) -> None:
    """Name the sensors that came, went or changed type, against the last intake and within this one."""
    if not len(fresh):
        return
    days = fresh["started_at"].dt.floor("D")
    names = features_of(fresh)
    by_day = fresh[names].notna().groupby(days).any()
    kinds = [(f.sensor, "text" if f.statistic == "category" else "number") for f in map(Feature.parse, names)]
    by_day = by_day.T.set_axis(pd.MultiIndex.from_tuples(kinds)).groupby(level=[0, 1]).any()
    known = {(sensor, kind) for sensor, kind in ledger.state.sensors}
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
    ledger.state.sensors = sorted(map(list, last))
    lengths = (fresh["ended_at"] - fresh["started_at"]).dt.total_seconds()
    ledger.state.longest_run_s = max(ledger.state.longest_run_s, int(np.ceil(lengths.max())))
