"""The measured wafers that a target's error is judged on, and what they show."""

from dataclasses import dataclass
from functools import cached_property
from math import isnan, nan
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

FEWEST_WAFERS = 10  # for a verdict or a grade
_PRIOR_COUNT = 4  # the prior that the model's variances are right weighs as much as this many errors


@dataclass(frozen=True)
class Gain:
    """A gain compares the estimate's and the baseline's errors on the same wafers."""

    count: int
    estimate_mse: float
    baseline_mse: float
    low: float  # the 95% interval of `share`; NaN with too few wafers
    high: float

    @property
    def share(self) -> float:
        """Return the share of the baseline's MSE that the estimate removes."""
        return 1 - self.estimate_mse / self.baseline_mse if self.baseline_mse else 0.0

    @property
    def verdict(self) -> str:
        if isnan(self.low):
            return "too early to tell"
        return "helps" if self.low > 0 else "hurts" if self.high < 0 else "no clear difference"


@dataclass(frozen=True, eq=False)
class Evidence:
    """Evidence is a set of estimates of one kind, each beside the measurement that it was made without."""

    kind: Literal["live", "replayed", "held-out"]
    rows: pd.DataFrame  # one or more, in process order
    series: str = ""  # of a replay
    unmeasured_variance: float = nan  # the model's mean variance on the unmeasured wafers

    @property
    def count(self) -> int:
        return len(self.rows)

    @property
    def first_at(self) -> pd.Timestamp:
        return self.rows["processed_at"].min()

    @property
    def last_at(self) -> pd.Timestamp:
        return self.rows["processed_at"].max()

    @cached_property
    def gain(self) -> Gain:
        return gain(self.rows["measured"], self.rows["estimate"], self.rows["baseline"])

    @property
    def rmse(self) -> float:
        return float(np.sqrt(self.gain.estimate_mse))

    @property
    def baseline_rmse(self) -> float:
        return float(np.sqrt(self.gain.baseline_mse))

    @cached_property
    def inflation(self) -> float:
        """Return the RMSE to expect on the unmeasured wafers, as a multiple of `rmse`.

        A few hard wafers, such as a new part's first, may carry most of the error and be missed by the
        sample. The model's variance tells of them, so it is the auxiliary variable of a ratio estimator.
        A mean of squares is skewed, and mostly falls short: half its relative variance is added, which
        makes it as likely to be too high as too low.
        """
        variance = self.rows["spread"].to_numpy() ** 2
        if not (self.unmeasured_variance > 0 and self.rmse > 0 and (variance > 0).all()):
            return 1.0
        count = variance.sum() ** 2 / (variance**2).sum()  # Kish's effective sample size
        ratio = (count * self.gain.estimate_mse / variance.mean() + _PRIOR_COUNT) / (count + _PRIOR_COUNT)
        squares = (self.rows["measured"] - self.rows["estimate"]).to_numpy() ** 2
        doubt = _variance_of_mean(squares / squares.mean() - variance / variance.mean())
        return float(np.sqrt(ratio * (1 + doubt / 2) * self.unmeasured_variance) / self.rmse)

    @property
    def expected_rmse(self) -> float:
        return self.inflation * self.rmse

    @property
    def expected_baseline_rmse(self) -> float:
        return self.inflation * self.baseline_rmse

    @property
    def coverage(self) -> float:
        """Return the share of the intervals that held their measurement; NaN without any."""
        bounded = self.rows.dropna(subset="lower")
        return float(bounded["measured"].between(bounded["lower"], bounded["upper"]).mean())


def gain(measured: pd.Series, estimate: pd.Series, baseline: pd.Series, weights: ArrayLike = 1) -> Gain:
    """Compare the errors of wafers in process order, with `weights` that have a mean of 1.

    The interval is from a circular block bootstrap, since neighbouring wafers' errors are correlated.
    """
    errors = np.array([estimate - measured, baseline - measured], dtype=float) ** 2 * np.asarray(weights)
    count = errors.shape[1]
    low = high = np.nan if count < FEWEST_WAFERS else 0.0
    if count >= FEWEST_WAFERS and errors[1].any():
        blocks, length = _block_sums(errors)
        starts = np.random.default_rng(0).integers(count, size=(1000, -(-count // length)))
        of_estimate, of_baseline = blocks[:, starts].sum(axis=2)
        low, high = np.quantile(1 - of_estimate / np.maximum(of_baseline, 1e-300), [0.025, 0.975])
    return Gain(count, float(errors[0].mean()), float(errors[1].mean()), float(low), float(high))


def _variance_of_mean(deviations: np.ndarray) -> float:
    """Return the variance of the mean of a correlated series, given its deviations from that mean."""
    blocks, length = _block_sums(deviations)
    return float(np.mean(blocks**2) / length / len(deviations))


def _block_sums(values: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the sum of the circular block that starts at each wafer, and the blocks' length."""
    length = round(values.shape[-1] ** (1 / 3))
    return np.sum([np.roll(values, -offset, axis=-1) for offset in range(length)], axis=0), length
