"""What is said before there are measurements enough for a model: the mean so far."""

from typing import Any

import numpy as np
import pandas as pd

from vm.estimate.trust import TrustFlag
from vm.history.window import Window
from vm.learn.arrays import Floats, Ints
from vm.learn.model import FEWEST_MEASUREMENTS
from vm.schemas.results import NO_MAP

_BLANK = dict.fromkeys(["lower", "upper", "spread", "out_of_spec"], np.nan) | {"drivers": "", "model": ""}


def fallback(window: Window, y: Floats, asked: Ints) -> tuple[dict[str, Any], list[TrustFlag]]:
    """Return the estimates, which are NaN without another run's measurement, and why they are no better."""
    mean = mean_of_others(y, [window.regime, window.runs["context"].to_numpy()])[asked]
    lack = f"too few measurements ({np.count_nonzero(~np.isnan(y))} of {FEWEST_MEASUREMENTS})"
    flags = [
        TrustFlag(np.isnan(mean), "too few measurements: none from another run"),
        TrustFlag(
            ~np.isnan(mean), f"{lack if window.columns else 'no sensor readings'}: this is the mean so far"
        ),
    ]
    return {"estimate": mean, "baseline": mean} | _BLANK | NO_MAP, flags


def mean_of_others(y: Floats, groups: list[np.ndarray]) -> Floats:
    """Return the mean of the other measurements in the first of `groups` that has any, or else of all."""
    mean = np.full(len(y), np.nan)
    is_measured = ~np.isnan(y)
    for group in [*groups, np.zeros(len(y))]:
        codes = pd.factorize(group)[0]
        total, count = (np.bincount(codes, part)[codes] - part for part in (np.nan_to_num(y), is_measured))
        np.divide(total, count, out=mean, where=np.isnan(mean) & (count > 0))
    return mean
