"""Keeping the measurements table true to the readings and the runs."""

from collections import Counter
from datetime import timedelta
from functools import partial

import pandas as pd
import polars as pl

from vm.errors import ConfigError
from vm.ingest.faults import Diagnostics, Entry, UnfitError, some
from vm.ingest.formats.columns import fold, hint
from vm.ingest.formats.conversion import converted
from vm.ingest.ledger import Ledger, Listing
from vm.ingest.metrology import joins
from vm.ingest.metrology.readings import MeasuredFile, MeasuredFormat
from vm.ingest.metrology.sites import combine_sites
from vm.ingest.traces.revisions import Revision, stable_ids
from vm.schemas.inputs import MEASUREMENTS, READINGS, RUNS
from vm.schemas.names import SEPARATOR
from vm.store.lookup import is_in

TOO_FEW_SITES = "too few sites"
_RECENT = timedelta(days=14)


def read_measured(ledger: Ledger, listing: Listing, format: MeasuredFormat) -> pd.DataFrame:
    """Return the readings of the due files. Nothing is staged yet."""
    files = []
    for source, file in listing.due.items():
        try:
            files.append(format.open(file))
        except UnfitError as error:
            listing.refused[source] = error
    offered = set() if format.settings.long else {name for file in files for name in file.reader.columns}
    diagnostics, convert = Diagnostics(), partial(MeasuredFile.readings, offered=offered)
    parts = list(converted([file for file in files if file.values], convert, listing.refused, diagnostics))
    if format.is_embedded:  # the sensors' reading has reported the bad rows of these files
        diagnostics.entries = Counter(
            {entry: n for entry, n in diagnostics.entries.items() if entry.kind != "row"}
        )
    ledger.diagnostics.add(diagnostics)
    ledger.advance(len(listing.due))
    span = (ledger.now, ledger.now) if offered else (None, None)
    listing.read |= {source: span for source in listing.due if source not in listing.refused}
    if offered and ledger.is_unproven(listing):
        _check_names(ledger, format, offered)
    ledger.check_fit(listing)
    if not parts:
        return READINGS.empty()
    rows = pl.concat(parts).cast({"source": pl.String}).filter(~pl.col("source").is_in(list(listing.refused)))
    readings = rows.with_columns(row=pl.int_range(pl.len()).over("source", "target")).to_pandas()
    written = readings["source"].map({source: file.mtime_ns // 1000 for source, file in listing.due.items()})
    return readings.assign(modified_at=pd.to_datetime(written, unit="us", utc=True), ingested_at=ledger.now)


def _check_names(ledger: Ledger, format: MeasuredFormat, offered: set[str]) -> None:
    folded, names = set(map(fold, offered)), format.source.names
    if absent := [f"{name!r}{hint(name, offered) or '.'}" for name in names if fold(name) not in folded]:
        where = "sensor file (metrology.path is not set)" if format.is_embedded else "file"
        message = f"{format.names_key}: no {where} has {' Nor '.join(absent)}"
        message += f" They have {some(sorted(offered), 12)}."
        # A long table names only what was measured so far.
        if not format.settings.long or (len(absent) == len(names) and not format.is_embedded):
            raise ConfigError(message)
        ledger.notes.append(message)


def update_measurements(
    ledger: Ledger, listing: Listing, format: MeasuredFormat, new: pd.DataFrame, revision: Revision
) -> set[tuple[str, str]]:
    """Stage the measurements of each wafer whose readings or runs changed; return those keys and names."""
    store, names = ledger.store, format.source.names
    touched = pd.concat([revision.changed, revision.old_rows[revision.changed.columns]])
    if not listing.read and not len(touched) and not ledger.has_new_settings:
        return set()
    first, last = listing.stored_span(listing.read)
    old = store.read(READINGS, since=first, until=last) if first else READINGS.empty()
    old = old[is_in(old["source"], listing.read) & old["target"].isin(names)]
    store.delete(READINGS, old)
    store.upsert(READINGS, new)

    stored = store.read(MEASUREMENTS)
    stored = stored[stored["target"].isin(format.source.all_names)]
    run_keys = joins.join_keys(touched, format)
    waiting = stored.loc[stored["run_id"].isna(), "key"]
    if len(waiting):  # their likely cause may have changed too
        waiting = waiting[is_in(joins.loosely(waiting), joins.loosely(run_keys))]
    rejoined = stored["key"] if ledger.has_new_settings else stored.loc[is_in(stored["key"], run_keys), "key"]
    keys = pd.concat([old["key"], new["key"], waiting, rejoined]).unique()
    if not len(keys):
        return set()

    stored = stored[is_in(stored["key"], keys)]
    # Only a wafer that has a measurement, or had too few sites for one, can have earlier readings.
    is_first_sight = not len(stored) and format.source.min_sites == 1
    readings = new if is_first_sight else store.read(READINGS)
    readings = readings[is_in(readings["key"], keys) & readings["target"].isin(names)]
    fresh = _measurements(ledger, readings, stored, format) if len(readings) else MEASUREMENTS.empty()
    fresh["ingested_at"] = fresh["measurement_id"].map(
        stored.set_index("measurement_id")["ingested_at"].to_dict()
    )
    fresh["ingested_at"] = fresh["ingested_at"].astype(MEASUREMENTS.dtypes["ingested_at"]).fillna(ledger.now)
    store.delete(MEASUREMENTS, stored[~is_in(stored["measurement_id"], fresh["measurement_id"])])
    store.upsert(MEASUREMENTS, fresh[list(MEASUREMENTS.columns)])
    return {(key, name) for key in keys for name in format.source.all_names}


def _measurements(
    ledger: Ledger, readings: pd.DataFrame, stored: pd.DataFrame, format: MeasuredFormat
) -> pd.DataFrame:
    results = combine_sites(readings, format.source, ledger.config.sensors.pass_gap)
    is_short = results["sites"] < format.source.min_sites
    for row in results[is_short].itertuples():
        reason = f"{TOO_FEW_SITES}: {row.sites}, and {format.section}.min_sites is {format.source.min_sites}"
        ledger.diagnostics.set_aside(Entry("measurement", row.source, reason, row.key, row.target))
    # A result without a time stays with the pass that it first joined, however many follow.
    same = ["key", "target", "value"]
    held = stored[stored["measured_at"].isna()].drop_duplicates(same).set_index(same)["run_id"]
    results = results[~is_short].join(held.rename("held_by"), on=same)
    results["held_by"] = results["held_by"].where(
        results["measured_at"].isna() & results["sampled_at"].isna()
    )

    # Most results are of recent runs, so older ones are read only for a result that finds none there.
    newest = ledger.listings[0].seen["last_at"].max()
    for since in (newest - _RECENT, None) if pd.notna(newest) and format.role == "target" else (None,):
        runs = ledger.store.read(
            RUNS, since=since, columns=["run_id", "key", "aliases", "started_at", "ended_at"]
        )
        runs = runs.sort_values(["ended_at", "run_id"]).drop_duplicates("run_id", keep="last")
        runs["join"] = joins.join_keys(runs, format)
        if since is None:  # that pass may have been withdrawn
            results["held_by"] = results["held_by"].where(is_in(results["held_by"], runs["run_id"]))
        rows = joins.join(results, runs, format)
        if rows["run_id"].notna().all():
            break

    served = rows["run_key"].fillna("") if format.role == "input" else ""
    identity = rows[["target", "key", "value", "measured_at", "sampled_at"]].assign(served=served)
    rows["measurement_id"] = stable_ids(
        SEPARATOR.join(map(str, row)) for row in identity.itertuples(index=False)
    )
    rows = rows.sort_values("order").drop_duplicates("measurement_id", keep="last")
    rows["sequence"] = rows.groupby([rows["run_id"].fillna(rows["key"]), "target"]).cumcount()

    unmatched = rows[rows["run_id"].isna()]
    if len(unmatched):
        for row, cause in zip(
            unmatched.itertuples(), joins.likely_causes(unmatched, runs, format), strict=True
        ):
            ledger.diagnostics.set_aside(Entry("measurement", row.source, cause, row.key, row.target))
    unordered = rows[rows.duplicated(["run_id", "key", "target", "measured_at"]) & rows["run_id"].notna()]
    if len(unordered):
        option = "time" if format.source.site else f"time, or for sites {format.section}.site"
        ledger.notes.append(
            f"{unordered['run_id'].nunique():,} runs have several results and no time to order them, so the "
            f"last one written counts. If that is wrong, set {format.section}.{option}."
        )
    return rows.assign(role=format.role).reset_index(drop=True)
