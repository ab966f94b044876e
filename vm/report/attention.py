"""The wafers that someone should look at, and why trust was lowered."""

import pandas as pd

from vm.report.reasons import kinds_of
from vm.results.status import Status, has_tool_fault
from vm.store.lookup import is_in

__all__ = ["at_risk", "reason_counts", "tool_faults", "untrusted"]


def at_risk(estimates: pd.DataFrame, status: Status) -> pd.DataFrame:
    """Return the wafers at risk: the last seven days' first, then the worst, then the newest."""
    rows = estimates[estimates["is_at_risk"]].iloc[::-1]
    rows = rows.assign(is_older=~is_in(rows["run_id"], status.recent["run_id"]))
    return rows.sort_values(["is_older", "state"], kind="stable")


def untrusted(estimates: pd.DataFrame) -> pd.DataFrame:
    """Return the wafers with neither a trusted estimate nor a measurement, newest first."""
    return estimates[(estimates["trust"] != "ok") & estimates["measured"].isna()].iloc[::-1]


def reason_counts(estimates: pd.DataFrame) -> pd.Series:
    """Count the estimates with each kind of reason, whichever sensors and counts it names."""
    reasons = estimates.loc[estimates["trust"] != "ok", "reason"]
    return reasons.map(kinds_of).explode().value_counts()


def tool_faults(estimates: pd.DataFrame) -> pd.DataFrame:
    """Return the wafers whose sensors show a tool fault, whatever their trust, newest first."""
    return estimates[has_tool_fault(estimates)].iloc[::-1]
