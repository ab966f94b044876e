"""What is said before there are measurements enough for a model: the mean so far."""

import numpy as np
import pandas as pd

from vm.history.window import Window
from vm.learn.arrays import Floats, Ints
from vm.learn.model import FEWEST_MEASUREMENTS

_BLANK = dict.fromkeys(["lower", "upper", "spread", "out_of_spec"], np.nan) | {"drivers": "", "model": ""}


def fallback(window: Window, y: Floats, asked: Ints) -> pd.DataFrame:
    mean = mean_of_others(y, [window.regime, window.runs["context"].to_numpy()])[asked]
    count, is_refused = np.count_nonzero(~np.isnan(y)), np.isnan(mean)
    lack = f"too few measurements ({count} of {FEWEST_MEASUREMENTS})"
    reason = f"{lack if window.columns else 'no sensor readings'}: this is the mean so far"
    reasons = np.where(is_refused, "too few measurements: none from another run", reason)
    trust = np.where(is_refused, "none", "low")
    return pd.DataFrame({"estimate": mean, "baseline": mean, "trust": trust, "reason": reasons} | _BLANK)


def mean_of_others(y: Floats, groups: list[np.ndarray]) -> Floats:
    """The mean of the other measurements in the first of `groups` that has any; else in all."""
    values, mean = pd.Series(y), pd.Series(np.nan, index=range(len(y)))
    for group in [*groups, np.zeros(len(y))]:
        own = values.groupby(group)
        count = own.transform("count") - values.notna()
        mean = mean.fillna((own.transform("sum") - values.fillna(0)) / count.where(count > 0))
    return np.asarray(mean)
