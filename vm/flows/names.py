"""The names of process steps and runs, in the forms that Prefect is given."""

import hashlib
import re
from datetime import datetime


def slug(name: str) -> str:
    """Return `name` in lower-case letters, digits and dashes, with a hash to keep a changed name distinct."""
    plain = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")
    if plain == name:
        return name
    return f"{plain or 'step'}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def deployment_name(name: str) -> str:
    """Return `name` without the five characters that Prefect refuses in a deployment's name."""
    return re.sub(r"[/%&<>]", "-", name)


def run_name_at(subject: str, time: datetime) -> str:
    return f"{subject} at {time:%Y-%m-%d %H:%M} UTC"


def with_progress(run_name: str, progress: str) -> str:
    return f"[{progress}] {run_name}"  # in front, since the UI cuts a long title short


def without_progress(run_name: str) -> str:
    return re.sub(r"^\[[^][]*: [\d,]+ of [^][]*\] ", "", run_name)
