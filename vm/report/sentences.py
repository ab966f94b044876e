"""Results in plain words, the same in the terminal, the Prefect UI and the report."""

from __future__ import annotations

from math import isinf, isnan
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

    from vm.history.blind_spots import BlindSpot
    from vm.pipeline.jobs import Outcome
    from vm.results.comparison import Comparison
    from vm.results.evidence import Evidence, Gain
    from vm.results.fitness import Fitness
    from vm.results.meanings import Gauge, Meanings
    from vm.results.status import Status

_KINDS = {"live": "Live", "replayed": "Live, replayed from history", "held-out": "Held out"}
_MOST_BLIND_SPOTS = 5


def account(outcome: Outcome) -> str:
    """Say how the runs that a job read divide into estimated, refused and quarantined ones."""
    tally = outcome.tally
    return (
        f"{outcome.read:,} runs read = {tally.estimated:,} estimated + {tally.refused:,} refused "
        f"+ {outcome.quarantined:,} quarantined"
    )


def details(outcome: Outcome) -> list[str]:
    """List a job's other counts, leaving out any that is zero."""
    tally = outcome.tally
    entries = outcome.intake.quarantined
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


def at_risk(status: Status, target: str) -> str:
    """Count a target's recent wafers at risk by their state, and those whose state is not known."""
    states = status.recent.loc[status.recent["target"] == target, "state"]
    risks = status.at_risk[target]["state"]
    unknown = (states == "not known").sum()
    return (
        f"At risk: {len(risks):,} of the {len(states):,} wafers of the last seven days of runs"
        + (f" ({by_state(risks)})" if len(risks) else "")
        + (f". The state of {unknown:,} more is not known." if unknown else ".")
    )


def by_state(states: pd.Series) -> str:
    """Count wafers by their state, the worst first."""
    return ", ".join(
        f"{count:,} {state}" for state, count in states.value_counts(sort=False).items() if count
    )


def against_limits(row: Any, style: str = ".6g") -> str:
    """Say what a wafer's state rests on. The `row` is one of `with_states`."""
    result = row.other_result and f"result {row.other_result}"
    return "; ".join(filter(None, [result, _value(row, style), _grounds(row), _limits(row)]))


def _value(row: Any, style: str = ".6g") -> str:
    """Give a wafer's measurement, or else its estimate with the interval."""
    if not isnan(row.measured):
        return f"measured {row.measured:{style}}"
    interval = "" if isnan(row.lower) else f" ({row.lower:{style}} to {row.upper:{style}})"
    return "no estimate" if isnan(row.estimate) else f"estimated {row.estimate:{style}}{interval}"


def _grounds(row: Any) -> str:
    """Give what counts for a wafer's state besides its value: its sites, or its chances and trust."""
    if not isnan(row.measured):
        return (
            f"{row.sites_outside:,} site{'s' * (row.sites_outside > 1)} outside" if row.sites_outside else ""
        )
    chances = {"": row.out_of_spec, " at some site": row.site_out_of_spec}
    known = ", ".join(f"{_percent(chance)}{where}" for where, chance in chances.items() if not isnan(chance))
    parts = [
        known and f"chance outside {known}",
        row.trust != "ok" and f"trust {row.trust}",
    ]
    return "; ".join(filter(None, parts))


def _limits(row: Any) -> str:
    """Give a wafer's limits, and its sites' if they are others."""
    own = limits_in_words(row.lsl, row.usl)
    of_sites = limits_in_words(row.site_lsl, row.site_usl)
    return ", ".join(
        filter(None, [own and f"spec {own}", "" if of_sites in ("", own) else f"sites {of_sites}"])
    )


def limits_in_words(lower: float, upper: float) -> str:
    """Describe a pair of limits, which is empty text if both are infinite."""
    if isinf(lower):
        return "" if isinf(upper) else f"up to {upper:g}"
    return f"from {lower:g}" if isinf(upper) else f"{lower:g} to {upper:g}"


def _percent(chance: float) -> str:
    return "under 1%" if chance < 0.005 else f"{min(chance, 0.99):.0%}"


def verdict(comparison: Comparison) -> list[str]:
    """Say what is known about one target's error, the most important line first."""
    chosen = comparison.evidence
    lines = []
    if chosen and comparison.model is not None:
        lines.append(f"Verdict: {comparison.verdict}{scope(comparison)}. {finding(comparison, chosen.gain)}")
    if chosen:
        lines.append(f"{label(chosen)}: {figures(chosen)}.{outlook(chosen)}")
    if comparison.blind_spots:
        lines.append(not_covered(comparison.blind_spots))
    lines += [f"Not judged on: {label(other)}: {figures(other)}." for other in comparison.other_evidence]
    lines += meanings(comparison.meanings)
    if comparison.model is None:
        lines.append("There are too few measurements for a model.")
    elif comparison.serves_baseline:
        lines.append("Unmeasured wafers do not help here, so the blend is the baseline alone.")
    else:
        blend = ", ".join(f"{part} {weight:.0%}" for part, weight in comparison.weights.items())
        lines.append(f"Blend: {blend}. Pseudo-labels: {comparison.model['pseudo_labels']:,}.")
    return lines


def meanings(found: Meanings) -> list[str]:
    """Say how the gauges differ, and how the results count that are no plain reading of one wafer."""
    lines = []
    if found.gauges:
        lines.append(
            f"Gauges: {'; '.join(map(_gauge, found.gauges))}. Estimates are on the reference's scale."
        )
    notes = {
        "Bounds: {:,}. In these figures each counts as a value drawn from beyond it.": found.bounds,
        "Means of lots: {:,}. Their errors are scaled up to a single wafer's, at worst.": found.lot_means,
        "Repeats of another wafer's result, which counts once: {:,}.": found.repeats,
    }
    return lines + [note.format(count) for note, count in notes.items() if count]


def _gauge(found: Gauge) -> str:
    name = f"{found.gauge or 'unnamed'} ({found.results:,} result{'s' * (found.results > 1)})"
    if found.offset is None:
        return f"{name} has an unknown offset, until it also measures another gauge's tool and context"
    if not found.standard_error:
        return f"{name} is the reference"
    return f"{name} reads {found.offset:+.3g}, with a standard error of {found.standard_error:.2g}"


def fitness(found: Fitness) -> str:
    """Say how the error compares with the spec's width and with the process's variation."""
    if isnan(found.error_to_variation):
        return "To tell, it takes a model, and ten measurements that vary and that speak for most wafers."
    process = f"The typical error is {found.error_to_variation:.0%} of the process's own standard deviation."
    if isnan(found.error_to_tolerance):
        return process
    spec = f"Six times the typical error is {found.error_to_tolerance:.0%} of the spec's width"
    return f"{spec}; gauge studies accept 30%. {process}"


def label(evidence: Evidence) -> str:
    """Name the kind of evidence and the wafers that it covers."""
    return f"{_KINDS[evidence.kind]}, {wafers(evidence)}"


def wafers(evidence: Evidence) -> str:
    days = " to ".join(dict.fromkeys(f"{at:%Y-%m-%d}" for at in (evidence.first_at, evidence.last_at)))
    return f"{evidence.count:,} wafer{'s' * (evidence.count > 1)} of {days}"


def figures(evidence: Evidence) -> str:
    held = "" if isnan(evidence.coverage) else f", and the intervals held {evidence.coverage:.0%}"
    return f"RMSE {evidence.rmse:.4g} against the baseline's {evidence.baseline_rmse:.4g}{held}"


def outlook(evidence: Evidence) -> str:
    """Say what error to expect on the unmeasured wafers, if it differs from the observed one."""
    expected = f" On the unmeasured wafers, expect an RMSE of {evidence.expected_rmse:.4g}."
    return expected if evidence.inflation != 1 else ""


def finding(comparison: Comparison, gain: Gain) -> str:
    """Say how the error differs from the baseline's, and whether that is more than chance."""
    if gain.estimate_mse == gain.baseline_mse:
        return "The unmeasured wafers added nothing, so the estimates were the baseline's."
    difference = f"The mean squared error is {change(gain.share)} than the baseline's"
    if isnan(gain.low):
        return f"{difference}, but on too few measurements."
    interval = f"(95% interval: {change(gain.low)} to {change(gain.high)})"
    if comparison.is_gain_within_blind_spot_error:
        return (
            f"{difference} on the measured wafers {interval}. But in the blind spots the estimate departs "
            "from the baseline by enough to undo that."
        )
    return f"{difference}{', which may be chance' * (gain.verdict == 'no clear difference')} {interval}."


def change(share: float) -> str:
    """Put into words the share of the baseline's MSE that the estimate removes."""
    size = "under 1%" if abs(share) < 0.01 else f"{abs(share):.0%}"
    return f"{size} {'lower' if share >= 0 else 'higher'}"


def scope(comparison: Comparison) -> str:
    return (
        ", on wafers like the measured ones"
        if comparison.blind_spots and not comparison.is_gain_within_blind_spot_error
        else ""
    )


def not_covered(blind_spots: list[BlindSpot]) -> str:
    """Name the blind spots that the figures do not cover, the largest first."""
    spots = sorted(blind_spots, key=lambda spot: -spot.is_within.sum())
    names = [str(spot) for spot in spots[:_MOST_BLIND_SPOTS]]
    more = len(spots) - _MOST_BLIND_SPOTS
    listed = "; ".join([*names, f"and {more} more"] if more > 0 else names)
    return f"Blind spots, which this does not cover: {listed}. `vm measure-next` proposes wafers from them."
