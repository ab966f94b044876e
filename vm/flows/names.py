"""A process step's name, in the forms that Prefect accepts."""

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
