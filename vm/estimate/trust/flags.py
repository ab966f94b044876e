"""What a check finds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vm.learn.arrays import Floats, Mask

_MOST_NAMED = 3


class TrustFlag(NamedTuple):
    """A finding on some of the asked wafers."""

    is_raised: Mask
    reason: str | Sequence[str]  # one for all of them, or one for each
    is_harmless: Mask | bool = False  # where it is named, but leaves the trust as it is


def naming(
    fault: str, severity: Floats | Mask, sensors: np.ndarray, is_harmless: Mask | bool = False
) -> TrustFlag:
    """Flag the wafers with a `severity` of 1 or more, or true, in any column. Each gets its worst sensors."""
    is_raised, reasons = np.asarray((severity >= 1).any(axis=1)), []
    for row in severity[is_raised].astype(float):
        faulty = np.flatnonzero(row >= 1)
        names = list(dict.fromkeys(sensors[faulty[np.argsort(-row[faulty], kind="stable")]]))
        more = f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else ""
        reasons.append(f"{fault}: {', '.join(names[:_MOST_NAMED])}{more}")
    return TrustFlag(is_raised, reasons, is_harmless)
