"""Conformal intervals: the model's spread, stretched to cover its recent out-of-sample errors."""

from dataclasses import dataclass
from math import ceil

import numpy as np
import pandas as pd

from vm.config import Limits
from vm.learn.arrays import Floats, Ints

RECENT = 300  # errors; a schedule forgets older ones, so that its intervals follow drift
_REGIME_DOUBT = 10  # errors that a regime needs to have half a say in its own width


@dataclass(frozen=True)
class Calibration:
    """The sizes of past errors, each in units of its wafer's spread times its regime's factor."""

    sizes: Floats  # ascending
    factors: pd.Series

    @classmethod
    def learn(cls, errors: Floats, regime: Ints) -> "Calibration":
        """`errors` are divided by the spread that the model gave them."""
        squares = pd.Series(errors**2)
        squares = squares.clip(upper=squares.quantile(0.97))
        squares = (squares / squares.mean()).fillna(1)
        own = squares.groupby(regime)
        factors = np.sqrt((own.sum() + _REGIME_DOUBT) / (own.size() + _REGIME_DOUBT))
        # An error must not shrink itself, so it is measured against the factor of the others.
        others = (own.transform("sum") - squares + _REGIME_DOUBT) / (
            own.transform("size") - 1 + _REGIME_DOUBT
        )
        return cls(np.sort(np.abs(errors) / np.sqrt(others.to_numpy())), factors)

    def widened(self, spread: Floats, regime: Ints) -> Floats:
        return np.asarray(spread * self.factors.reindex(regime, fill_value=1.0).to_numpy())

    def stretch(self, coverage: float) -> float:
        """The half-width in widened spreads; NaN where the errors are too few to promise `coverage`."""
        rank = round((len(self.sizes) + 1) * coverage, 9)
        if ceil(rank) > len(self.sizes):
            return np.nan
        return float(np.interp(rank, np.arange(1, len(self.sizes) + 1), self.sizes))

    def out_of_spec(self, estimate: Floats, widened: Floats, spec: Limits) -> Floats:
        """The share of past errors, taken with either sign, that would carry each wafer past a limit."""
        errors = np.concatenate([-self.sizes[::-1], self.sizes])
        below = np.searchsorted(errors, (spec.lower - estimate) / widened)
        above = len(errors) - np.searchsorted(errors, (spec.upper - estimate) / widened, "right")
        return np.asarray((below + above + 0.5) / (len(errors) + 1))
