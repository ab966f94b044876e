"""Conformal intervals: the model's spread, stretched to cover its recent out-of-sample errors."""

from dataclasses import dataclass
from math import ceil

import numpy as np

from vm.config import Spec
from vm.learn.arrays import Floats

_RECENT = 250  # errors; older ones are forgotten, so that the intervals follow drift


@dataclass(frozen=True)
class Calibration:
    """Errors divided by the spread that the model gave them, oldest first."""

    errors: Floats
    is_recent_only: bool = True

    @property
    def sizes(self) -> Floats:
        return np.sort(np.abs(self.errors[-_RECENT:] if self.is_recent_only else self.errors))

    def stretch(self, coverage: float) -> float:
        """The half-width in spreads; NaN where the errors are too few to promise `coverage`."""
        sizes = self.sizes
        rank = ceil(round((len(sizes) + 1) * coverage, 9))
        return float(sizes[rank - 1]) if rank <= len(sizes) else np.nan

    def out_of_spec(self, estimate: Floats, spread: Floats, spec: Spec) -> Floats:
        """The share of those errors, taken with either sign, that would carry each wafer past a limit."""
        sizes = self.sizes
        errors = np.concatenate([-sizes[::-1], sizes])
        below = np.searchsorted(errors, (spec.lower - estimate) / spread)
        above = len(errors) - np.searchsorted(errors, (spec.upper - estimate) / spread, "right")
        return np.asarray((below + above + 0.5) / (len(errors) + 1))
