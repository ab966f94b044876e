"""What becomes of stored facts that their file no longer shows. Absence is weak evidence."""

from collections import Counter

import pandas as pd

from vm.ingest.ledger import Ledger
from vm.ingest.listing import Listing
from vm.schemas.inputs import MISSING, ROLLED_OUT, RUNS
from vm.schemas.names import origins
from vm.schemas.retired import FACTS, as_entries
from vm.schemas.table import LEFT_OUT, WITHDRAWN, Table
from vm.store import Store

# More wafers than this gone from one file at once look like a broken export, not like an edit.
_FEW, _SHARE, _MANY = 3, 0.1, 50


def is_reread(ledger: Ledger, listing: Listing) -> bool:
    """Whether the settings by which the section's files are read have changed since they last were."""
    settings: str = ledger.state.get("sections", {}).get(listing.section)
    return ledger.has_new_settings and settings != ledger.former_settings.get(listing.section, settings)


def settle_absent(
    ledger: Ledger, listing: Listing, table: Table, rows: pd.DataFrame, evidence: pd.DataFrame
) -> pd.Series:
    """Stage the fate of absent rows, and say of each whether it left use.

    Row for row, `evidence` has the file (`source`), the `wafer`, the `wafers` that the file showed before,
    whether the file `is_unchanged`, so that only the settings can have dropped the row, and whether the
    row `is_spanned` by what the file still shows.
    """
    # Where both the file and the settings changed, the cause is taken to be the one that can be undone.
    is_left_out = evidence["is_unchanged"] | (evidence["is_spanned"] & is_reread(ledger, listing))
    is_deleted = evidence["is_spanned"] & ~is_left_out
    deleted = evidence["wafer"].where(is_deleted).groupby(origins(evidence["source"])).transform("nunique")
    is_suspect = is_deleted & (deleted > (_SHARE * evidence["wafers"]).clip(_FEW, _MANY))
    is_retired = is_left_out | (is_deleted & ~is_suspect)
    ledger.retire(
        table,
        rows[is_retired],
        listing.section,
        is_left_out[is_retired].map({True: LEFT_OUT, False: WITHDRAWN}),
    )
    kept = rows[~is_retired].copy()
    kept["presence"] = is_suspect[~is_retired].map({True: MISSING, False: ROLLED_OUT})
    ledger.store.upsert(table, kept)
    if is_suspect.any():
        ledger.state["missing"] = dict.fromkeys(evidence["source"], 0)  # counted once all is staged
    return is_retired


def count_missing(store: Store) -> dict[str, int]:
    """By file or table, the rows that are in use although many went from it at once."""
    counts: Counter[str] = Counter()
    for table in FACTS:
        rows = store.read(table, columns=list(RUNS.columns) if table is RUNS else None)
        counts.update(origins(as_entries(table, rows[rows["presence"] == MISSING])["source"]))
    return dict(sorted(counts.items()))
