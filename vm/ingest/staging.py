"""Reads the files that are due, and stages what follows from them."""

import pandas as pd

from vm.config.sources import InputConfig
from vm.ingest.faults import Entry
from vm.ingest.ledger import Ledger
from vm.ingest.listing import Listing
from vm.ingest.maintenance import read_maintenance, update_maintenance
from vm.ingest.metrology.joins import UNMATCHED, Passes
from vm.ingest.metrology.measurements import TOO_FEW_SITES, update_measurements
from vm.ingest.metrology.revisions import revise_readings
from vm.ingest.metrology.scanning import read_measured
from vm.ingest.record.absence import count_missing
from vm.ingest.traces.chunks import two_at_a_time
from vm.ingest.traces.revisions import follow_sensor_settings, revise_runs
from vm.ingest.traces.scanning import MapFiles, read_sensors
from vm.schemas.inputs import MEASUREMENTS, QUARANTINE, RUNS
from vm.schemas.names import SEPARATOR
from vm.store import Store


def stage_files(
    ledger: Ledger,
    sensor_files: Listing,
    listings: list[Listing],
    log_files: Listing | None,
    map_files: MapFiles | None,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the changed runs and the new quarantine entries. There is a listing for each format."""
    config, store, formats = ledger.config, ledger.store, ledger.formats()
    # The small files come first, so that a mistake in their settings is reported at once.
    pairs = list(zip(listings, formats, strict=True))
    readings = {n: read_measured(ledger, *pair) for n, pair in enumerate(pairs) if not pair[1].is_embedded}
    log = (
        read_maintenance(ledger, log_files, config.maintenance) if log_files and config.maintenance else None
    )
    runs = (
        read_sensors(ledger, sensor_files, map_files or two_at_a_time)
        if sensor_files.due or sensor_files.deleted
        else None
    )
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
    return changed, _update_quarantine(ledger, rejoined)


def _drop_unused_measurements(config: InputConfig, store: Store) -> None:
    """Their readings stay, so they come back with their name."""
    names = [name for source in (config.metrology, *config.upstream) for name in source.all_names]
    for table in (MEASUREMENTS, QUARANTINE):
        rows = store.read(table)
        store.delete(table, rows[~rows["target"].isin(["", *names])])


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
