"""Whether the estimates are fit for use and beat the baseline, for a reader who has ten seconds."""

from dataclasses import dataclass
from math import isnan

from vm.report import sentences
from vm.results.comparison import Comparison
from vm.results.conformance import STATES
from vm.results.fitness import Fitness

__all__ = ["TONES", "Verdict", "fitness_verdict", "verdict_of"]

_HEADLINES = {
    "helps": ("good", "Better than the baseline"),
    "hurts": ("bad", "Worse than the baseline"),
    "no clear difference": ("plain", "No clear difference from the baseline"),
    "too early to tell": ("plain", "Too early to tell"),
}
_FITNESS = {
    "fit for the spec": ("good", "Good enough to judge wafers against the spec"),
    "follows the process": ("good", "Good enough to follow the process"),
    "rough": ("warn", "Only a rough guide"),
    "no better than the average": ("bad", "Hardly better than the average"),
    "unknown": ("plain", "Not yet known to be good enough"),
}
# The colour of each grade of fitness and each state of a wafer. Only a measurement makes a wafer green.
TONES = {grade: tone for grade, (tone, _) in _FITNESS.items()} | dict(
    zip(STATES, ["bad", "bad", "warn", "doubt", "plain", "good", "plain"], strict=True)
)


@dataclass(frozen=True)
class Verdict:
    tone: str  # good, warn, bad or plain
    headline: str
    finding: str


def fitness_verdict(fitness: Fitness) -> Verdict:
    tone, headline = _FITNESS[fitness.grade]
    if fitness.grade == "follows the process" and not isnan(fitness.tolerance):
        headline += ", but not to pass wafers near a limit"
    return Verdict(tone, headline, sentences.fitness(fitness))


def verdict_of(comparison: Comparison) -> Verdict:
    if comparison.model is None or comparison.evidence is None:
        lack = "There are too few measurements or sensor readings. Any estimate is the mean so far."
        return Verdict("plain", "No model yet", lack)
    gain = comparison.evidence.gain
    (tone, headline) = _HEADLINES[comparison.verdict]
    if gain.estimate_mse == gain.baseline_mse:
        headline = "The same as the baseline"
    return Verdict(tone, headline + sentences.scope(comparison), sentences.finding(comparison, gain))
