"""The names of process steps and runs, in the forms that Prefect is given."""

import hashlib
import re


def slug(name: str) -> str:
    """Lower-case letters, digits and dashes. A name that had to change gets a hash, to stay distinct."""
    plain = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")
    if plain == name:
        return name
    return f"{plain or 'step'}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def label(name: str) -> str:
    """The name without the five characters that a deployment's may not have."""
    return re.sub(r"[/%&<>]", "-", name)


def with_progress(run_name: str, progress: str) -> str:
    return f"[{progress}] {run_name}"  # in front, since the UI cuts a long title short


def without_progress(run_name: str) -> str:
    return re.sub(r"^\[[^][]*: [\d,]+ of [^][]*\] ", "", run_name)
