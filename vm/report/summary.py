"""The line of a job's summary that says what was quarantined."""

from vm.pipeline.jobs import Outcome
from vm.results.quarantine import KINDS


def set_aside(outcome: Outcome) -> str:
    """Say what the job quarantined, unless that is only runs, which `sentences.account` counts."""
    counts = outcome.intake.quarantined.groupby("kind")["count"].sum().reindex(KINDS, fill_value=0)
    counts["measurement"] += outcome.tally.gross
    if not counts.drop("run").any():
        return ""
    listed = ", ".join(f"{count:,} {kind}{'s' * (count > 1)}" for kind, count in counts.items() if count)
    return f"Quarantined: {listed}. `vm quarantine` says why."
