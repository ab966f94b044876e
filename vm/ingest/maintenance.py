"""The maintenance log: when each tool was serviced."""

import pandas as pd

from vm.config.sources import Maintenance
from vm.ingest.faults import Diagnostics, UnfitError
from vm.ingest.formats.readers import Dialect
from vm.ingest.ledger import Ledger
from vm.ingest.listing import Listing
from vm.ingest.record.feeds import OF_MAINTENANCE
from vm.ingest.record.reconciling import reconcile
from vm.ingest.record.settings import follow_settings, is_selected
from vm.ingest.services import read_services
from vm.schemas.inputs import MAINTENANCE


def read_maintenance(ledger: Ledger, listing: Listing, log: Maintenance) -> pd.DataFrame:
    """Return the entries of the due files. Nothing is staged yet."""
    dialect = Dialect.of(ledger.config, "maintenance", log)
    parts = [MAINTENANCE.empty()[["tool", "done_at", "source"]]]
    for source, file in listing.due.items():
        diagnostics = Diagnostics()
        try:
            parts.append(read_services(file, dialect, diagnostics))
        except UnfitError as error:
            listing.refused[source] = error
        else:
            ledger.diagnostics.add(diagnostics)
            listing.read[source] = (ledger.now, ledger.now)
        ledger.advance(1)
    ledger.check_fit(listing)
    return pd.concat(parts, ignore_index=True).drop_duplicates()


def update_maintenance(ledger: Ledger, listing: Listing, log: Maintenance, entries: pd.DataFrame) -> None:
    def timeline(rows: pd.DataFrame) -> pd.DataFrame:
        return rows[[]].assign(
            at=rows["done_at"],
            next_at=rows["done_at"].mask(rows["done_at"].notna()),
            awaits=False,
            is_late=True,
        )

    def passes(rows: pd.DataFrame) -> pd.Series:
        return is_selected(log, lambda name: rows["tool"] if name == log.tool else None, rows.index)

    if listing.read:
        entries = entries[~(entries["done_at"] < ledger.pruned_before)]
        entries = entries.assign(place=entries.groupby("source").cumcount())
        reconcile(ledger, listing, OF_MAINTENANCE, ledger.store.read(MAINTENANCE), entries, timeline)
    if ledger.has_new_settings:
        follow_settings(ledger, listing, MAINTENANCE, passes, identity=OF_MAINTENANCE.identity)
