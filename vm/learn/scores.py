"""Sensor readings as normal scores within each regime, whatever their units and tails."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from vm.learn.arrays import Floats, Ints
from vm.learn.wafers import members

BROKEN = 25.0  # a score beyond this is no reading of the process
_FEWEST_RUNS = 20  # a smaller regime takes its centre from its own runs and its shape from all
_KNOTS = 13
_JITTER = 1e-9  # relative differences below this are rounding


@dataclass(frozen=True)
class Curve:
    """For each feature, a piecewise-linear map from quantiles to the scores of a normal distribution."""

    marks: Floats  # (knots,)
    quantiles: Floats  # (knots, features)

    @classmethod
    def learn(cls, X: Floats) -> Self:
        # Stopping short of the extremes keeps a lone wild reading from defining what is usual.
        reach = np.clip(-ndtri(min(2 / len(X), 0.5)), 1.0, 3.0)
        marks = np.linspace(-reach, reach, _KNOTS)
        ordered, known = np.sort(X, axis=0), (~np.isnan(X)).sum(axis=0)
        places = np.round(ndtr(marks)[:, None] * np.maximum(known - 1, 0)).astype(int)
        return cls(marks, np.take_along_axis(ordered, places, axis=0))

    def __call__(self, X: Floats) -> tuple[Floats, Floats]:
        """The score up to the outermost knots, and how much further out the reading lies."""
        low, high, step = self.quantiles[0], self.quantiles[-1], self.marks[1] - self.marks[0]
        size = np.maximum(np.abs(low), np.abs(high))
        least = np.maximum(_JITTER * size, 1e-100)
        middles = (self.quantiles[1:] + self.quantiles[:-1]) / 2
        widths = np.maximum(np.diff(self.quantiles, axis=0), least)  # tied knots make a step
        varies = high - low > 100 * least
        inner = np.zeros_like(X)
        for middle, width in zip(middles, widths, strict=True):
            ramp = (X - middle) / width
            inner += ramp.clip(-0.5, 0.5, out=ramp)
        # Heavy tails go on as flat as they end, and a constant is judged by its own size.
        usual = np.where(varies, (high - low) / len(widths), np.where(size > 0, 0.05 * size, np.inf))
        below, above = np.maximum(widths[:2].mean(axis=0), usual), np.maximum(widths[-2:].mean(axis=0), usual)
        beyond = np.maximum(X - high, 0) / above - np.maximum(low - X, 0) / below
        return step * inner * varies, step * beyond


@dataclass(frozen=True)
class NormalScores:
    """A `Curve` for each regime. The scores in a regime that was never seen are all NaN."""

    curves: dict[int, Curve]

    @classmethod
    def learn(cls, X: Floats, regime: Ints) -> Self:
        rows = members(regime)
        curves = {label: Curve.learn(X[own]) for label, own in rows.items() if len(own) >= _FEWEST_RUNS}
        if small := rows.keys() - curves.keys():
            centred = np.empty_like(X)
            with warnings.catch_warnings(
                action="ignore", category=RuntimeWarning
            ):  # a feature may be all NaN
                centres = {label: np.nanmedian(X[own], axis=0) for label, own in rows.items()}
            for label, own in rows.items():
                centred[own] = X[own] - centres[label]
            shape = Curve.learn(centred)
            curves |= {label: Curve(shape.marks, shape.quantiles + centres[label]) for label in small}
        return cls(curves)

    def of(self, features: Ints) -> Self:
        """The scores of some features only."""
        return type(self)(
            {label: Curve(c.marks, c.quantiles[:, features]) for label, c in self.curves.items()}
        )

    def __call__(self, X: Floats, regime: Ints) -> tuple[Floats, Floats]:
        """As `Curve` gives them, except that a broken reading has no score."""
        inner, beyond = np.full_like(X, np.nan), np.full_like(X, np.nan)
        for label, rows in members(regime).items():
            if label in self.curves:
                inner[rows], beyond[rows] = self.curves[label](X[rows])
        inner[np.abs(beyond) > BROKEN] = np.nan
        # Rounded, so that a change of units leaves them identical.
        return inner.round(6, out=inner), beyond.round(6, out=beyond)
