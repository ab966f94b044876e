"""The list of all that is not in use, and why."""

from collections.abc import Sequence

import pandas as pd

from vm.config import Config
from vm.history.known import read_measurements
from vm.results.estimates import verdicts
from vm.schemas.inputs import MAINTENANCE, QUARANTINE, READINGS, REPEAT, RUNS
from vm.schemas.names import all_shown, key_values
from vm.schemas.retired import CAUSES, as_entries
from vm.schemas.table import LEFT_OUT, WITHDRAWN
from vm.store import Store

__all__ = ["KINDS", "entries_by_wafer", "gravest_first", "read_quarantine", "read_retired"]

KINDS = ("file", "run", "row", "measurement", "reading")  # of entries, the gravest first
_IDENTITY = {
    RUNS: ["key", "started_at"],
    READINGS: ["key", "target", "site", "measured_at", "sampled_at", "value"],
    MAINTENANCE: ["tool", "done_at"],
}


def read_quarantine(store: Store) -> pd.DataFrame:
    """List what ingest refused, what screening found gross, and what the user excluded."""
    rows = read_measurements(store).assign(kind="measurement", count=1)
    verdict = rows["measurement_id"].map(verdicts(store)).replace(["", REPEAT], None)
    is_excluded = rows["decision"] == "exclude"
    rows["reason"] = ("Excluded: " + rows["reason"]).where(
        is_excluded, verdict.mask(rows["decision"] == "release")
    )
    rows["found_at"] = rows["decided_at"].where(is_excluded, rows["ingested_at"])
    return _listed([store.read(QUARANTINE), rows.dropna(subset="reason")])


def gravest_first(entries: pd.DataFrame) -> pd.DataFrame:
    """Sort entries by their kind, and then newest first. A damaged file leads the entries that it caused."""
    ranks = entries["kind"].map(KINDS.index)
    order = entries.assign(rank=ranks).sort_values(
        ["rank", "found_at"], ascending=[True, False], kind="stable"
    )
    return order.drop(columns="rank")


def entries_by_wafer(config: Config, store: Store) -> pd.DataFrame:
    """Return what ingest refused of named wafers, with the `lot` if it is a part of the key.

    A measurement has a row for each `run_id` of its wafer, or one without if the wafer has no run.
    """
    sensors = config.sensors
    joined_by = list(config.metrology.key or sensors.key)

    def with_lots(rows: pd.DataFrame, key: Sequence[str]) -> pd.DataFrame:
        return rows.assign(lot=key_values(rows, key, [lot]) if (lot := sensors.lot or "") in key else "")

    entries = store.read(QUARANTINE)
    results = entries[entries["target"].isin(config.metrology.all_targets)]
    runs = store.read(RUNS, columns=list(RUNS.columns)) if len(results) else RUNS.empty()
    names = runs[["run_id"]].assign(key=key_values(runs, sensors.key, joined_by)).drop_duplicates()
    results = with_lots(results, joined_by).merge(names, how="left")
    return pd.concat([results, with_lots(entries[entries["kind"] == "run"], sensors.key)], ignore_index=True)


def read_retired(store: Store, names: list[str], *, with_superseded: bool = False) -> pd.DataFrame:
    """List as quarantine entries the facts that were withdrawn, or that the settings leave out.

    `names` are the targets and upstream inputs that the config has.
    """
    parts = []
    for table, identity in _IDENTITY.items():
        rows = store.read(table.retired, columns=list(table.retired.columns))
        is_gone = rows["cause"].isin([WITHDRAWN, LEFT_OUT]).to_numpy()
        if is_gone.any():  # unless it has come back
            in_use = pd.MultiIndex.from_frame(store.read(table, columns=identity))
            rows = rows[~(is_gone & pd.MultiIndex.from_frame(rows[identity]).isin(in_use))]
        entries = as_entries(
            table, rows if with_superseded else rows[rows["cause"].isin([WITHDRAWN, LEFT_OUT])]
        )
        reason = entries["cause"].map(CAUSES).astype("str") + ": " + entries["what"]
        parts.append(entries.assign(reason=reason, count=1, found_at=entries["retired_at"]))
    unused = store.read(READINGS).loc[lambda rows: ~rows["target"].isin(names)]
    unused = unused.groupby(["source", "target"], as_index=False).agg(
        count=("key", "size"), found_at=("ingested_at", "max")
    )
    reason = "Kept, and in use again when the config names it"
    return _listed([*parts, unused.assign(kind="measurement", key="", reason=reason)])


def _listed(parts: list[pd.DataFrame]) -> pd.DataFrame:
    entries = pd.concat(
        [part[list(QUARANTINE.columns)] for part in parts if len(part)] or [QUARANTINE.empty()]
    )
    entries = entries.assign(key=all_shown(entries["key"]), source=all_shown(entries["source"]))
    return entries.sort_values(["found_at", "kind", "source", "key"], ignore_index=True)
