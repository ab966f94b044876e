"""How much each of several kernels counts, by marginal likelihood."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize

from vm.learn.arrays import Floats, Ints, Mask

_PRIOR_WIDTH = 2.2  # standard deviation of the logarithm of a weight
_BATCH = 500  # measurements whose likelihood is taken jointly, so that its cost grows linearly


class Batch:
    """Measurements whose covariance is `fixed` plus a weighted sum of `kernels`."""

    def __init__(self, kernels: Sequence[Floats | Mask], fixed: Floats, values: Floats) -> None:
        self.stack: Floats = np.array(kernels, dtype=float).reshape(len(kernels), -1)
        self.fixed, self.values = fixed, values

    def covariance(self, weights: Floats) -> Floats:
        return np.asarray(self.fixed + (weights @ self.stack).reshape(self.fixed.shape))


def in_batches(time: Floats) -> list[Ints]:
    return np.array_split(np.argsort(time, kind="stable"), -(-len(time) // _BATCH))


def likeliest_weights(batches: Sequence[Batch], expected: Sequence[float]) -> Floats:
    """Under a weak log-normal prior around the `expected` weights."""
    prior = np.log(expected)

    def cost(logs: Floats) -> tuple[float, Floats]:
        weights = np.exp(logs)
        total, slope = np.sum((logs - prior) ** 2) / _PRIOR_WIDTH**2, 2 * (logs - prior) / _PRIOR_WIDTH**2
        for batch in batches:
            precision, log_determinant = invert(batch.covariance(weights))
            pull = precision @ batch.values
            total += float(batch.values @ pull) + log_determinant
            slope += weights * (batch.stack @ (precision - np.outer(pull, pull)).ravel())
        return total / 2, slope / 2

    bounds, options = [(-10, 5)] * len(prior), {"gtol": 0.1, "maxiter": 40}
    return np.asarray(
        np.exp(minimize(cost, prior, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x)
    )


def invert(covariance: Floats) -> tuple[Floats, float]:
    """The inverse and the log-determinant, from the lower triangle."""
    factor, _ = lapack.dpotrf(covariance, lower=True)
    root, _ = lapack.dtrtri(factor, lower=True)
    return root.T @ root, 2 * float(np.log(np.diag(factor)).sum())
