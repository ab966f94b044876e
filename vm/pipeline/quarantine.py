"""All that was set aside, and the user's last word on a measurement."""

from collections.abc import Sequence
from typing import Literal

import pandas as pd

from vm.config import Config
from vm.errors import VmError
from vm.pipeline.history import read_measurements
from vm.pipeline.results import open_store, verdicts
from vm.schemas.inputs import QUARANTINE, RUNS
from vm.schemas.names import SEPARATOR, all_shown, shown
from vm.schemas.results import DECISIONS
from vm.store import Store, writing

__all__ = ["decide", "read_quarantine"]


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


def decide(
    config: Config,
    key: Sequence[str],
    decision: Literal["exclude", "release"],
    *,
    reason: str,
    target: str | None = None,
    pass_number: int | None = None,
) -> pd.DataFrame:
    """Exclude or release the latest result of a wafer's run, and return it. The next run acts on it."""
    if not reason.strip():
        raise VmError("Give a --reason; it is kept with the decision.")
    open_store(config)
    with writing(config.store) as store:
        runs = store.read(RUNS, columns=["run_id", "key", "started_at"]).drop_duplicates("run_id")
        runs = runs[runs["key"] == SEPARATOR.join(key)].sort_values("started_at")
        name = shown(SEPARATOR.join(key))
        if runs.empty:
            raise VmError(
                f"No run has the key {name}. Give one value for each of {list(config.sensors.key)}."
            )
        if not 1 <= (pass_number or (len(runs) == 1)) <= len(runs):
            raise VmError(f"{name} has {len(runs)} passes. Choose one with --pass.")
        rows = read_measurements(store)
        rows = rows[rows["run_id"] == runs["run_id"].iloc[(pass_number or 1) - 1]]
        rows = rows[rows["target"] == target] if target else rows[rows["role"] == "target"]
        rows = rows[rows["decision"] != "exclude"] if decision == "exclude" else rows
        if rows.empty:
            raise VmError(f"{name} has no measurement{f' of {target}' if target else ''} to {decision}.")
        rows = rows.drop_duplicates("target", keep="last")
        rows = rows.assign(decision=decision, reason=reason, decided_at=pd.Timestamp.now("UTC"))
        store.upsert(DECISIONS, rows[list(DECISIONS.columns)])
        store.commit()
    return rows
