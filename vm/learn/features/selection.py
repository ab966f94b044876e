"""Which of many features a member keeps, which of them act with a delay, and components for the rest."""

import numpy as np
from scipy.linalg import eigh, solve
from scipy.special import ndtri

from vm.learn.arrays import Floats, Ints, Singles

_RIDGE = 0.6  # of a kernel with a variance of 1
_FALSE_DELAY = 0.003  # the chance that noise shows any delay at all
_MOST_DELAYS = 4
_CANDIDATES = 4  # for each feature that is kept
_COPY_POWER = 8  # of a correlation; at 0.92, a feature is half a copy of another
_LEAST_RELEVANCE = 0.05  # so that no feature is ruled out before the likelihood has seen it


def relevance(layers: Singles, sample: Singles, target: Floats) -> Floats:
    """Each feature's correlation with the target, filled in by ridge regression for unmeasured wafers.

    That is far steadier than its correlation with a few measurements. `layers` holds the measured wafers
    and `sample` the others, as (wafers, layers, features). The last layer is correlated. A constant gets 0.
    """
    known, unknown = (block.reshape(len(block), layers[0].size) for block in (layers, sample))
    gram = (known @ known.T).astype(float) / known.shape[1]
    alpha = solve(gram + _RIDGE * np.eye(len(gram)), target, assume_a="pos")
    values = np.concatenate([target, unknown @ (alpha @ known).astype(np.float32) / known.shape[1]])
    X = np.concatenate([layers[:, -1], sample[:, -1]], dtype=float)
    X, values = X - X.mean(axis=0), values - values.mean()
    lengths = np.linalg.norm(X, axis=0)
    correlation = np.abs(values @ X) / np.maximum(lengths * np.linalg.norm(values), 1e-9)
    return np.asarray((correlation.round(5) + _LEAST_RELEVANCE) * (lengths > 1e-3))


def best(relevance: Floats, sample: Singles, count: int) -> Floats:
    """The relevance of `count` features, and 0 for the rest. `sample` (wafers, features) may be empty.

    A sensor's mean, median and extremes often say the same, and would crowd out the other sensors. So
    where features must be dropped, each counts for less the more near copies rank above it.
    """
    order, relevance = np.argsort(-relevance, kind="stable"), relevance.copy()
    if len(sample) and np.count_nonzero(relevance) > count:
        candidates, others = np.split(order, [_CANDIDATES * count])
        X = sample[:, candidates] - sample[:, candidates].mean(axis=0)
        X /= np.maximum(np.linalg.norm(X, axis=0), 1e-6)
        copies = np.tril(np.abs(X.T @ X).clip(0.01) ** _COPY_POWER, -1).sum(axis=1)
        relevance[candidates], relevance[others] = (relevance[candidates] / np.sqrt(1 + copies)).round(5), 0
    relevance[np.argsort(-relevance, kind="stable")[count:]] = 0
    return relevance


def delays(readings: Singles, innovations: Singles, target: Floats) -> Ints:
    """The pairs of delay and feature that clearly explain what ridge regression on the `readings` cannot.

    `innovations` (wafers, delays from 1, features) are earlier runs' departures from their neighbours, so
    that drift passes for no delay. A slow response needs none: the lagged layers follow it.
    """
    gram = (readings @ readings.T).astype(float) / readings.shape[1]
    residuals = solve(gram + _RIDGE * np.eye(len(gram)), target, assume_a="pos")
    products = innovations * (residuals - residuals.mean())[:, None, None]
    z = np.abs(products.sum(axis=0)) / np.sqrt((products**2).sum(axis=0) + 1e-9)
    found = np.argsort(-z.max(axis=0), kind="stable")[:_MOST_DELAYS]
    found = found[z.max(axis=0)[found] > -ndtri(_FALSE_DELAY / 2 / z.size)]
    return np.column_stack([z.argmax(axis=0)[found] + 1, found])


def principal_components(X: Singles, count: int) -> Singles:
    """Loadings (features, components). The first has a variance of 1, and the others are half whitened."""
    count = min(count, len(X) - 1)
    X = X - X.mean(axis=0)
    values, vectors = eigh((X @ X.T).astype(float), subset_by_index=[len(X) - count, len(X) - 1])
    values = np.maximum(values, 1e-4 * values[-1] + 1e-9)
    vectors *= np.where((vectors**3).sum(axis=0) < 0, -1, 1)
    return np.asarray(X.T @ vectors * np.sqrt(len(X)) / values * (values / values[-1]) ** 0.25, np.float32)
