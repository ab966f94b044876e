"""The level of each context, which a chart takes away so that products far apart share one scale."""

from typing import NamedTuple

import numpy as np
import pandas as pd

__all__ = ["Levels", "levels_of"]

_FAR_APART = 15  # median absolute deviations, or ten standard deviations


class Levels(NamedTuple):
    name: str
    by_context: pd.Series


def levels_of(estimates: pd.DataFrame) -> Levels | None:
    """Return the levels of one target's contexts, unless a chart can do without. The rows have limits."""
    values = estimates["measured"].fillna(estimates["estimate"])
    by_context = values.groupby(estimates["context"])
    medians = by_context.median().dropna()
    usual = (values - by_context.transform("median")).abs().median()
    if not medians.max() - medians.min() > _FAR_APART * usual:
        return None
    centres = ((estimates["lsl"] + estimates["usl"]) / 2).groupby(estimates["context"]).median()
    if np.isfinite(centres).all():
        return Levels("its spec's centre", centres)
    return Levels("its context's median", medians)
