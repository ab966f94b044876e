"""Guesses as a commented TOML file."""

import json
import re

from vm.onboarding.guess import Guesses

_OFFERS: dict[str, dict[str, tuple[object, str]]] = {
    "sensors": {
        "step": ("STEP", "traces are summarised per step"),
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


def as_toml(value: object) -> str:
    if isinstance(value, dict):
        keys = (key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else as_toml(key) for key in value)
        return (
            "{ " + ", ".join(f"{k} = {as_toml(v)}" for k, v in zip(keys, value.values(), strict=True)) + " }"
        )
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def rendered(sections: dict[str, Guesses]) -> str:
    lines = ["# Drafted by `vm init`. Settle any line marked CHECK, then try it with `vm validate`."]
    for section, entries in sections.items():
        lines += ["", f"[{section}]"] if section else [""]
        for option, guess in entries.items():
            setting = f"# {option} =" if guess.value is None else f"{option} = {as_toml(guess.value)}"
            why = " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", guess.why).split())
            lines.append(f"{setting:<40} # {'' if guess.is_sure else 'CHECK: '}{why}")
        for option, (example, why) in _OFFERS.get(section, {}).items():
            if option not in entries:
                lines.append(f"{f'# {option} = {as_toml(example)}':<40} # {why}")
    return "\n".join(lines) + "\n"
