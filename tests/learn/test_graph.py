"""The graph's parts against dense, closed-form answers."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import multivariate_normal, norm

from vm.learn import kernels
from vm.learn.blend import blend_weights
from vm.learn.chain import Chain
from vm.learn.gaussian import GaussianProcess, Posterior
from vm.learn.kernels import Pairing, Scaling
from vm.learn.levels import Levels
from vm.learn.scores import NormalScores
from vm.learn.signals import Preparation
from vm.learn.wafers import Wafers
from vm.learn.wear import Counters


@pytest.mark.parametrize("past_only", [False, True])
def test_smoothing_along_the_chain_equals_the_dense_answer(past_only):
    rng = np.random.default_rng(0)
    time, strand, values = rng.uniform(0, 30, 40), rng.integers(3, size=40), rng.normal(size=(40, 2))
    gap = time[:, None] - time
    edges = np.exp(-np.abs(gap) / 4) * (strand[:, None] == strand) * ((gap >= 0) | (not past_only))
    expected = edges @ values / edges.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(
        next(Chain(time, strand).means(values, np.arange(40), [(4, past_only)])), expected
    )


@pytest.fixture(scope="module")
def small_case():
    rng = np.random.default_rng(1)
    X, time = rng.normal(size=(60, 3)), np.sort(rng.uniform(0, 100, 60))
    wafers = Wafers.of(X, time, tool=rng.integers(2, size=60))
    signals = Preparation.learn(wafers, np.arange(3), has_graph=True).signals(wafers, np.arange(60))
    y = (X[:, 0] + np.sin(time / 9) + rng.normal(0, 0.3, 60))[:30]
    levels = Levels.learn(y, wafers.regime[:30])
    process = GaussianProcess.learn(signals[:30], y, levels, Scaling.learn(signals, np.ones(3)))
    return process, signals, y


def dense_covariance(process, signals):
    scale = process.levels.scale(signals.regime)
    own, pair = process.scaling(signals), Pairing()
    terms = [*kernels.of_circumstances(own, own, pair), *kernels.of_sensors(own, own, pair)]
    standardised = kernels.of_level(process.levels, own, own, pair) + process.noise * kernels.of_noise(own)
    for weight, (_, kernel) in zip([*process.of_circumstances, *process.of_sensors], terms, strict=True):
        standardised += weight * kernel
    return standardised * np.outer(scale, scale)


def evened(process):
    mean = np.mean([*process.of_circumstances, *process.of_sensors, process.noise])
    even = {name: np.full_like(getattr(process, name), mean) for name in ("of_circumstances", "of_sensors")}
    return replace(process, noise=mean, **even)


def test_the_graph_solve_equals_conditioning_a_dense_gaussian(small_case):
    process, signals, y = small_case
    joint, centre = dense_covariance(process, signals), process.levels.overall
    twins = np.where(np.arange(60) < 30, np.arange(60), -1)
    # Another process beside it must change nothing.
    posterior = Posterior([evened(process), process], signals[:30], y)
    (_, mean), (_, spread) = posterior.estimate(signals, twins)
    for wafer in range(60):
        others = np.delete(np.arange(30), wafer) if wafer < 30 else np.arange(30)
        weights = np.linalg.solve(joint[np.ix_(others, others)], joint[others, wafer])
        assert mean[wafer] == pytest.approx(centre + weights @ (y[others] - centre), abs=1e-4)
        assert spread[wafer] ** 2 == pytest.approx(
            joint[wafer, wafer] - weights @ joint[others, wafer], rel=1e-5
        )
    np.testing.assert_allclose(np.diag(posterior.doubt(signals[30:])[1]), spread[30:] ** 2, rtol=1e-5)


def test_the_learned_weights_explain_the_measurements_better_than_equal_ones(small_case):
    process, signals, y = small_case
    learned, plain = (
        multivariate_normal(cov=dense_covariance(own, signals[:30])).logpdf(y - own.levels.overall)
        for own in (process, evened(process))
    )
    assert learned > plain + 1


def test_a_normal_sensor_keeps_its_shape_and_a_skewed_one_is_straightened():
    z = norm.ppf(np.linspace(0.0005, 0.9995, 2000))
    X, regime = np.column_stack([50 + 3 * z, np.exp(z)]), np.zeros(2000, dtype=int)
    scores = NormalScores.learn(X, regime)
    np.testing.assert_allclose(sum(scores(X, regime))[3:-3], np.column_stack([z, z])[3:-3], atol=0.15)
    assert sum(scores(np.array([[50 + 3 * 8.0, 1]]), regime[:1]))[0, 0] == pytest.approx(8, rel=0.05)


def test_counters_are_found_in_either_direction_and_noise_is_not():
    rng, run = np.random.default_rng(0), np.arange(600.0)
    X = np.column_stack(
        [rng.normal(size=600), run % 250, rng.normal(size=600).cumsum(), 99 - run % 40, 3 * (run % 250)]
    )
    counters = Counters.find(Wafers.of(X, run), np.arange(5))
    assert dict(zip(counters.columns, counters.is_long_lived, strict=True)) in (
        {1: True, 3: False},
        {4: True, 3: False},
    )


def test_the_blend_follows_the_evidence_and_with_little_keeps_its_prior():
    rng, prior = np.random.default_rng(0), np.array([0.8, 0.2])
    parts = rng.normal(size=(3000, 2)) * [2, 1]
    # Independent errors are best weighted by their inverse variances.
    np.testing.assert_allclose(blend_weights(parts, np.zeros(3000), prior, 0), [0.2, 0.8], atol=0.03)
    assert blend_weights(parts[:3], np.zeros(3), prior, 0)[0] > 0.45
