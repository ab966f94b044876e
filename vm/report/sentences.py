"""Results in plain words, the same in the terminal, the Prefect UI and the report."""

from __future__ import annotations

from math import isnan
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vm.pipeline.jobs import Outcome
    from vm.results.comparison import Comparison, Gain


def account(outcome: Outcome) -> str:
    tally = outcome.tally
    return (
        f"{outcome.read:,} runs read = {tally.estimated:,} estimated + {tally.refused:,} refused "
        f"+ {outcome.quarantined:,} quarantined"
    )


def details(outcome: Outcome) -> list[str]:
    """The counts besides the account that are not zero."""
    tally, entries = outcome.tally, outcome.intake.quarantined
    held = entries.groupby("kind")["count"].sum()
    counts = {
        "files read": outcome.intake.files_read,
        "estimates with low trust": tally.low_trust,
        "estimates revised": tally.revised,
        "runs waiting for their trace to end": outcome.waiting,
        "models fitted": tally.refits,
        "files quarantined": held.get("file", 0),
        "rows quarantined": held.get("row", 0),
        "measurements quarantined": held.get("measurement", 0) + tally.gross,
    }
    return [f"{what}: {count:,}" for what, count in counts.items() if count]


def versus(gain: Gain) -> str:
    """Who won, by how much, and whether that is more than chance."""
    if gain.estimate_mse == gain.baseline_mse:
        return f"MSE {gain.estimate_mse:.4g} on {gain.count:,} measurements, the same as the baseline's"
    winner = "the estimate wins" if gain.share > 0 else "the baseline wins"
    interval = "too few to tell" if isnan(gain.low) else f"95% interval {gain.low:+.0%} to {gain.high:+.0%}"
    return (
        f"{winner}: MSE {gain.estimate_mse:.4g} against the baseline's {gain.baseline_mse:.4g} "
        f"on {gain.count:,} measurements, a gain of {gain.share:+.1%} ({interval}: {gain.verdict})"
    )


def verdict(comparison: Comparison) -> list[str]:
    """What is known about one target, most telling first."""
    kinds = {"Live": comparison.live, "Held out": comparison.held_out}
    lines = [f"{kind}, {versus(gain)}." for kind, gain in kinds.items() if gain]
    if not isnan(comparison.coverage):
        lines.append(f"The intervals held {comparison.coverage:.0%} of those measurements.")
    if comparison.model is None:
        lines.append("There are too few measurements for a model.")
    elif comparison.serves_baseline:
        lines.append("Unmeasured wafers do not help here, so the blend is the baseline alone.")
    else:
        blend = ", ".join(f"{part} {weight:.0%}" for part, weight in comparison.weights.items())
        lines.append(f"Blend: {blend}. Pseudo-labels: {comparison.model['pseudo_labels']:,}.")
    return lines
