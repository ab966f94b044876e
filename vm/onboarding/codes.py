"""How a kind of file writes its numbers, and how it marks the bad ones."""

import re
from collections import Counter

import polars as pl

from vm.config.sources import Quality
from vm.ingest.formats.cells import fits
from vm.ingest.formats.columns import fold
from vm.onboarding.guess import Guess, Guesses
from vm.onboarding.kinds import Kind
from vm.onboarding.vocabulary import IDENTIFYING, STATUS_WORDS, suggested

_MOST_WORDS = 10


def guess_decimal(kind: Kind) -> Guesses:
    """Where the sample settles the mark, so that a file of `1,250` alone is not refused."""
    numbers = pl.concat(
        [kind.rows[name].str.strip_chars() for name in kind.number_share] or [pl.Series([""])]
    )
    commas = numbers.filter(numbers.str.contains(r"^[+-]?\d+,(\d\d?|\d{4,})$"))
    if len(commas) and not numbers.str.contains(r"^[+-]?\d+\.(\d\d?|\d{4,})$").any():
        return {"decimal": Guess(",", f"as in {commas[0]}")}
    return {}


def guess_missing(kind: Kind, readings: list[str]) -> Guesses:
    """The words that stand among readings, and a historian's status words among the ids."""
    _, texts = kind.parsed
    words = Counter(word for name in readings if name in texts for word in texts[name].drop_nulls())
    for name in kind.named(*IDENTIFYING, "step", "tool"):
        words.update(kind.text(name).filter(kind.text(name).str.contains(STATUS_WORDS)))
    listed = [
        word for word, _ in words.most_common() if not any(c.isdigit() for c in word) and word not in readings
    ]
    if not listed:
        return {}
    return {"missing": Guess([-9999, *listed[:_MOST_WORDS]], "words that stand where a value should")}


def guess_quality(kind: Kind, *, takes_status: bool) -> Guesses:
    """A column that mostly says Good. A `status` may judge the wafer rather than the reading."""
    good = Quality.model_fields["good"].default

    def is_flag(name: str) -> bool:
        flags = kind.text(name).drop_nulls().to_frame("flag")
        return len(flags.filter(fits(pl.col("flag"), good))) > len(flags) / 2

    named = suggested("quality", kind.columns) + (suggested("status", kind.columns) if takes_status else [])
    patterns: Counter[str] = Counter()
    for name in kind.columns:
        flagged = re.fullmatch(r"(?i)(.+?)([\W_]*(?:quality|qual|q|status|flag))", name)
        if flagged and flagged[1] in kind.number_share and is_flag(name):
            patterns[f"*{flagged[2]}"] += 1
    if patterns:
        return {
            "quality": Guess(
                {"column": patterns.most_common(1)[0][0]}, "readings not flagged good are left out"
            )
        }
    flag = next((name for name in named if is_flag(name)), None)
    why = "readings of rows not flagged good are left out"
    return {"quality": Guess({"column": flag}, why, takes_status and fold(flag) == "quality")} if flag else {}
