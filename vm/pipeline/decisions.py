"""The user's last word: on a measurement, and on rows that went from a file all at once."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import pandas as pd

from vm.config import Config
from vm.errors import VmError
from vm.history.known import read_measurements
from vm.ingest.record.absence import count_missing
from vm.ingest.state import IngestState
from vm.pipeline.updating import update
from vm.results.estimates import open_store
from vm.schemas.inputs import MISSING, ROLLED_OUT, RUNS
from vm.schemas.names import SEPARATOR, origins, shown
from vm.schemas.results import DECISIONS
from vm.schemas.retired import FACTS
from vm.schemas.table import WITHDRAWN
from vm.store import Store

__all__ = ["decide", "settle_missing"]


def decide(
    config: Config,
    key: Sequence[str],
    decision: Literal["exclude", "release"],
    *,
    reason: str,
    target: str | None = None,
    pass_number: int | None = None,
) -> pd.DataFrame:
    """Exclude or release the latest result of a wafer's run, and return it. The next job acts on it."""
    if not reason.strip():
        raise VmError("Give a --reason; it is kept with the decision.")
    open_store(config)
    name = shown(SEPARATOR.join(key))

    def work(store: Store) -> pd.DataFrame:
        runs = store.read(RUNS, columns=["run_id", "key", "started_at"]).drop_duplicates("run_id")
        runs = runs[runs["key"] == SEPARATOR.join(key)].sort_values("started_at")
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
        # The latest decision holds, so this one must follow any that a clock dated in the future.
        earlier = rows["decided_at"].dropna() + pd.Timedelta(microseconds=1)
        rows = rows.assign(
            decision=decision, reason=reason, decided_at=max([pd.Timestamp.now("UTC"), *earlier])
        )
        store.upsert(DECISIONS, rows[list(DECISIONS.columns)])
        store.commit()
        return rows

    return update(config, work)


def settle_missing(config: Config, file: str, *, keep: bool = False) -> int:
    """Withdraw the rows that went from a file at once, or keep them for good. Return how many there were."""
    open_store(config)

    def work(store: Store) -> int:
        state = IngestState.load(store)
        state.intake += 1
        missing = state.missing
        typed = Path(file).absolute().as_posix()
        sources = [
            s
            for s in missing
            if file == shown(s) or any(typed.endswith(f"/{p}") or typed == p for p in s.split(SEPARATOR))
        ]
        if not sources:
            others = f" They are missing from {', '.join(map(shown, missing))}." if missing else ""
            raise VmError(f"No rows await a decision for {file}.{others}")
        for table in FACTS:
            rows = store.read(table)
            rows = rows[
                (rows["presence"] == MISSING)
                & origins(rows["sources" if table is RUNS else "source"]).isin(sources)
            ]
            if keep:
                store.upsert(table, rows.assign(presence=ROLLED_OUT))
            else:
                marks = {"retired_at": pd.Timestamp.now("UTC"), "retired_in": state.intake, "settings": ""}
                store.retire(table, rows.assign(cause=WITHDRAWN, **marks))
        state.missing = count_missing(store)
        state.must_rejoin_all = True
        state.save(store)
        store.commit()
        return int(sum(missing[source] for source in sources))

    return update(config, work)
