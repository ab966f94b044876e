"""The comparison with the baseline, for a reader who has ten seconds."""

from dataclasses import dataclass

from vm.report import sentences
from vm.results.comparison import Comparison

__all__ = ["Verdict", "verdict_of"]

_HEADLINES = {
    "helps": ("good", "Better than the baseline"),
    "hurts": ("bad", "Worse than the baseline"),
    "no clear difference": ("plain", "No clear difference from the baseline"),
    "too early to tell": ("plain", "Too early to tell"),
}


@dataclass(frozen=True)
class Verdict:
    tone: str  # good, bad or plain
    headline: str
    finding: str


def verdict_of(comparison: Comparison) -> Verdict:
    if comparison.model is None or comparison.evidence is None:
        lack = "There are too few measurements or sensor readings. Any estimate is the mean so far."
        return Verdict("plain", "No model yet", lack)
    gain, (tone, headline) = comparison.evidence.gain, _HEADLINES[comparison.verdict]
    if gain.estimate_mse == gain.baseline_mse:
        headline = "The same as the baseline"
    return Verdict(tone, headline + sentences.scope(comparison), sentences.finding(gain))
