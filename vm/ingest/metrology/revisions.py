"""How freshly read values change the readings table."""

from functools import partial

import pandas as pd

from vm.ingest.formats.columns import fold
from vm.ingest.ledger import Ledger
from vm.ingest.listing import Listing
from vm.ingest.metrology.joins import Passes
from vm.ingest.metrology.readings import MeasuredFormat
from vm.ingest.record.feeds import OF_READINGS
from vm.ingest.record.reconciling import reconcile
from vm.ingest.record.settings import follow_settings, is_selected
from vm.schemas.inputs import PRESENT, READINGS, ROLLED_OUT
from vm.schemas.names import SEPARATOR
from vm.store.lookup import is_in


def revise_readings(ledger: Ledger, listing: Listing, passes: Passes, shown: pd.DataFrame) -> pd.Series:
    """Stage what the files show, and return the keys of the wafers whose readings changed."""
    format, store = passes.format, ledger.store
    names, changed = format.source.names, shown["key"][:0]
    if ledger.has_new_settings and ledger.has_history:
        _respell(ledger, names)
    if listing.read:
        stored = store.read(READINGS)
        _let_go_of_unused(ledger, listing, stored)
        is_old = OF_READINGS.stated_at(shown) < ledger.pruned_before
        shown = shown[~is_old | is_in(shown["key"], stored["key"] if format.role == "input" else [])]
        arrival = {"run_id": None, "feed_at": passes.feed_at_arrival(shown), "ingested_at": ledger.now}
        shown = shown.assign(
            **{name: pd.Series(v, shown.index, READINGS.dtypes[name]) for name, v in arrival.items()}
        )
        is_deleted = partial(_is_blanked, ledger, passes) if format.is_embedded else None
        stored = stored[stored["target"].isin(names)]
        changed = reconcile(ledger, listing, OF_READINGS, stored, shown, passes.timeline, is_deleted)["key"]
    if ledger.has_new_settings and ledger.has_history:
        follow_settings(
            ledger,
            listing,
            READINGS,
            partial(_passes_settings, format),
            identity=OF_READINGS.identity,
            belongs=lambda rows: rows["target"].isin(names),
        )
    return changed


def _respell(ledger: Ledger, names: tuple[str, ...]) -> None:
    """A name matches regardless of case, spaces and underscores, in the store as in files."""
    config, usual = ledger.config, {fold(name): name for name in names}
    configured = {name for source in (config.metrology, *config.upstream) for name in source.names}
    for table in (READINGS, READINGS.retired):
        rows = ledger.store.read(table)
        spellings = {old: usual[fold(old)] for old in set(rows["target"]) - configured if fold(old) in usual}
        rows = rows[rows["target"].isin(list(spellings))]
        ledger.store.upsert(table, rows.assign(target=rows["target"].map(spellings)))


def _let_go_of_unused(ledger: Ledger, listing: Listing, stored: pd.DataFrame) -> None:
    """Nobody looks whether a changed file still shows what the config no longer names."""
    names = [name for source in (ledger.config.metrology, *ledger.config.upstream) for name in source.names]
    rows = stored[~stored["target"].isin(names) & (stored["presence"] == PRESENT)]
    rows = rows[is_in(rows["source"], listing.read.keys() - listing.unchanged)]
    ledger.store.upsert(READINGS, rows.assign(presence=ROLLED_OUT))


def _is_blanked(ledger: Ledger, passes: Passes, gone: pd.DataFrame) -> pd.Series:
    """A value in a sensor file is withdrawn with its run, or if the file shows the run without it."""
    pairs = gone[["key", "sampled_at"]].reset_index().merge(passes.runs, left_on="key", right_on="join")
    pairs = pairs[pairs["sampled_at"].between(pairs["started_at"], pairs["ended_at"])]
    is_blanked = ~gone.index.isin(pairs.loc[pairs["presence"] != PRESENT, "index"])
    firsts = ledger.listings[0].spans["first_at"].reindex(gone["source"]).set_axis(gone.index)
    return is_blanked & (gone["sampled_at"] >= firsts)


def _passes_settings(format: MeasuredFormat, rows: pd.DataFrame) -> pd.Series:
    source = format.settings

    def column(name: str) -> pd.Series | None:
        for joined, parts in ((rows["key"], format.key.values()), (rows["site"], source.site)):
            if fold(name) in (folded := list(map(fold, parts))):
                return joined.str.split(SEPARATOR).str[folded.index(fold(name))]
        return None

    is_possible = ~rows["value"].isin(source.missing)
    for name, limits in source.limits.items():
        is_possible &= ~((rows["target"] == name) & limits.excludes(rows["value"]))
    return is_selected(source, column, rows.index) & is_possible
