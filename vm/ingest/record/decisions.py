"""A user's exclusion or release follows its measurement, when that is worked out again under another id."""

import pandas as pd

from vm.schemas.inputs import READINGS
from vm.schemas.results import DECISIONS
from vm.schemas.table import CORRECTED, WITHDRAWN
from vm.store import Store
from vm.store.lookup import is_in


def carry_decisions(store: Store, before: pd.DataFrame, after: pd.DataFrame) -> None:
    """`before` and `after` are the measurements of some wafers, around a change of files or settings."""
    decisions = store.read(DECISIONS).sort_values("decided_at")
    newcomers = after[~is_in(after["measurement_id"], before["measurement_id"])]
    if decisions.empty or newcomers.empty:
        return
    decisions = decisions[~is_in(decisions["measurement_id"], after["measurement_id"])]
    retired = store.read(READINGS.retired)
    for decision in decisions.drop_duplicates("measurement_id", keep="last").to_dict("records"):
        candidates, siblings = (_of_same_wafer(rows, decision) for rows in (newcomers, after))
        heirs = candidates[candidates["value"] == decision["value"]]
        # A value that its file has corrected is a new result. One that the settings have changed is not.
        since = _of_same_wafer(retired[retired["retired_at"] > decision["decided_at"]], decision)
        if heirs.empty and not since["cause"].isin([CORRECTED, WITHDRAWN]).any():
            is_sole = len(siblings) == 1 and len(_of_same_wafer(before, decision)) <= 1
            heirs = (
                candidates if is_sole else candidates[candidates["measured_at"] == decision["measured_at"]]
            )
        if len(heirs):
            nearest = (heirs["measured_at"] - decision["measured_at"]).abs().sort_values().index[:1]
            heir = heirs.loc[nearest].assign(
                **{name: decision[name] for name in ("decision", "reason", "decided_at")}
            )
            store.upsert(DECISIONS, heir.fillna({"run_id": decision["run_id"]})[list(DECISIONS.columns)])


def _of_same_wafer(rows: pd.DataFrame, decision: dict[str, object]) -> pd.DataFrame:
    """Not those that are known to be of another pass."""
    is_of_run = rows["run_id"] == decision["run_id"]
    rows = rows[is_of_run | ((rows["key"] == decision["key"]) & rows["run_id"].isna())]
    return rows[rows["target"].str.casefold() == str(decision["target"]).casefold()]
