"""The comparison with the baseline, for a reader who has ten seconds."""

from dataclasses import dataclass
from math import isnan

from vm.results.comparison import Comparison, Gain

__all__ = ["Verdict", "change", "verdict_of"]

_HEADLINES = {
    "helps": ("good", "Better than the baseline"),
    "hurts": ("bad", "Worse than the baseline"),
    "no clear difference": ("plain", "No clear difference from the baseline"),
}


@dataclass(frozen=True)
class Verdict:
    tone: str  # good, bad or plain
    headline: str
    finding: str
    gain: Gain | None = None


def verdict_of(comparison: Comparison) -> Verdict:
    """Judge on live evidence where there is some, else on held-out."""
    gain = comparison.live or comparison.held_out
    if comparison.model is None or gain is None:
        lack = "There are too few measurements or sensor readings. Any estimate is the mean so far."
        return Verdict("plain", "No model yet", lack)
    if gain.estimate_mse == gain.baseline_mse:
        same = "The unmeasured wafers added nothing, so the estimates were the baseline's."
        return Verdict("plain", "The same as the baseline", same, gain)
    finding = f"The mean squared error is {change(gain.share)} than the baseline's"
    if isnan(gain.low):
        return Verdict("plain", "Too early to tell", f"{finding}, but on too few measurements.", gain)
    doubt = ", which may be chance" if gain.verdict == "no clear difference" else ""
    interval = f"95% interval: {change(gain.low)} to {change(gain.high)}"
    return Verdict(*_HEADLINES[gain.verdict], f"{finding}{doubt} ({interval}).", gain)


def change(share: float) -> str:
    """A share of the baseline's MSE that is taken off, in words."""
    size = "under 1%" if abs(share) < 0.01 else f"{abs(share):.0%}"
    return f"{size} {'lower' if share >= 0 else 'higher'}"
