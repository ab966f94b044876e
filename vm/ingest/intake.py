"""The way in: whatever is new in the files, staged on the store."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import pandas as pd

from vm.config.sources import Inputs
from vm.ingest.faults import Entry, some
from vm.ingest.ledger import Ledger
from vm.ingest.maintenance import read_maintenance, update_maintenance
from vm.ingest.metrology.joins import UNMATCHED, Passes
from vm.ingest.metrology.measurements import TOO_FEW_SITES, update_measurements
from vm.ingest.metrology.revisions import revise_readings
from vm.ingest.metrology.scanning import read_measured
from vm.ingest.posts import PostLedger, rounds
from vm.ingest.record.absence import count_missing
from vm.ingest.record.upgrade import upgrade_rows
from vm.ingest.traces.chunks import two_at_a_time
from vm.ingest.traces.revisions import follow_sensor_settings, revise_runs
from vm.ingest.traces.scanning import MapFiles, read_sensors
from vm.schemas.inputs import MEASUREMENTS, QUARANTINE, RUNS
from vm.schemas.names import SEPARATOR, all_shown, origins
from vm.schemas.retired import CAUSES, missing_in_words
from vm.store import Store
from vm.store.inbox import Inbox, Post


@dataclass(frozen=True)
class Intake:
    """What one call changed."""

    files_read: int
    changed_runs: pd.DataFrame  # the `run_id` and `started_at` of those added, or with another summary
    quarantined: pd.DataFrame  # the quarantine rows that are new
    notes: list[str]
    posts: Sequence[Post] = field(default=())  # that the service had been sent

    @property
    def lost_runs(self) -> int:
        return int(self.quarantined.loc[self.quarantined["kind"] == "run", "count"].sum())


def take_in(
    config: Inputs,
    store: Store,
    *,
    now: pd.Timestamp,
    progress: Callable[[int, int], None] | None = None,
    map_files: MapFiles = two_at_a_time,
    is_preview: bool = False,
) -> Intake:
    """Read the posts and the new and changed files, and stage what follows from them without committing it.

    `progress` is told the files done and due. `map_files` may spread the sensor files over processes.
    A preview, whose store is thrown away, drops most features of very large input.
    A config that does not fit the files raises `ConfigError` before anything of theirs is staged.
    """
    upgrade_rows(store)
    now, inbox = now.tz_convert("UTC").floor("us").as_unit("us"), Inbox(store)
    inbox.clear()
    posted = [take_in_posts(config, store, posts, now=now)] if (posts := inbox.pending()) else []
    return _together(
        [*posted, _take_in(Ledger(config, store, now, progress, is_preview=is_preview), map_files)]
    )


def take_in_posts(config: Inputs, store: Store, posts: Sequence[Post], *, now: pd.Timestamp) -> Intake:
    """As `take_in`, for one or more posts, oldest first. No input file is looked at."""
    upgrade_rows(store)
    groups = list(rounds(posts))
    # What is stored is told apart and ordered by its time, so each round has its own.
    times = pd.date_range(end=now, periods=len(groups) + 1, freq="us", unit="us")
    intakes = [
        _take_in(PostLedger(config, store, at, group), map) for at, group in zip(times, groups, strict=False)
    ]
    return replace(_together(intakes), files_read=0, posts=posts)


def _together(intakes: list[Intake]) -> Intake:
    if len(intakes) == 1:
        return intakes[0]
    changed = pd.concat(intake.changed_runs for intake in intakes).drop_duplicates("run_id", keep="last")
    return Intake(
        sum(intake.files_read for intake in intakes),
        changed.sort_values(["started_at", "run_id"], ignore_index=True),
        pd.concat([intake.quarantined for intake in intakes], ignore_index=True),
        list(dict.fromkeys(note for intake in intakes for note in intake.notes)),
        [post for intake in intakes for post in intake.posts],
    )


def _take_in(ledger: Ledger, map_files: MapFiles) -> Intake:
    config, store, formats = ledger.config, ledger.store, ledger.formats()
    sensor_files = ledger.list_files("sensors", config.sensors)
    listings = [ledger.list_files(format.section, ledger.source_of(format)) for format in formats]
    log_files = config.maintenance and ledger.list_files("maintenance", config.maintenance)

    # The small files come first, so that a mistake in their settings is reported at once.
    pairs = list(zip(listings, formats, strict=True))
    readings = {n: read_measured(ledger, *pair) for n, pair in enumerate(pairs) if not pair[1].is_embedded}
    log = (
        read_maintenance(ledger, log_files, config.maintenance) if log_files and config.maintenance else None
    )
    runs = read_sensors(ledger, sensor_files, map_files) if sensor_files.due or sensor_files.deleted else None
    readings |= {n: read_measured(ledger, *pair) for n, pair in enumerate(pairs) if pair[1].is_embedded}

    changed, retired = revise_runs(ledger, sensor_files, *runs) if runs else [RUNS.empty()] * 2
    del runs  # it may fill much of the memory
    if ledger.has_new_settings and ledger.has_history:
        follow_sensor_settings(ledger, sensor_files)
        _drop_unused_measurements(config, store)
    rejoined: set[tuple[str, str]] = set()
    for number, (listing, format) in enumerate(pairs):
        passes = Passes(store, format)
        keys = revise_readings(ledger, listing, passes, readings[number])
        rejoined |= update_measurements(ledger, passes, keys, pd.concat([changed, retired]))
    if log_files and config.maintenance:
        update_maintenance(ledger, log_files, config.maintenance, log)
    if ledger.state.get("missing") and any(listing.read for listing in ledger.listings):
        ledger.state["missing"] = count_missing(store)
    ledger.record()
    quarantined = _update_quarantine(ledger, rejoined)

    notes = [*_retirements(ledger), *ledger.notes, *ledger.diagnostics.notes()]
    notes += [missing_in_words(*entry) for entry in ledger.state.get("missing", {}).items()]
    if filtered := len(ledger.diagnostics.filtered_keys):
        notes.append(f"Runs with rows left out by sensors.only or sensors.skip: {filtered:,}.")
    changed = changed[["run_id", "started_at"]].sort_values(["started_at", "run_id"], ignore_index=True)
    files_read = len(
        {source for listing in ledger.listings for source in listing.read if source in listing.due}
    )
    return Intake(files_read, changed, quarantined, notes)


def _drop_unused_measurements(config: Inputs, store: Store) -> None:
    """Their readings stay, so they come back with their name."""
    names = [name for source in (config.metrology, *config.upstream) for name in source.all_names]
    for table in (MEASUREMENTS, QUARANTINE):
        rows = store.read(table)
        store.delete(table, rows[~rows["target"].isin(["", *names])])


def _retirements(ledger: Ledger) -> Iterator[str]:
    """A line for each cause and kind of fact that was taken out of use."""
    for (cause, kind), rows in pd.concat(ledger.retired).groupby(["cause", "kind"]) if ledger.retired else ():
        wafers, files = (some(all_shown(names).unique()) for names in (rows["key"], origins(rows["source"])))
        count = f"{len(rows):,} {kind}{'s' if len(rows) > 1 else ''}"
        yield f"{CAUSES[cause]}: {count} of {wafers or 'all tools'}, in {files}."


def _update_quarantine(ledger: Ledger, rejoined: set[tuple[str, str]]) -> pd.DataFrame:
    """Replace the entries of the files and wafers that were looked at again, and return the new ones."""
    read = {source for listing in ledger.listings for source in listing.read}
    if not (read or rejoined or ledger.diagnostics.entries or ledger.taken_away):
        return QUARANTINE.empty()
    settled = ledger.taken_away | {
        entry.source for entry in ledger.diagnostics.entries if entry.kind == "file"
    }

    def is_outdated(entry: Entry) -> bool:
        if entry.reason.startswith((UNMATCHED, TOO_FEW_SITES)):
            return (entry.key, entry.target) in rejoined
        is_settled = entry.kind == "file" and entry.source in settled
        return is_settled or not read.isdisjoint(entry.source.split(SEPARATOR))

    held = ledger.store.read(QUARANTINE)
    before = [Entry(*row) for row in held[list(Entry._fields)].itertuples(index=False)]
    counts, entries = dict(zip(before, held["count"], strict=True)), ledger.diagnostics.entries
    ledger.store.delete(QUARANTINE, held.loc[[is_outdated(e) and e not in entries for e in before]])
    new = [(*entry, count) for entry, count in sorted(entries.items()) if counts.get(entry) != count]
    rows = pd.DataFrame(new, columns=[*Entry._fields, "count"]).assign(found_at=ledger.now)
    ledger.store.upsert(QUARANTINE, rows)
    return QUARANTINE.typed(rows) if new else QUARANTINE.empty()
