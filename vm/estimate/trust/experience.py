"""The range of sensor levels that the measured wafers vouch for."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from vm.learn.arrays import Floats, Ints, Mask
from vm.learn.features.scaling import RobustScaler

_FAR = 4.0  # standard deviations beyond the range
_MOVED = 25.0  # what any move counts for, where the measured wafers all read the same
_COUNTER_LEEWAY = 6.0  # a counter is meant to grow
_MARGIN = 1.5  # on how far the measured wafers lie beyond each other


@dataclass(frozen=True)
class Experience:
    """The range ends at the second most extreme measured wafer, so that it takes two to widen it."""

    scaler: RobustScaler
    low: Floats
    high: Floats
    limits: Floats

    @classmethod
    def fit(cls, levels: Floats, regime: Ints, is_counter: Mask) -> Self:
        """Learn from two or more measured wafers."""
        scaler = RobustScaler.fit(levels, regime)
        z = np.sort(np.nan_to_num(scaler.transform(levels, regime), posinf=0, neginf=0), axis=0)
        experience = cls(scaler, z[1], z[-2], np.where(is_counter, _FAR * _COUNTER_LEEWAY, _FAR))
        # Where measured wafers themselves often lie far beyond the others, the held-out errors include that.
        usual = np.sort(experience.severity(levels, regime).max(axis=1, initial=0))[-2]
        return replace(experience, limits=experience.limits * max(_MARGIN * usual, 1))

    def severity(self, levels: Floats, regime: Ints) -> Floats:
        """How far each level lies beyond the range, as a multiple of its limit."""
        z = self.scaler.transform(levels, regime)
        beyond = np.fmax(np.fmax(z - self.high, self.low - z), 0)
        beyond[np.isinf(beyond) | ((self.low == self.high) & (beyond > 0))] = _MOVED
        return np.asarray(beyond / self.limits)
