"""Two scalings of each reading: one that draws its tails in, and one that largely keeps them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from vm.learn.arrays import Floats, Ints, Singles, evenly
from vm.learn.features.pooling import ANY_REGIME, pooled, with_default
from vm.learn.features.scaling import RobustScaler, quantiles
from vm.learn.saved import Saved

_KNOTS = 13
_SAMPLE = 1000  # wafers, for the means and standard deviations
_BLOCK = 100_000  # readings that stay in the cache
_BROKEN = 10.0  # times the outermost usual z-score; a reading beyond is no reading of the process
_BEND = 3.0  # the z-score from which the soft score grows only as its logarithm


@dataclass(frozen=True)
class Scores(Saved):
    """Both scalings start from robust z-scores within each regime, and have a variance near 1."""

    scaler: RobustScaler
    knots: Singles  # (knots, features): the z-scores at evenly spaced quantiles of a normal distribution
    moments: Singles  # (mean and standard deviation, normal and soft, 1, features)

    @classmethod
    def fit(cls, X: Floats, regime: Ints, order: Ints | None = None) -> Self:
        """Learn both scalings. `order` gives the rows in process order, where that is known."""
        scaler = RobustScaler.fit(X, regime)
        scaler = scaler if order is None else pooled(scaler, X, regime, order)
        scaler = with_default(scaler)
        z = np.nan_to_num(scaler.transform(X, regime), nan=np.nan, posinf=np.nan, neginf=np.nan)
        # Stopping short of the extremes keeps a lone wild reading from defining what is usual.
        reach = np.clip(-ndtri(min(2 / len(X), 0.5)), 1.0, 3.0)
        marks = np.nan_to_num(quantiles(z, ndtr(np.linspace(-reach, reach, _KNOTS)), is_exact=True))
        knots: Singles = marks.clip(-1e9, 1e9).astype(np.float32)
        raw = _both(_unbroken(z[evenly(len(z), _SAMPLE)], knots), knots)
        count = np.maximum((~np.isnan(raw)).sum(axis=1, keepdims=True), 1)
        mean = np.nansum(raw, axis=1, keepdims=True, dtype=float) / count
        std = np.sqrt(np.nansum((raw - mean) ** 2, axis=1, keepdims=True) / count)
        return cls(scaler, knots, np.array([mean, np.maximum(std, 0.3)], np.float32))

    def known(self, regime: Ints) -> Ints:
        """Return the regimes, with `ANY_REGIME` for each that came after the fit."""
        return np.where(np.isin(regime, self.scaler.regimes), regime, ANY_REGIME)

    def z(self, X: Floats, regime: Ints) -> Singles:
        """Return z-scores, with NaN where a reading is missing or broken, or says nothing in a new regime."""
        return _unbroken(self.scaler.transform(X, self.known(regime)), self.knots)

    def normal_and_soft(self, z: Singles) -> Singles:
        """Return normal scores, and z-scores through an inverse hyperbolic sine: (2, wafers, features)."""
        return np.asarray((_both(z, self.knots) - self.moments[0]) / self.moments[1])

    def transform(self, X: Floats, regime: Ints) -> Floats:
        """Return normal scores, with 0 for a missing reading: inputs for any regressor."""
        return self._standardised(_normal(self.z(X, regime), self.knots), 0)

    def soft(self, X: Floats, regime: Ints) -> Floats:
        """Return soft z-scores, with 0 for a missing reading. Unlike ranks, they keep a line straight."""
        return self._standardised(_soft(self.z(X, regime)), 1)

    def beside(self, other: Self) -> Self:
        """Return the scaling of these columns and then of others, which was learned on the same wafers."""
        centres = np.hstack([self.scaler.centres, other.scaler.centres])
        scaler = RobustScaler(
            self.scaler.regimes, centres, np.hstack([self.scaler.scales, other.scaler.scales])
        )
        moments = np.concatenate([self.moments, other.moments], axis=-1)
        return type(self)(scaler, np.hstack([self.knots, other.knots]), moments)

    def select(self, columns: Ints) -> Self:
        return type(self)(self.scaler.select(columns), self.knots[:, columns], self.moments[..., columns])

    def _standardised(self, raw: Singles, scaling: int) -> Floats:
        mean, std = self.moments[:, scaling]
        return np.where(np.isnan(raw), 0, (raw - mean) / std).astype(float)


def _unbroken(z: Floats, knots: Singles) -> Singles:
    limit = _BROKEN * np.maximum(np.abs(knots[[0, -1]]).max(axis=0), _BEND)
    return np.where(np.abs(z) <= limit, z, np.nan).astype(np.float32)


def _both(z: Singles, knots: Singles) -> Singles:
    return np.array([_normal(z, knots), _soft(z)])


def _normal(z: Singles, knots: Singles) -> Singles:
    middles = (knots[1:] + knots[:-1]) / 2
    widths = np.maximum(np.diff(knots, axis=0), 1e-5)
    normal = np.zeros_like(z)
    count = max(_BLOCK // (z.shape[1] * len(middles)), 1)
    for start in range(0, len(z), count):  # a ramp between each two knots; tied ones make a step
        ramps = z[start : start + count] - middles[:, None]
        ramps /= widths[:, None]
        normal[start : start + count] = ramps.clip(-0.5, 0.5, out=ramps).sum(axis=0)
    return np.asarray(normal / 2)


def _soft(z: Singles) -> Singles:
    size = np.abs(z) / np.float32(_BEND)  # NumPy's own arcsinh takes ten times as long
    return np.asarray(np.copysign(_BEND * np.log(size + np.sqrt(size * size + 1)), z))
