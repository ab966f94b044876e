"""Wear counters: features that climb from run to run, and fall only when a part is replaced."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from vm.learn.arrays import Floats, Ints, Mask
from vm.learn.features.scaling import quantiles
from vm.learn.saved import Saved
from vm.learn.wafers import Wafers

_MOST_COUNTERS = 6
_LONG_LIFE = 100  # runs; replacing a part that lasts this long counts as maintenance


@dataclass(frozen=True)
class Counters(Saved):
    """Where the counters are among the features, and their usual range."""

    columns: Ints
    middle: Floats
    span: Floats  # signed: negative for a counter of life left
    is_long_lived: Mask

    @classmethod
    def fit(cls, wafers: Wafers, sensors: Ints) -> Self:
        """Find the counters: at most one for each of the `sensors`, and none that mirrors another."""
        steps = wafers.regime_chain.steps(wafers.X)
        rises = (steps > 0).sum(axis=0)
        falls = (steps < 0).sum(axis=0)
        moves = np.maximum(rises + falls, 1)
        lean = np.abs(rises - falls) / moves
        # Noise rises as often as it falls, to within a standard deviation of 1 / sqrt(3 * moves).
        candidates = np.flatnonzero(
            (lean > np.maximum(0.5, 2 / np.sqrt(moves))) & (moves > 0.3 * len(wafers))
        )
        X = wafers.X[:, candidates]
        low, middle, high = quantiles(X, np.array([0.05, 0.5, 0.95]))
        span = np.where(high > low, high - low, 1) * np.sign(rises - falls)[candidates]
        wear = np.nan_to_num((X - middle) / span).clip(-1, 1)

        chosen: list[int] = []
        for column in np.lexsort((wear.std(axis=0).round(9), -np.abs(rises - falls)[candidates])):
            is_new = sensors[candidates[column]] not in sensors[candidates[chosen]] and all(
                abs(np.corrcoef(wear[:, column], wear[:, other])[0, 1]) < 0.98 for other in chosen
            )
            if is_new and wear[:, column].std() > 0 and len(chosen) < _MOST_COUNTERS:
                chosen.append(int(column))
        columns = candidates[chosen]
        span = span[chosen]
        resets = is_reset(steps[:, columns] / span).sum(axis=0)
        return cls(columns, middle[chosen], span, resets * _LONG_LIFE <= len(wafers))

    def wear(self, X: Floats) -> Floats:
        """Return the counters, each scaled so that its usual range has length 1. A broken one is NaN."""
        wear = ((X[:, self.columns] - self.middle) / self.span).round(9)
        return np.where(np.abs(wear) < 5, wear, np.nan)


def is_reset(steps: Floats) -> Mask:
    """Whether a step in `wear` from one run to the next is a replaced part."""
    return steps < -0.25
