"""A drafted setting."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Guess:
    """A config value, why it was chosen, and whether the user must check it. None is left to the user."""

    value: object
    why: str
    is_sure: bool = True


Guesses = dict[str, Guess]
