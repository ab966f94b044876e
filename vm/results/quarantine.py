"""All that was set aside, and why."""

import pandas as pd

from vm.history.known import read_measurements
from vm.results.estimates import verdicts
from vm.schemas.inputs import QUARANTINE
from vm.schemas.names import all_shown
from vm.store import Store

__all__ = ["read_quarantine"]


def read_quarantine(store: Store) -> pd.DataFrame:
    """What ingest refused, what screening found gross, and what the user excluded."""
    rows = read_measurements(store).assign(kind="measurement", count=1)
    accused = rows["measurement_id"].map(verdicts(store)).replace("", None)
    is_excluded = rows["decision"] == "exclude"
    rows["reason"] = ("Excluded: " + rows["reason"]).where(
        is_excluded, accused.mask(rows["decision"] == "release")
    )
    rows["found_at"] = rows["decided_at"].where(is_excluded, rows["ingested_at"])
    entries = pd.concat([store.read(QUARANTINE), rows.dropna(subset="reason")[list(QUARANTINE.columns)]])
    entries = entries.assign(key=all_shown(entries["key"]), source=all_shown(entries["source"]))
    return entries.sort_values(["found_at", "kind", "source", "key"], ignore_index=True)
