"""The model's standard deviation, widened where the process is noisier and where nothing is measured."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vm.estimate.trust.levels import cached_by_content
from vm.history.blind_spots import BlindSpot, is_blind
from vm.history.window import Window
from vm.learn.arrays import Floats, Ints
from vm.learn.model import Prediction
from vm.learn.noise import NoiseModel

_NEW_REGIME = 1.5  # with so many measurements in a regime, doubt about its scale doubles the variance

_fit_noise = cached_by_content(NoiseModel.fit)


def with_noise(
    window: Window, y: Floats, held_out: Prediction, asked: Ints, prediction: Prediction
) -> tuple[Prediction, Prediction]:
    """Scale the standard deviations of the measured and the asked runs by what the held-out errors show.

    They can show little of a regime with few measurements, which is allowed for.
    """
    measured = np.flatnonzero(~np.isnan(y))
    counts = np.bincount(window.regime, ~np.isnan(y))
    doubt = np.sqrt(1 + _NEW_REGIME / np.maximum(counts, 1)) / np.sqrt(1 + _NEW_REGIME / counts.max())

    def described(rows: Ints, predicted: Prediction) -> Floats:
        return np.column_stack([window.basics.X[rows], predicted.estimate])

    noise = _fit_noise(described(measured, held_out), (y[measured] - held_out.estimate) / held_out.std)
    factors = noise.factors(described(asked, prediction))
    factors[~np.isnan(y[asked])] = noise.held_out[np.isin(measured, asked)]
    return (
        replace(held_out, std=held_out.std * noise.held_out * doubt[window.regime[measured]]),
        replace(prediction, std=prediction.std * factors * doubt[window.regime[asked]]),
    )


def with_blind_spots(
    window: Window, y: Floats, spots: Sequence[BlindSpot], asked: Ints, prediction: Prediction
) -> Prediction:
    """Raise the variance in the blind spots towards that of the process, as if there were no model.

    It goes as far as their share of the runs: the larger that is, the more the measured are the exception.
    """
    if not spots:
        return prediction
    is_within = is_blind(spots, len(y))
    variance = prediction.std**2
    gap = np.maximum(_process_variance(y, window.regime) - variance, 0)
    is_widened = is_within[asked] & np.isnan(y[asked])
    return replace(prediction, std=np.sqrt(variance + is_widened * is_within.mean() * gap))


def _process_variance(y: Floats, regime: Ints) -> float:
    """Return the pooled variance of the measurements within their regimes."""
    values = y[~np.isnan(y)]
    _, place, counts = np.unique(regime[~np.isnan(y)], return_inverse=True, return_counts=True)
    deviations = values - (np.bincount(place, values) / counts)[place]
    return float(deviations @ deviations / max(len(values) - len(counts), 1))
