"""A straight-line account of the estimates. It explains them, and carries them past what was ever seen."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import solve

from vm.learn.arrays import Floats, Ints, Mask
from vm.learn.scores import BROKEN
from vm.learn.signals import Signals

_RIDGES = (0.5, 30.0)  # times the number of features; neighbours' slopes are easily confounded with drift
_FAR = 4.0  # the score at which a reading begins to count as an excursion
_RARE = 0.005  # a feature that is half as far again on more wafers than this is glitchy
_FEWEST = 60  # wafers in a regime, for its tails to be known
# Fitted slopes fall short of true ones, the neighbours' most, and to understate an excursion is worse.
_UNSHRUNK, _UNSHRUNK_NEIGHBOURS = 1.2, 2.5
_DOUBT = 15.0  # what measured excursions must outweigh to shorten the line


@dataclass(frozen=True)
class Slopes:
    """The standardised target per unit of each feature's score.

    A noisy sensor's own reading is discounted, and its neighbours' readings make up the rest. The two
    slopes together are the true one, which is what a reading far above the noise deserves.
    """

    own: Floats
    of_neighbours: Floats
    is_steady: Mask  # not glitchy, so that its tails may be taken at face value
    is_level: Mask
    sensor: Ints

    @classmethod
    def learn(cls, signals: Signals, estimates: Floats, sensor: Ints, is_level: Mask) -> Self:
        X = np.hstack([signals.layers[:, 0], signals.surroundings])
        X -= X.mean(axis=0)
        penalty = len(sensor) * np.diag(np.repeat(_RIDGES, len(sensor)))
        own, of_neighbours = np.split(solve(X.T @ X + penalty, X.T @ estimates, assume_a="pos"), 2)
        far_out = (np.abs(signals.straight) > 1.5 * _FAR).sum(axis=0)
        is_steady = (far_out <= _RARE * len(X) + 2) & (
            np.unique_counts(signals.regime).counts.max() >= _FEWEST
        )
        return cls(own, of_neighbours, is_steady, is_level, sensor)

    def effects(self, signals: Signals) -> Floats:
        """What each feature adds to each wafer's estimate, within experience."""
        return self.own * signals.layers[:, 0] + self.of_neighbours * signals.surroundings

    def excursions(self, signals: Signals, spread: Floats) -> Floats:
        """What each feature must add to that, where kernels and trees have levelled off.

        It takes a sensor's level far out, with an effect above `spread`. Anything less is mostly a glitch.
        """
        own, around = signals.layers[:, 0], signals.surroundings
        reading = np.where(self.is_steady & (np.abs(signals.straight) < 2 * BROKEN), signals.straight, own)
        whole = _UNSHRUNK * self.own + _UNSHRUNK_NEIGHBOURS * self.of_neighbours
        missed = whole * (reading - around) - self.own * (own - around)
        is_far = np.clip(np.abs(reading) - _FAR, 0, 1) * self.is_level
        of_far_sensors = missed * np.minimum(is_far @ (self.sensor[:, None] == self.sensor), 1)
        is_large = np.clip(2 * (np.abs(of_far_sensors.sum(axis=1)) / spread - 1), 0, 1)
        # A glitch in another sensor must not ride along.
        bounded = np.where(
            of_far_sensors != 0, missed, missed * np.minimum(1, _FAR / np.abs(reading).clip(1))
        )
        return np.asarray(bounded * is_large[:, None])


def excursion_share(excursions: Floats, residuals: Floats, spread: Floats, skill: float) -> float:
    """How much of an excursion to add.

    All of it where the model has `skill`, its R² within regimes, until measured wafers show an overshoot.
    """
    expected, seen = excursions / spread, residuals / spread
    prior = np.clip((skill - 0.15) / 0.2, 0, 1)
    return float(np.clip((expected @ seen + _DOUBT * prior) / (expected @ expected + _DOUBT), 0, 1))
