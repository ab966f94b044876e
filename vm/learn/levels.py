"""Where the target lies, and how much it varies, in each regime."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from vm.learn.arrays import Floats, Ints

_SCALE_DOUBT = 20  # measurements that a regime needs to have half a say in its own scale


@dataclass(frozen=True)
class Levels:
    """Means and standard deviations, shrunk towards those of all regimes. A new regime gets the latter."""

    overall: float
    within: float  # the pooled standard deviation inside a regime
    between: float  # that of the regimes' means
    means: dict[int, float]
    scales: dict[int, float]

    @classmethod
    def learn(cls, y: Floats, regime: Ints) -> Self:
        own = pd.Series(y).groupby(regime).agg(["mean", "var", "count"]).fillna(0)
        spare = own["count"] - 1
        least = (1e-9 * np.abs(y).max() or 1e-9) ** 2  # a constant target still needs a scale
        within = max((own["var"] @ spare) / spare.sum() if spare.any() else y.var(), least)
        excess = own["mean"].var() - (within / own["count"]).mean()
        between = max(excess, 0.3 * within) if len(own) > 1 else within
        weight = own["count"] / (own["count"] + within / between)
        # Regimes whose scales differ far beyond chance, as layers of different thickness do, keep their own.
        ratio = np.log(np.maximum(own["var"] / within, 1e-6))
        evidence = spare * np.maximum(ratio**2 * (spare > 2), 1)
        scales = np.sqrt(within * np.exp(ratio * evidence / (evidence + _SCALE_DOUBT)))
        means = y.mean() + weight * (own["mean"] - y.mean())
        return cls(
            float(y.mean()),
            float(np.sqrt(within)),
            float(np.sqrt(between)),
            means.to_dict(),
            scales.to_dict(),
        )

    def mean(self, regime: Ints) -> Floats:
        return _looked_up(self.means, regime, self.overall)

    def scale(self, regime: Ints) -> Floats:
        return _looked_up(self.scales, regime, self.within)

    def scaled(self, y: Floats, regime: Ints) -> Floats:
        """As `standardise`, but with the regimes' levels left in."""
        return ((y - self.overall) / self.scale(regime)).round(6)

    def standardise(self, y: Floats, regime: Ints) -> Floats:
        return ((y - self.mean(regime)) / self.scale(regime)).round(6)


def _looked_up(table: dict[int, float], regime: Ints, default: float) -> Floats:
    labels, places = np.unique(regime, return_inverse=True)
    return np.array([table.get(label, default) for label in labels.tolist()])[places]
