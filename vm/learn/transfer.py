"""What the targets that are often measured say of one that is seldom measured.

A small Gaussian process learns the rare target from the others, as co-kriging does (Kennedy and O'Hagan,
2000). It learns from values near their measurements, which show the relation best. It is asked, and its
errors are taken, only at their estimates, which mean the same for a measured wafer as for any other. It also
borrows the closest target's kernel, since many measurements show better than few which sensors and lags
matter.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from scipy.special import expit, logsumexp, ndtri, softmax

from vm.learn.arrays import Floats, Ints, Rows, members
from vm.learn.gp.levels import unwarp, warp
from vm.learn.threads import without_library_threads

# The hyperparameters that are averaged over. Variances are multiples of the noise.
_LINE = (0.1, 1.0, 10.0, 100.0)
_CURVE = (0.3, 3.0, 30.0)
_REST = ((0.0, 0.0), (2.0, 0.0), (0.0, 3.0), (0.0, 20.0))  # of the drift, and of the borrowed kernel
_REGIME = (0.3, 100.0)
_LEVEL = 100.0
_OF_CONTEXT = 3  # the first kernels, which take nothing of the other targets
_BORROWED = 3  # the kernel after them
_SKEWS = (-0.6, 0.0, 0.6)
_CURVE_LENGTH = 2.0  # normal scores
_DRIFT_LENGTH = 100.0  # typical gaps
_TEMPER = 0.5  # of the evidence, since none of these models is true

_TOWARD_MEASURED = 0.7  # the share of the way from another target's estimate to its noisy measurement
_MOST_RELATED = 3  # targets; the rest are left out, so that the cost does not grow with their number
_MOST_LEARNED = 120  # the newest measurements
_LEAST_PROBABILITY = 0.3  # of a relation, below which the target is left as it is
_SHARES = np.linspace(0, 1, 21)  # of the transfer in the blend
_PRIOR_LEANING = 1.5  # the log odds of the largest share against none

# Given a target's column and two sets of rows, it returns their prior covariance in that target's model.
Covariance = Callable[[int, Ints, Ints], Floats]


@dataclass(frozen=True)
class Cases(Rows):
    """Wafers, with estimates that were made without their own measurements."""

    row: Ints
    time: Floats  # in typical gaps
    tool: Ints
    regime: Ints
    own: Floats  # the rare target's estimate by its own model
    std: Floats  # of that estimate's error
    others: Floats  # (wafers, targets)


@dataclass(frozen=True)
class _Kernels:
    """The kernels between any wafers and those that are learned from."""

    learned: Cases  # with the other targets' estimates moved toward their measurements
    columns: Ints  # the targets that are used, the most closely related first
    samples: list[Floats]  # each one's measurements, ascending

    def __call__(self, cases: Cases, covariance: Covariance) -> Floats:
        """Return the level, regime, drift and borrowed kernels, then lines and curves on 1, 2, 3 targets."""
        learned = self.learned
        drift = np.exp(-np.abs(cases.time[:, None] - learned.time) / _DRIFT_LENGTH)
        drift *= cases.tool[:, None] == learned.tool
        borrowed = covariance(int(self.columns[0]), cases.row, learned.row)
        kernels = [np.ones(drift.shape), cases.regime[:, None] == learned.regime, drift, borrowed]
        (z, normal), (learned_z, learned_normal) = self._scores(cases), self._scores(learned)
        for count in range(1, len(self.columns) + 1):
            squares = cdist(normal[:, :count], learned_normal[:, :count], "sqeuclidean") / count
            products = z[:, :count] @ learned_z[:, :count].T + normal[:, :count] @ learned_normal[:, :count].T
            kernels.append(products / (2 * count))
            kernels.append(np.exp(-squares / (2 * _CURVE_LENGTH**2)))
        return np.array(kernels)

    def variances(self) -> Floats:
        """Return a row of the kernels' variances for each candidate model."""
        regimes = _REGIME if np.ptp(self.learned.regime) else _REGIME[:1]
        return np.array(
            [
                [_LEVEL, regime, *rest, *np.kron(used, [line, curve])]
                for used in np.eye(len(self.columns))
                for regime, rest, line, curve in product(regimes, _REST, _LINE, _CURVE)
            ]
        )

    def _scores(self, cases: Cases) -> tuple[Floats, Floats]:
        """Return the used targets' z-scores and normal scores."""
        z, normal = np.empty((2, len(cases), len(self.columns)))
        for place, (values, sample) in enumerate(
            zip(cases.others.T[self.columns], self.samples, strict=True)
        ):
            z[:, place] = (values - sample.mean()) / (sample.std() or 1)
            normal[:, place] = np.interp(values, sample, ndtri((np.arange(len(sample)) + 0.5) / len(sample)))
        return z, normal


@dataclass(frozen=True)
class Transfer:
    """A rare target as a function of the others, and how far that is to be blended with its own model."""

    kernels: _Kernels
    coefficients: Floats  # (skews, kernels, learned wafers)
    weights: Floats  # of the skews
    errors: Floats  # the held-out root mean square under each skew, on its warped scale
    centre: float
    scale: float
    share: float  # in the blend
    held_out: Floats  # the blend for each measured wafer, without the measurements of its group
    std_factor: float  # by which the blend's errors are smaller than those of the target's own model

    @property
    def closest(self) -> int:
        """The column of the most closely related target."""
        return int(self.kernels.columns[0])

    @classmethod
    @without_library_threads
    def fit(
        cls,
        cases: Cases,
        y: Floats,
        groups: Ints,
        measured: Floats,
        samples: list[Floats],
        covariance: Covariance,
    ) -> Self | None:
        """Learn from the wafers with a measurement `y`, in process order. Return None if nothing is related.

        `measured` is the other targets' measurements of these wafers, or NaN. `samples` has all of them.
        """
        rows = np.arange(len(y))[-_MOST_LEARNED:]
        centre, scale = float(y[rows].mean()), float(y[rows].std())
        if not np.ptp(y[rows]):
            return None
        target = (y[rows] - centre) / scale
        best = cases.others + _TOWARD_MEASURED * np.nan_to_num(measured - cases.others)
        learned = replace(cases, others=best)[rows]
        columns = _closest(learned, target)
        kernels = _Kernels(learned, columns, [np.sort(samples[column]) for column in columns])
        among_learned = kernels(learned, covariance)
        variances = kernels.variances()
        probability = _probability_of_a_relation(among_learned, variances, target, len(samples))
        if probability < _LEAST_PROBABILITY:
            return None

        warped = np.array([warp(target, skew) for skew in _SKEWS])
        inverses, alphas, evidence = _solved(among_learned, variances, warped)
        evidence += np.log1p(-np.outer(_SKEWS, target / np.hypot(1, target))).sum(axis=1)  # the Jacobian
        weights = softmax(_TEMPER * evidence, axis=0)
        coefficients = np.einsum("ms,mk,mns->skn", weights, variances, alphas, optimize=True)
        at_estimates = kernels(cases, covariance)
        latent = np.einsum("kin,skn->si", at_estimates, coefficients)
        crossed = np.tensordot(variances, at_estimates[:, rows], 1) @ inverses
        for group in members(groups[rows]).values():  # Rasmussen and Williams (2006), 5.12, for blocks
            lost = crossed[:, group][:, :, group] @ np.linalg.solve(
                inverses[:, group][:, :, group], alphas[:, group]
            )
            latent[:, rows[group]] -= np.einsum("ms,mgs->sg", weights, lost)
        errors = (warped - latent[:, rows]).std(axis=1)
        of_skews = softmax(logsumexp(_TEMPER * evidence, axis=0))
        change = centre + scale * _unwarped(latent, errors, of_skews) - cases.own

        own_errors = (y - cases.own) / cases.std
        share = probability * _share(own_errors[rows], (change / cases.std)[rows])
        held_out = cases.own + share * change
        factor = np.linalg.norm((y - held_out) / cases.std) / (np.linalg.norm(own_errors) or 1)
        return cls(
            kernels, coefficients, of_skews, errors, centre, scale, share, held_out, float(factor) or 1
        )

    @without_library_threads
    def predict(self, cases: Cases, covariance: Covariance) -> Floats:
        """Return the blend for wafers at which the rare target is unmeasured."""
        latent = np.einsum("kin,skn->si", self.kernels(cases, covariance), self.coefficients)
        transferred = self.centre + self.scale * _unwarped(latent, self.errors, self.weights)
        return cases.own + self.share * (transferred - cases.own)


def _closest(learned: Cases, y: Floats) -> Ints:
    """Return the few targets with the strongest rank correlation to `y` within regimes, strongest first."""
    table = pd.DataFrame(np.column_stack([y, learned.others]))
    ranks = (table - table.groupby(learned.regime).transform("mean")).rank().to_numpy()
    ranks = ranks - ranks.mean(axis=0)
    return np.argsort(-np.abs(ranks[:, 0] @ ranks[:, 1:]), kind="stable")[:_MOST_RELATED]


def _solved(kernels: Floats, variances: Floats, targets: Floats) -> tuple[Floats, Floats, Floats]:
    """Return each model's inverse covariance, its weights for each of `targets`, and its log evidence.

    The noise variance and the overall level are profiled out.
    """
    count = targets.shape[1]
    covariances = np.tensordot(variances, kernels, 1) + np.eye(count)
    inverses = np.asarray(np.linalg.inv(covariances), float)
    alphas = inverses @ targets.T
    squares = np.einsum("mns,sn->ms", alphas, targets)
    evidence = -(np.linalg.slogdet(covariances)[1][:, None] + (count - 1) * np.log(squares)) / 2
    return inverses, alphas, evidence


def _probability_of_a_relation(kernels: Floats, variances: Floats, y: Floats, tried: int) -> float:
    """Return the probability that the values of any `tried` target explain what regimes and drift do not."""

    def evidence(models: Floats) -> float:
        return float(logsumexp(_solved(kernels, models, y[None])[2]) - np.log(len(models)))

    related = variances[variances[:, _BORROWED] == 0]
    unrelated = np.unique(related * (np.arange(len(kernels)) < _OF_CONTEXT), axis=0)
    return float(expit(evidence(related) - evidence(unrelated) - np.log(tried)))


def _share(errors: Floats, change: Floats) -> float:
    """Return how much of a `change` to make, given the held-out `errors`: a tempered posterior mean."""
    mse = np.mean((errors - _SHARES[:, None] * change) ** 2, axis=1)
    return float(softmax(_PRIOR_LEANING * _SHARES - np.sqrt(len(errors)) * np.log(mse + 1e-12)) @ _SHARES)


def _unwarped(latent: Floats, errors: Floats, weights: Floats) -> Floats:
    """Return the mean on the target's standardised scale, given each skew's mean and error on its own."""
    means = [
        (unwarp(mean - error, skew) + unwarp(mean + error, skew)) / 2
        for mean, error, skew in zip(latent, errors, _SKEWS, strict=True)
    ]
    return np.asarray(weights @ means)
