"""The maintenance log: when each tool was serviced."""

import pandas as pd
import polars as pl

from vm.config.sources import Maintenance
from vm.ingest.faults import Diagnostics, UnfitError
from vm.ingest.formats import cells, contract, validation
from vm.ingest.formats.columns import require
from vm.ingest.formats.conversion import refusing
from vm.ingest.formats.readers import Dialect, open_table
from vm.ingest.formats.times import time_cells
from vm.ingest.ledger import Ledger
from vm.ingest.listing import Listing
from vm.ingest.record.kinds import Kind
from vm.ingest.record.merge import merge
from vm.ingest.record.settings import follow_settings, is_selected
from vm.ingest.sources.files import File
from vm.schemas.inputs import MAINTENANCE

_TIME_RULE = contract.instant(is_planned=True)  # a log may list the work to come
_COLUMNS = ["tool", "done_at", "source"]


class Entries(Kind):
    """An entry of the log is all key: its tool and its time."""

    table = MAINTENANCE
    subject = ("tool",)
    times = ("done_at",)


def maintenance_rules(log: Maintenance) -> contract.Contract:
    """Return the contract that the log's rows are held to."""
    return contract.of_table(log, _labels(log), (), _TIME_RULE)


def read_maintenance(ledger: Ledger, listing: Listing, log: Maintenance) -> pd.DataFrame:
    """Return the entries of the due files. Nothing is staged yet."""
    dialect = Dialect.of(ledger.config, "maintenance", log)
    parts = [MAINTENANCE.empty()[_COLUMNS]]
    for source, file in listing.due.items():
        diagnostics = Diagnostics()
        try:
            parts += _read_file(file, log, dialect, diagnostics)
        except UnfitError as error:
            listing.refused[source] = error
        else:
            ledger.diagnostics.add(diagnostics)
            listing.read[source] = (ledger.now, ledger.now)
        ledger.advance(1)
    ledger.check_fit(listing)
    return pd.concat(parts, ignore_index=True).drop_duplicates()


def merge_maintenance(ledger: Ledger, listing: Listing, log: Maintenance, entries: pd.DataFrame) -> None:
    """Stage the entries that the files show, and the effect of new settings on the others."""
    kind = Entries(ledger, listing)
    store = ledger.store

    def passes(rows: pd.DataFrame) -> pd.Series:
        return is_selected(log, lambda name: rows["tool"] if name == log.tool else None, rows.index)

    if listing.read:
        entries = entries[~(entries["done_at"] < ledger.state.pruned_at)]
        entries = MAINTENANCE.completed(entries.assign(place=entries.groupby("source").cumcount()))
        merge(kind, store.read(MAINTENANCE), store.read(MAINTENANCE.retired), entries)
    if ledger.has_new_settings:
        follow_settings(kind, store.read(MAINTENANCE), store.read(MAINTENANCE.retired), passes)


def _read_file(
    file: File, log: Maintenance, dialect: Dialect, diagnostics: Diagnostics
) -> list[pd.DataFrame]:
    required = {name: dialect.key(option) for name, option in _labels(log).items()}
    required |= validation.required_beside(dialect)
    reader = open_table(file, dialect, required)
    found = require(required, reader.columns)
    parts = []
    with refusing():
        for batch in reader.batches([*set(found.values())], diagnostics):
            labels = {name: found[name] for name in _labels(log)}
            ids, text = cells.identifiers(batch, labels, numeric=log.numeric_ids)
            rows = (
                cells.is_filled(batch, reader.constants)
                .to_frame("is_filled")
                .hstack(ids)
                .with_columns(
                    tool=text[log.tool].fill_null("") if log.tool else pl.lit(""),
                    source=pl.lit(file.source),
                    is_kept=cells.is_selected(log, text) & pl.col("is_filled"),
                )
            )
            written = time_cells(batch.filter(rows["is_kept"]), found, dialect)
            rows = rows.filter("is_kept")
            times = validation.valid_times(written, rows["source"], _TIME_RULE, dialect, diagnostics)
            if times.fault is not None:
                validation.check_some_time_is_read(times, rows["source"])
                validation.set_rows_aside(rows["source"], times.fault, diagnostics)
            parts.append(rows.with_columns(done_at=times.at)[_COLUMNS].drop_nulls().to_pandas())
    return parts


def _labels(log: Maintenance) -> dict[str, str]:
    named = {"only": log.only, "skip": log.skip, "tool": [log.tool] if log.tool else []}
    return {name: option for option, names in named.items() for name in names}
