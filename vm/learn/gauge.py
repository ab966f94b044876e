"""Readings in standard deviations from the usual, however far out. Normal scores draw their tails in."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np

from vm.learn.arrays import Floats, Ints, Mask
from vm.learn.chain import Chain
from vm.learn.scores import BROKEN
from vm.learn.signals import NEARBY
from vm.learn.wafers import Wafers, members

FAR = 4.0  # standard deviations
_RARE = 0.005  # a feature that is half as far again on more wafers than this is glitchy
_FEWEST, _FEWEST_IN_LARGEST = 20, 60  # wafers in a regime, for its spread and for the tails to be known
_ALIKE = 1.5  # a regime's spread within this factor of the usual one may differ by chance


@dataclass(frozen=True)
class Gauge:
    """Measures the features at `columns` against their regime's median and spread."""

    columns: Ints
    rulers: dict[int, Floats]  # for each regime, the medians and the standard deviations
    gap: float  # the typical one between runs; 0 if no wafer may see another

    @classmethod
    def learn(cls, wafers: Wafers, columns: Ints, gap: float) -> Self:
        regimes = {label: rows for label, rows in members(wafers.regime).items() if len(rows) >= _FEWEST}
        if not len(columns) or max(map(len, regimes.values()), default=0) < _FEWEST_IN_LARGEST:
            return cls(columns[:0], {}, gap)
        X, marks = wafers.X[:, columns], [0.106, 0.5, 0.894]  # 1.25 standard deviations apart
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a feature may be all NaN
            quantiles = [np.nanquantile(X[rows], marks, axis=0) for rows in regimes.values()]
            low, middle, high = np.stack(quantiles, axis=1)
            spread = np.where(high - low > 1e-9 * np.abs(middle), (high - low) / 2.5, np.nan)
            usual = np.sqrt(np.nanmean(spread**2, axis=0))
        spread = np.where(is_alike(spread, usual), usual, spread)
        return cls(columns, dict(zip(regimes, np.stack([middle, spread], axis=1), strict=True)), gap)

    def read(self, wafers: Wafers) -> tuple[Floats, Floats]:
        """Each wafer's readings, and the mean of its neighbours', where one far out counts as the median.

        A reading is NaN where it is missing or broken, or its regime is hardly known.
        """
        X, readings = wafers.X[:, self.columns], np.full((len(wafers), len(self.columns)), np.nan)
        for label, rows in members(wafers.regime).items():
            if label in self.rulers:
                readings[rows] = (X[rows] - self.rulers[label][0]) / self.rulers[label][1]
        readings = np.where(np.abs(readings) < FAR + BROKEN, readings.round(6), np.nan)
        if not self.gap or not readings.size:
            return readings, np.zeros_like(readings)
        own = np.column_stack([np.where(np.abs(readings) < FAR, readings, 0), np.ones(len(wafers))])
        others = Chain(wafers.time / self.gap, wafers.regime).total(own, NEARBY) - own
        return readings, others[:, :-1] / (others[:, -1:] + 1e-6)


def is_steady(readings: Floats) -> Mask:
    """The features that are seldom far out, so that their tails may be taken at face value."""
    return np.asarray((np.abs(readings) > 1.5 * FAR).sum(axis=0) <= _RARE * len(readings) + 2)


def is_alike(spread: Floats | float, usual: Floats | float) -> Mask:
    return np.asarray(np.abs(np.log(spread / usual)) < np.log(_ALIKE))
