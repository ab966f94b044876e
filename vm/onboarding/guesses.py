"""A guessed setting, and how a config's guesses are written as commented TOML."""

import json
import re
from dataclasses import dataclass

# Options that are written as commented-out examples where nothing was guessed for them.
_EXAMPLES: dict[str, dict[str, tuple[object, str]]] = {
    "sensors": {
        "step": ("STEP", "the recipe step; each is summarised apart"),
        "tool": ("CHAMBER", "runs on one tool share its drift"),
        "context": (["RECIPE"], "recipe, product, layer"),
        "lot": ("LOT_ID", "wafers of one lot are alike"),
        "ignore": (["COMMENT"], "columns that are not sensors; * is a wildcard"),
        "skip": ({"RECIPE": ["DUMMY*"]}, "dummy and conditioning runs"),
    },
    "metrology": {
        "time": ("MEASURED_AT", "when the result was known"),
        "site": (["X", "Y"], "where a wafer has several rows"),
    },
}


@dataclass(frozen=True)
class Guess:
    """A guess is a config value, why it was chosen, and whether it is sure. The user must fill in None."""

    value: object
    why: str
    is_sure: bool = True


Guesses = dict[str, Guess]


def as_toml(value: object) -> str:
    """Write one value in TOML's inline syntax."""
    if isinstance(value, dict):
        keys = (key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else as_toml(key) for key in value)
        return (
            "{ " + ", ".join(f"{k} = {as_toml(v)}" for k, v in zip(keys, value.values(), strict=True)) + " }"
        )
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def render_config(sections: dict[str, Guesses]) -> str:
    """Write the config's text, with each guess's reason as a comment."""
    lines = ["# Drafted by `vm init`. Settle any line marked CHECK, then try it with `vm validate`."]
    for section, entries in sections.items():
        lines += ["", f"[{section}]"] if section else [""]
        for option, guess in entries.items():
            setting = f"# {option} =" if guess.value is None else f"{option} = {as_toml(guess.value)}"
            why = " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", guess.why).split())
            lines.append(f"{setting:<40} # {'' if guess.is_sure else 'CHECK: '}{why}")
        for option, (example, why) in _EXAMPLES.get(section, {}).items():
            if option not in entries:
                lines.append(f"{f'# {option} = {as_toml(example)}':<40} # {why}")
    return "\n".join(lines) + "\n"
