"""The wafers of which the gauges cannot tell the truth."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from vm.estimate.trust import TrustFlag
from vm.history.window import Window
from vm.learn.arrays import Floats, Ints
from vm.schemas.inputs import ABOVE, BELOW

_FEWEST_IN_A_PILE = 4
_PILE = 3.0  # times the count of any other value


def gauge_flags(
    window: Window, screened: pd.DataFrame, asked: Ints, estimates: Mapping[str, Floats]
) -> list[TrustFlag]:
    """Flag the wafers beyond the gauges' range, and those whose level the results do not show."""
    is_usable = screened["reason"].to_numpy() == ""
    values, qualifiers, rows, errors, wafers = (
        screened[name].to_numpy()[is_usable]
        for name in ("value", "qualifier", "row", "gauge_error", "wafers")
    )
    flags = []
    distinct, counts = np.unique(values[qualifiers == ""], return_counts=True)
    for qualifier, sign, end, reach in ((ABOVE, 1, -1, "upper"), (BELOW, -1, 0, "lower")):
        limit = distinct[end]
        if len(bounds := sign * values[qualifiers == qualifier]):
            is_beyond = sign * estimates["estimate"] > max(bounds.min(), sign * limit)
            flags.append(TrustFlag(is_beyond, "beyond the gauge's range, so it is extrapolated"))
        elif limit and _is_pile(counts, end):  # a pile at 0 is the process's own
            is_beyond = sign * estimates[reach] >= sign * limit
            flags.append(
                TrustFlag(is_beyond, f"results pile up at {limit:g}, as at the end of a gauge's range")
            )
    if not (is_known := np.isfinite(errors)).all():
        regime, context = window.regime, window.runs["context"].to_numpy()
        is_doubtful = np.isin(regime[asked], np.setdiff1d(regime[rows], regime[rows[is_known]]))
        is_doubtful &= np.isin(context[asked], context[rows[is_known]])
        flags.append(
            TrustFlag(is_doubtful, "its gauge serves no other tool, so their offsets cannot be told apart")
        )
    if (wafers > 1).any():
        regime = window.regime
        is_mixed = pd.Series(regime).groupby(window.runs["lot"]).transform("nunique").to_numpy() > 1
        is_hidden = is_mixed[asked] & ~np.isin(regime[asked], regime[rows[(wafers == 1) | ~is_mixed[rows]]])
        flags.append(TrustFlag(is_hidden, "a lot's mean hides how its tools differ"))
    return flags


def _is_pile(counts: Ints, end: int) -> bool:
    """Return whether the value at one `end` is far commoner than all others, of which there are many."""
    others = np.delete(counts, end)
    return bool(
        len(others) >= 2 * _FEWEST_IN_A_PILE and counts[end] >= max(_FEWEST_IN_A_PILE, _PILE * others.max())
    )
