"""What a job's account of its runs leaves out."""

from vm.pipeline.jobs import Outcome

_KINDS = ("file", "run", "row", "measurement", "reading")


def set_aside(outcome: Outcome) -> str:
    """All that the job quarantined, unless that is only runs, which the account has."""
    counts = outcome.intake.quarantined.groupby("kind")["count"].sum().reindex(_KINDS, fill_value=0)
    counts["measurement"] += outcome.tally.gross
    if not counts.drop("run").any():
        return ""
    listed = ", ".join(f"{count:,} {kind}{'s' * (count > 1)}" for kind, count in counts.items() if count)
    return f"Quarantined: {listed}. `vm quarantine` says why."
