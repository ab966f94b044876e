"""The maintenance log: when each tool was serviced."""

import pandas as pd
import polars as pl

from vm.config.sources import Maintenance
from vm.ingest.faults import Diagnostics, Entry, UnfitError
from vm.ingest.formats import cells
from vm.ingest.formats.columns import require
from vm.ingest.formats.readers import Dialect, open_table
from vm.ingest.formats.times import as_instants, unreadable
from vm.ingest.ledger import Ledger, Listing
from vm.ingest.record.reconciling import Feed, reconcile
from vm.ingest.record.settings import follow_settings, is_selected
from vm.ingest.sources.files import File
from vm.schemas.inputs import MAINTENANCE

_FEED = Feed(MAINTENANCE, subject=("tool",), times=("done_at",))


def read_maintenance(ledger: Ledger, listing: Listing, log: Maintenance) -> pd.DataFrame:
    """Return the entries of the due files. Nothing is staged yet."""
    dialect = Dialect.of(ledger.config, "maintenance", log)
    parts = [MAINTENANCE.empty()[["tool", "done_at", "source"]]]
    for source, file in listing.due.items():
        diagnostics = Diagnostics()
        try:
            parts += _entries(file, log, dialect, diagnostics)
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
        return pd.DataFrame({"at": rows["done_at"], "may_be_later": True, "is_late": True})

    def passes(rows: pd.DataFrame) -> pd.Series:
        return is_selected(log, lambda name: rows["tool"] if name == log.tool else None, rows.index)

    if listing.read:
        entries = entries[~(entries["done_at"] < ledger.pruned_before)]
        entries = entries.assign(place=entries.groupby("source").cumcount())
        reconcile(ledger, listing, _FEED, ledger.store.read(MAINTENANCE), entries, timeline)
    if ledger.has_new_settings:
        follow_settings(ledger, listing, MAINTENANCE, passes, identity=["tool", "done_at"])


def _entries(file: File, log: Maintenance, dialect: Dialect, diagnostics: Diagnostics) -> list[pd.DataFrame]:
    named = {"only": log.only, "skip": log.skip, "tool": [log.tool], "time": [log.time]}
    required = {name: dialect.key(option) for option, names in named.items() for name in names if name}
    reader = open_table(file, dialect, required)
    found = require(required, reader.columns)
    parts = []
    for batch in reader.batches([*set(found.values())], diagnostics):
        rows, text = cells.identifiers(batch, found)
        rows = rows.with_columns(
            tool=text[log.tool].fill_null("") if log.tool else pl.lit(""),
            done_at=as_instants(batch[found[log.time]], dialect, diagnostics),
            written=text[log.time],
        ).filter(cells.is_selected(log, text), (pl.col("tool") != "") | pl.col("written").is_not_null())
        if rows["done_at"].has_nulls():
            reason = unreadable(rows.filter(pl.col("done_at").is_null())["written"][0], log.time, dialect)
            if not rows["done_at"].count():
                raise UnfitError(reason)
            diagnostics.set_aside(Entry("row", file.source, reason), rows["done_at"].null_count())
        parts.append(rows.select("tool", "done_at", source=pl.lit(file.source)).drop_nulls().to_pandas())
    return parts
