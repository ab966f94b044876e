"""Wafers whose sensors are far out. Kernels and trees level off there, so a straight line takes over."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from vm.learn import kernels
from vm.learn.arrays import Floats, Ints, Mask, evenly
from vm.learn.gauge import FAR, Gauge, is_alike, is_steady
from vm.learn.gaussian import GaussianProcess
from vm.learn.levels import Levels
from vm.learn.likelihood import Batch, invert, likeliest_weights
from vm.learn.signals import Preparation
from vm.learn.wafers import Columns, Wafers

_FEWEST_MEASURED, _MOST_MEASURED = 8, 600
_EXPECTED = (
    0.3,
    0.15,
    1.0,
    kernels.EXPECTED_NOISE,
)  # own readings, the tool's state, the circumstances, noise
_LEAST_SKILL = 0.2  # the line's leave-one-out R² within regimes
_LEAST_EFFECT = 0.75  # standard deviations of the target
_WITNESS = 3.0  # standard deviations, from which a second sensor bears out the first
_SIGNIFICANT, _SIGNIFICANT_ALONE = 1.75, 4.0  # standard errors
_MARGIN = 1.28  # standard errors that are added, since to understate an excursion is the worse mistake
_DOUBT = 6.0  # what measured excursions must outweigh to change the line
_LONGEST = 2.0  # how far they may lengthen it


@dataclass(frozen=True)
class Excursions:
    """The standardised target per unit of each reading, from a Bayesian linear regression.

    A noisy sensor's own reading is discounted, and its neighbours' readings make up the rest. The two
    slopes together are the true one, which is what a reading far above the noise deserves.
    """

    gauge: Gauge
    levels: Levels
    is_watched: Mask  # the features that may set off an excursion
    is_counter: Mask
    sensor: Ints
    slopes: Floats
    prior: Floats  # their variance before the measurements
    learned: Floats  # the part of their covariance that the measurements removed

    @classmethod
    def learn(
        cls,
        wafers: Wafers,
        y: Floats,
        columns: Columns,
        preparation: Preparation,
        *,
        process: GaussianProcess,
        relevance: Floats,
    ) -> Self:
        """`process` says what else moves the target, so that drift is not taken for a slope."""
        features = preparation.features[columns.is_level[preparation.features]]
        gauge = Gauge.learn(wafers, features, preparation.gap * preparation.has_graph)
        sensor = columns.sensor[gauge.columns]
        is_counter = np.isin(sensor, columns.sensor[preparation.counters.columns])
        readings, around = gauge.read(wafers)
        is_watched, is_measured = is_steady(readings) & ~is_counter, ~np.isnan(y)
        own = np.where(np.isnan(readings), around, readings.clip(-FAR, FAR))
        # Neighbours tell only of a sensor that drifts.
        drifts = ((own * around).sum(axis=0) / ((around**2).sum(axis=0) + 1e-9)).clip(0, 1)
        state = drifts * (3 * around + own) / 4

        # No wafer that may be found far out has a say, so none is estimated from its own measurement.
        rows = np.flatnonzero(is_measured & ~(_distances(readings, around) > FAR)[:, is_watched].any(axis=1))
        if not is_watched.any() or len(rows) < _FEWEST_MEASURED:
            nothing = np.zeros(len(is_watched))
            return cls(
                gauge, process.levels, nothing > 0, is_counter, sensor, nothing, nothing, np.diag(nothing)
            )

        levels = Levels.learn(y[rows], wafers.regime[rows])
        apart = {label: scale for label, scale in levels.scales.items() if not is_alike(scale, levels.within)}
        levels = replace(levels, scales=apart)
        rows, share = rows[evenly(len(rows), _MOST_MEASURED)], relevance[features] / relevance[features].sum()
        own, state = own[rows], state[rows]
        measured = replace(preparation, features=features[:1]).signals(wafers, rows)  # its layers go unused
        linear = [(inputs * share) @ inputs.T for inputs in (own, state)]
        others = [kernel for _, kernel in kernels.of_circumstances(measured, measured, kernels.Pairing())]
        batch = Batch(
            [*linear, np.tensordot(process.of_circumstances, others, 1), kernels.of_noise(measured)],
            kernels.of_level(levels, measured, measured, kernels.Pairing()),
            levels.scaled(y[rows], measured.regime),
        )
        weights = likeliest_weights([batch], _EXPECTED)
        precision, _ = invert(batch.covariance(weights))
        pull, shared = precision @ batch.values, (weights[0] * own + weights[1] * drifts * state) * share
        is_watched &= 1 - np.mean((pull / np.diag(precision)) ** 2) >= _LEAST_SKILL
        prior = (weights[0] + weights[1] * drifts**2) * share
        learned = shared.T @ precision @ shared
        return cls(gauge, levels, is_watched, is_counter, sensor, pull @ shared, prior, learned)

    def lifts(self, wafers: Wafers, y: Floats) -> tuple[Floats, Floats]:
        """What each of the gauge's columns adds to each wafer, and the standard error of their sum.

        Both are 0 unless a watched feature is far out, with an effect that is large and hardly in doubt.
        """
        lifts, errors = np.zeros((len(wafers), len(self.slopes))), np.zeros(len(wafers))
        if not self.is_watched.any():
            return lifts, errors
        readings, around = self.gauge.read(wafers)
        distances = _distances(readings, around) * self.is_watched
        rows = np.flatnonzero((distances > FAR).any(axis=1))
        # A glitch in another sensor must not ride along.
        moves = np.where(self.is_watched, readings[rows], readings[rows].clip(-FAR, FAR)) - around[rows]
        moves, distances = np.nan_to_num(moves) * ~self.is_counter, distances[rows]

        # The prior shrinks a move's effect towards 0. Undoing that leaves what the measurements alone say.
        parts, before = moves * self.slopes, moves**2 @ self.prior
        stretch = before / (np.einsum("ij,ij->i", moves @ self.learned, moves) + 1e-12)
        size, error = stretch * np.abs(parts.sum(axis=1)), np.sqrt(np.maximum(stretch - 1, 0) * before)
        is_real = size > error * _significance(distances, parts, self.sensor)
        is_real &= np.abs((parts * (distances > FAR)).sum(axis=1)) > _LEAST_EFFECT
        rows, parts, size, error = (own[is_real] for own in (rows, parts, size, error))

        parts *= ((size + _MARGIN * error) / np.abs(parts.sum(axis=1)))[:, None]
        parts *= _borne_out(parts, self.levels.standardise(y[rows], wafers.regime[rows]))[:, None]
        scale = self.levels.scale(wafers.regime[rows]) * (np.abs(parts.sum(axis=1)) > _LEAST_EFFECT)
        lifts[rows], errors[rows] = parts * scale[:, None], error * scale
        return lifts, errors


def _distances(readings: Floats, around: Floats) -> Floats:
    """From the regime's median or from the neighbours, whichever is further."""
    return np.nan_to_num(np.maximum(np.abs(readings), np.abs(readings - around)))


def _significance(distances: Floats, parts: Floats, sensor: Ints) -> Floats:
    """How many standard errors each effect needs.

    A near reading may be noise. A very far one, or one that no other sensor bears out, is mostly a glitch.
    """
    farthest, is_other = distances.max(axis=1), sensor != sensor[distances.argmax(axis=1), None]
    agrees = parts * parts.sum(axis=1, keepdims=True) > 0
    is_alone = ~(is_other & agrees & (distances > _WITNESS)).any(axis=1)
    alone, borne_out = np.maximum(_SIGNIFICANT_ALONE, farthest / 4), np.maximum(_SIGNIFICANT, farthest / 6)
    return np.asarray(np.maximum(np.where(is_alone, alone, borne_out), 13 / farthest))


def _borne_out(parts: Floats, seen: Floats) -> Floats:
    """For each excursion, the share of their size that other, measured ones in the same sensors showed."""
    measured, expected = np.flatnonzero(~np.isnan(seen)), parts.sum(axis=1)
    directions = parts / np.linalg.norm(parts, axis=1, keepdims=True)
    likeness = (directions @ directions[measured].T) ** 2
    likeness[measured, np.arange(len(measured))] = 0
    products, squares = (likeness @ (expected * own)[measured] for own in (seen, expected))
    return np.asarray(((products + _DOUBT) / (squares + _DOUBT)).clip(0, _LONGEST))
