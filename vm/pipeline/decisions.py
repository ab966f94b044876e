"""The user's last word on a measurement."""

from collections.abc import Sequence
from typing import Literal

import pandas as pd

from vm.config import Config
from vm.errors import VmError
from vm.history.known import read_measurements
from vm.results.estimates import open_store
from vm.schemas.inputs import RUNS
from vm.schemas.names import SEPARATOR, shown
from vm.schemas.results import DECISIONS
from vm.store import writing

__all__ = ["decide"]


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
