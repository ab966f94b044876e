"""Co-training on the sensors themselves: views that usually agree teach one that has changed.

Each feature is regressed on the other sensors, which takes no measurement. If it then steps away from them by
itself, it was recalibrated, and the step is taken out. If it goes on disagreeing, or is lost, they stand in
for it. What the other sensors cannot predict, or show as well, is a change of the process, and is left alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.ndimage import correlate1d, maximum_filter1d

from vm.learn.arrays import Floats, Ints, Mask, Singles, evenly, members
from vm.learn.features.chain import Chain
from vm.learn.features.effects import evidence
from vm.learn.features.scaling import quantiles
from vm.learn.gp.levels import Levels
from vm.learn.inputs import ScaledWafers
from vm.learn.saved import Saved
from vm.learn.settings import Settings
from vm.learn.wafers import Wafers

WINDOW = 32  # the most runs on either side of a step
_WINDOWS = (2, 4, 8, 16, WINDOW)
_SAMPLE = 2000  # wafers
_FEWEST = 2 * WINDOW  # runs, to tell what is usual
_CLIP = 4.0  # standard deviations; a wilder reading must not set a slope
_LEAST_RIDGE = 0.02
_QUANTILE, _DEVIATIONS = 0.8, 1.28  # of a size, and how many standard deviations that is
_BY_CHANCE = 3.0  # standard deviations
_LEAST_SCALE = 0.02  # of the feature's own


@dataclass(frozen=True)
class Regression(Saved):
    """Ridge regressions of each feature on those of the other sensors."""

    slopes: Singles  # (predictors, predicted)
    unexplained: Singles  # the share of each feature's variance

    @classmethod
    def fit(cls, X: Singles, sensor: Ints) -> Self:
        """Learn from `X`, which is centred and may hold NaN."""
        X = np.nan_to_num(X[evenly(len(X), _SAMPLE)])
        scale = np.maximum(np.sqrt(np.mean(X.astype(float) ** 2, axis=0)), 1e-3)
        unit = (X / scale).clip(-_CLIP, _CLIP)
        ridge = _LEAST_RIDGE + X.shape[1] / len(X)
        precision = np.linalg.inv(unit.T @ unit / len(X) + ridge * np.eye(X.shape[1]))
        slopes = np.zeros_like(precision)
        for own in members(sensor).values():
            slopes[:, own] = -np.linalg.solve(precision[np.ix_(own, own)], precision[own]).T
            slopes[np.ix_(own, own)] = 0
        # Generalised cross-validation, since with few wafers the fit flatters itself.
        freedom = X.shape[1] - ridge * np.trace(precision)
        left = np.mean((unit - unit @ slopes) ** 2, axis=0) / max(1 - freedom / len(X), 1e-3) ** 2
        unexplained = np.minimum(left / np.maximum(np.mean(unit**2, axis=0), 1e-9) + ~unit.any(axis=0), 1)
        slopes *= (unexplained < 1) * scale / scale[:, None]
        return cls(slopes.astype(np.float32), unexplained.astype(np.float32))

    @classmethod
    def none(cls, count: int) -> Self:
        """Return regressions that predict nothing of so many features."""
        return cls(np.zeros((count, count), np.float32), np.ones(count, np.float32))

    def overruled(self, other: Self, features: Mask) -> Self:
        """Return these regressions, but the `other` ones for some `features`."""
        return type(self)(
            np.where(features, other.slopes, self.slopes),
            np.where(features, other.unexplained, self.unexplained),
        )

    def filled(self, scores: Singles, chain: Chain | None) -> Singles:
        """Fill the gaps in `scores` (wafers, scalings, features), also from any neighbours on the `chain`."""
        is_missing = np.isnan(scores)
        if not is_missing.any():
            return scores
        flat = scores.reshape(len(scores), -1)
        rough = chain.filled(flat).reshape(scores.shape) if chain else np.nan_to_num(scores)
        predicted = (rough.reshape(-1, len(self.slopes)) @ self.slopes).reshape(scores.shape)
        residuals = (scores - predicted).reshape(flat.shape)
        residuals = chain.filled(residuals) if chain else np.nan_to_num(residuals)
        return np.where(is_missing, predicted + residuals.reshape(scores.shape), scores)


@dataclass(frozen=True)
class Teacher(Saved):
    """It watches the features that the other sensors predict. Sizes are in each one's standard deviations."""

    settings: Settings
    watched: Ints
    slopes: Singles  # (features, watched): learned from changes, so that no earlier step has bent them
    agreement: Singles  # the share of each one's changes that they predict
    windows: Ints  # the number of runs on either side that shows a step in each best
    scales: Floats  # of usual differences: the residual's and the feature's across that window, and a jump's
    least_steps: Floats  # a sensor that often steps needs a larger step to be called recalibrated
    dismissed: Ints  # (steps, 2): the wafer's name and the watched feature, if the measurements found it real

    @classmethod
    def fit(
        cls, scaled: ScaledWafers, y: Floats, sensor: Ints, is_watched: Mask, settings: Settings
    ) -> Self | None:
        """Learn what is usual, or return None if there is too little to go by."""
        z = scaled.z
        if len(z) < _FEWEST:
            return None
        chain = scaled.wafers.tool_chain
        earlier = chain.earlier(np.arange(len(z)), np.array([settings.lag]))[:, 0]
        regression = Regression.fit(z - z[earlier], sensor)
        agreement = 1 - regression.unexplained
        watched = np.flatnonzero(is_watched & (agreement > settings.least_agreement))
        if not len(watched):
            return None
        slopes = regression.slopes[:, watched]
        residuals = _residuals(z, watched, slopes)
        by_window = np.array(
            [_scale(chain.differences(residuals, np.full(len(watched), runs))[0]) for runs in _WINDOWS]
        )
        windows = np.array(_WINDOWS)[by_window.argmin(axis=0)]
        own = _scale(chain.differences(z[:, watched], windows)[0])
        scales = np.array([by_window.min(axis=0), own, _scale(chain.steps(residuals))])
        lasting = chain.differences(residuals, np.maximum(windows, WINDOW // 2))[0]
        routine = np.sort(_peaks(np.nan_to_num(np.abs(lasting)), chain), axis=0)[-settings.routine_steps]
        least = np.maximum(settings.least_step, settings.beyond_routine * routine)
        teacher = cls(
            settings, watched, slopes, agreement[watched], windows, scales, least, np.zeros((0, 2), np.intp)
        )
        return replace(teacher, dismissed=teacher._real_steps(scaled, y))

    def steps(self, scaled: ScaledWafers) -> Singles:
        """Return each recalibration's size, at its first run. It depends on `2 * WINDOW` runs around."""
        settings = self.settings
        chain = scaled.wafers.tool_chain
        residuals = _residuals(scaled.z, self.watched, self.slopes)
        sizes, precision = chain.differences(residuals, self.windows)
        scores = np.nan_to_num(np.abs(sizes) * precision / self.scales[0])
        is_step = (scores > settings.step_significance) & (np.abs(sizes) > self.least_steps)
        is_step &= scores > settings.isolation * _nearby_most(scores.max(axis=1, keepdims=True), chain)
        steps = np.zeros(sizes.shape, np.float32)
        if not len(stepped := np.flatnonzero(is_step.any(axis=0))):
            return steps
        # The sensor itself must have made the step, at once, and for good.
        residuals, sizes, is_step = residuals[:, stepped], sizes[:, stepped], is_step[:, stepped]
        own = chain.differences(scaled.z[:, self.watched[stepped]], self.windows[stepped])[0]
        lasting = chain.differences(residuals, np.full(len(stepped), WINDOW // 2))[0]
        scales = self.scales[:, stepped]
        for size, share, scale in (
            (own, settings.step_tolerance, 2 * scales[1]),
            (chain.steps(residuals), settings.ramp_tolerance, scales[2]),
            (lasting, settings.step_tolerance, scales[0]),
        ):
            tolerance = np.maximum(share * np.abs(sizes), _BY_CHANCE * scale)
            is_step &= ~(np.abs(size - sizes) > tolerance)
        steps[:, stepped] = np.where(_peaks(scores[:, stepped] * is_step, chain) > 0, sizes, 0)
        for name, place in self.dismissed:
            steps[scaled.wafers.name == name, place] = 0
        return steps

    def offsets(self, wafers: Wafers, z: Sequence[Singles], steps: Singles, rows: Ints) -> Floats:
        """Return what to take off each watched feature at `rows`.

        The other arguments are of all the wafers. Their `z` comes in consecutive blocks.
        """
        offsets = np.zeros((len(rows), len(self.watched)))
        for tool, places in members(wafers.tool[rows]).items():
            peers = np.flatnonzero(wafers.tool == tool)
            if len(stepped := np.flatnonzero(steps[peers].any(axis=0))):
                order = np.argsort(wafers.time[peers], kind="stable")
                asked = np.argsort(order)[peers.searchsorted(rows[places])]
                peers = peers[order]
                residuals = _residuals(
                    np.concatenate(z)[peers], self.watched[stepped], self.slopes[:, stepped]
                )
                for own, column in zip(residuals.T, stepped, strict=True):
                    offsets[places, column] = _standing(own, steps[peers, column], self.settings)[asked]
        return offsets

    def taught(self, scaled: ScaledWafers, offsets: Floats) -> Singles:
        """Return the z-scores without the watched features' `offsets`, and NaN where one is unsound.

        An unsound sensor no longer moves with the others, as when it is stuck or rescaled.
        """
        settings = self.settings
        z = scaled.z.copy()
        z[:, self.watched] -= offsets
        close = np.flatnonzero(self.agreement > settings.close_agreement)
        if len(close):
            chain = scaled.wafers.tool_chain
            jumps = chain.steps(_residuals(z, self.watched[close], self.slopes[:, close]))
            errors = np.nan_to_num(np.abs(jumps) / self.scales[2, close])
            worst = chain.nearby_means(errors.clip(max=2 * settings.disagreement), WINDOW)
            is_unsound = (worst > settings.disagreement) & (
                worst > settings.isolation * worst.max(axis=1, keepdims=True)
            )
            if len(suspects := np.flatnonzero(is_unsound.any(axis=0))):
                means = chain.nearby_means(errors, WINDOW // 4)
                limit = np.maximum(settings.disagreement / 2, settings.isolation * means.max(axis=1))
                is_unsound = chain.nearby_means(is_unsound[:, suspects], WINDOW) > 0
                is_unsound &= means[:, suspects] > limit[:, None]
                columns = self.watched[close[suspects]]
                z[:, columns] = np.where(is_unsound, np.nan, z[:, columns])
        return z

    def _real_steps(self, scaled: ScaledWafers, y: Floats) -> Ints:
        """Return the steps that enough measurements have followed, and that they do not show to be false."""
        settings = self.settings
        rows = np.flatnonzero(~np.isnan(y))[-settings.batch :]
        wafers = scaled.wafers
        z = np.nan_to_num(scaled.z[rows]).astype(float)
        target = Levels.fit(y[rows], wafers.regime[rows]).standardise(y[rows], wafers.regime[rows])
        steps = self.steps(scaled)
        real = []
        before = None  # the evidence for `z`
        for row, place in zip(*np.nonzero(steps), strict=True):
            is_after = (wafers.time[rows] >= wafers.time[row]) & (wafers.tool[rows] == wafers.tool[row])
            if is_after.sum() >= settings.measured_since:
                corrected = z.copy()
                corrected[is_after, self.watched[place]] -= steps[row, place]
                before = evidence(wafers[rows], z, target, settings) if before is None else before
                after = evidence(wafers[rows], corrected, target, settings)
                if after - before > settings.step_evidence:
                    z, before = corrected, after
                else:
                    real.append((wafers.name[row], place))
        return np.array(real, np.intp).reshape(-1, 2)


def _standing(residuals: Floats, steps: Singles, settings: Settings) -> Floats:
    """Add up one sensor's steps on one tool, each for as long as the sensor stays away from the others.

    A step that fades, or that only brings the sensor back to them, was the process's own.
    """
    offsets = np.zeros(len(steps))
    for start in np.flatnonzero(steps).tolist():
        offset = offsets[start] + steps[start]
        offsets[start:] = 0
        before = (residuals[:start] - offsets[:start])[-settings.usual_runs :]
        before = before[~np.isnan(before)]
        wander = before.std(ddof=1) if len(before) > 1 else 0
        # A step back undoes a step, although their sizes were estimated apart.
        if abs(offset) > max(settings.least_step, settings.beyond_wander * wander):
            shares = (residuals[start:] - (np.median(before) if len(before) else np.nan)) / offset
            surplus = np.where(np.isnan(shares), 0, shares - settings.fading)
            has_faded = correlate1d(surplus, np.ones(settings.fading_runs), mode="constant") < 0
            offsets[start:] = offset * ~np.logical_or.accumulate(has_faded)
    return offsets


def _nearby_most(values: Floats, chain: Chain) -> Floats:
    return np.asarray(maximum_filter1d(values[chain.order], 2 * WINDOW + 1, axis=0)[chain.place])


def _peaks(values: Floats, chain: Chain) -> Floats:
    """Keep each value that is the largest within `WINDOW` runs, and zero the rest."""
    return np.where(values == _nearby_most(values, chain), values, 0)


def _residuals(z: Singles, watched: Ints, slopes: Singles) -> Floats:
    return np.asarray(z[:, watched] - np.where(np.isnan(z), 0, z) @ slopes, float)


def _scale(values: Floats) -> Floats:
    """Return a robust standard deviation of each column about zero."""
    sizes = quantiles(np.abs(values[evenly(len(values), _SAMPLE)]), np.array([_QUANTILE]))[0]
    return np.asarray(np.maximum(np.nan_to_num(sizes / _DEVIATIONS, nan=np.inf), _LEAST_SCALE))
