"""A straight-line account of the estimates, to say which features moved them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import solve

from vm.learn.arrays import Floats
from vm.learn.gaussian import GaussianProcess
from vm.learn.member import Sample
from vm.learn.signals import Signals

_RIDGES = (0.5, 30.0)  # times the number of features; neighbours' slopes are easily confounded with drift


@dataclass(frozen=True)
class Drivers:
    """The standardised target per unit of each feature's score, on the wafer and on those around it."""

    own: Floats
    of_neighbours: Floats

    @classmethod
    def learn(cls, sample: Sample, process: GaussianProcess) -> Self:
        signals = sample.signals
        values = np.where(np.isnan(sample.y), sample.estimates(process), sample.target)
        X, features = np.hstack([signals.layers[:, 0], signals.surroundings]), signals.layers.shape[2]
        X -= X.mean(axis=0)
        penalty = features * np.diag(np.repeat(_RIDGES, features))
        return cls(*np.split(solve(X.T @ X + penalty, X.T @ values, assume_a="pos"), 2))

    def effects(self, signals: Signals) -> Floats:
        """What each feature adds to each wafer's estimate."""
        return self.own * signals.layers[:, 0] + self.of_neighbours * signals.surroundings
