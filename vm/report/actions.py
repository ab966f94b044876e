"""What to do now, most pressing first, each with the part of the page that has the details."""

from typing import NamedTuple

import pandas as pd

from vm.report import sentences
from vm.report.attention import reason_counts, tool_faults, untrusted
from vm.results.status import Status
from vm.schemas.names import all_shown, some

__all__ = ["Action", "actions"]


class Action(NamedTuple):
    text: str
    section: str  # of a target's part of the page
    targets: dict[str, int]  # the wafers of each target that it concerns, most first; none if all alike
    detail: str = ""


def actions(status: Status) -> list[Action]:
    """List the actions on the last seven days of runs. Alerts are not among them: the page has a banner."""
    found = []
    if len(risks := status.recent[status.recent["is_at_risk"]]):
        states = sentences.by_state(risks.groupby("run_id")["state"].min())
        found.append(Action(f"Review {_wafers(risks)} at risk", "risks", _by_target(risks), states))
    if len(faults := tool_faults(status.recent)):
        tools = some(sorted(set(all_shown(faults["tool"])) - {""}))
        text = f"Check the tool faults of {_wafers(faults)}"
        found.append(Action(text, "faults", _by_target(faults), tools and f"on {tools}"))
    if len(status.picks):
        has_blind_spots = any(comparison.blind_spots for comparison in status.comparisons)
        text = (
            f"Measure the {_wafers(status.picks)} proposed" + ", to close the blind spots" * has_blind_spots
        )
        found.append(Action(text, "picks", {}))
    if len(doubtful := untrusted(status.recent)):
        reason = reason_counts(doubtful).idxmax()
        text = f"Do not rely on the estimates of {_wafers(doubtful)}"
        found.append(Action(text, "untrusted", _by_target(doubtful), f"most often, {reason}"))
    return found


def _by_target(rows: pd.DataFrame) -> dict[str, int]:
    return dict(rows["target"].value_counts().to_dict())


def _wafers(rows: pd.DataFrame) -> str:
    count = rows["run_id"].nunique()
    return f"{count:,} wafer{'s' * (count != 1)}"
