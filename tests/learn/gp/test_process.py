"""The likelihood and the posterior against dense, closed-form answers."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal

from vm.learn.architecture import Architecture
from vm.learn.features.mapping import FeatureMap
from vm.learn.gp.kernels import Matern, Same
from vm.learn.gp.levels import Levels, unwarp, warp
from vm.learn.gp.likelihood import Batch
from vm.learn.gp.posterior import ProcessPosteriors
from vm.learn.gp.prior import Prior
from vm.learn.gp.process import Process, inverse_factor
from vm.learn.settings import Settings
from vm.learn.wafers import Columns, Wafers

KERNELS = [Matern("time", 4.0) * Same("tool"), Matern("time", 9.0, is_smooth=True)]
MEASURED, UNMEASURED = np.arange(0, 60, 2), np.arange(1, 60, 2)


@pytest.fixture(scope="module")
def case():
    rng = np.random.default_rng(1)
    X, time = rng.standard_t(4, size=(60, 3)), np.sort(rng.uniform(0, 100, 60))
    y = X[:, 0] + np.sin(time / 9) + rng.normal(0, 0.3, 60)
    X[[4, 7], 1] = np.nan
    wafers, columns = (
        Wafers.of(X, time, tool=rng.integers(2, size=60)),
        Columns(np.arange(3), np.ones(3, bool)),
    )
    mapping, *_ = FeatureMap.fit(wafers, columns, y[None], Settings(), Architecture(), has_graph=True)
    prior = Prior(Settings(), np.array([0.1, 0.2]), Architecture.sensors, mapping.layer_kinds, np.ones(3))
    standard = rng.normal(0, 0.6, len(prior.mean))
    process = Process(
        np.arange(3), tuple(KERNELS), Levels.fit(y, wafers.regime), prior.hyperparameters(standard)
    )
    inputs = mapping.inputs(mapping.scale(wafers), np.arange(60))
    batch = Batch(inputs, y, process.features, process.levels, KERNELS)
    return SimpleNamespace(y=y, inputs=inputs, prior=prior, standard=standard, process=process, batch=batch)


def dense_covariance(case):
    hyper, levels, inputs = case.process.hyper, case.process.levels, case.inputs
    same = inputs.labels["tool"][:, None] == inputs.labels["tool"]
    gap = np.abs(inputs.coordinates["time"] - inputs.coordinates["time"].T)
    points = (inputs.layers[:, 0] + hyper.tail_share * inputs.layers[:, 1]).reshape(60, -1).astype(float)
    distance = cdist(points, points, "sqeuclidean", w=hyper.weights[1].ravel())
    linear, nonlinear = (shared + peculiar * same for shared, peculiar in hyper.variances)
    missing = hyper.variances[0].sum() * hyper.weights[0][0] + hyper.variances[1].sum() * hyper.weights[1][0]
    return (
        (levels.between / levels.within) ** 2 * (1 + same)
        + hyper.context[0] * np.exp(-gap / 4) * same
        + hyper.context[1] * (1 + 3**0.5 * gap / 9) * np.exp(-(3**0.5) * gap / 9)
        + linear * (points * hyper.weights[0].ravel() @ points.T)
        + nonlinear / (1 + distance / 2)
        + np.diag(hyper.noise + inputs.unknown @ missing)
    )


def conditioned(case, asked, given):
    """The mean and covariance of an unwarped process, in the target's units."""
    levels = case.process.levels
    joint = dense_covariance(case) * levels.within**2
    weights = np.linalg.solve(joint[np.ix_(given, given)], joint[np.ix_(given, asked)])
    covariance = joint[np.ix_(asked, asked)] - joint[np.ix_(asked, given)] @ weights
    return levels.overall + (case.y[given] - levels.overall) @ weights, covariance


def posterior(case, rows):
    unwarped = replace(case.process, hyper=replace(case.process.hyper, skew=0.0))
    # Another process beside it must change nothing.
    return ProcessPosteriors(
        [unwarped, case.process], KERNELS, case.inputs[rows], case.y[rows], np.ones(len(rows))
    )


def test_the_cost_is_the_negative_log_density_of_the_measurements(case):
    latent = case.process.latent(case.y, case.inputs)
    slopes = (case.process.latent(case.y + 1e-4, case.inputs) - latent) / 1e-4 * case.process.levels.within
    density = multivariate_normal(cov=dense_covariance(case)).logpdf(latent) + np.log(slopes).sum()
    assert case.batch.evaluate(case.process.hyper)[0] == pytest.approx(
        -density - 30 * np.log(2 * np.pi), abs=0.02
    )


def test_the_gradient_matches_finite_differences(case):
    def cost(step):
        return case.batch.evaluate(case.prior.hyperparameters(case.standard + step))[0]

    gradient = case.prior.chain_rule(case.process.hyper, case.batch.evaluate(case.process.hyper)[1])
    numeric = [(cost(step) - cost(-step)) / 0.02 for step in 0.01 * np.eye(len(gradient))]
    np.testing.assert_allclose(gradient, numeric, atol=0.01, rtol=0.01)


@pytest.mark.parametrize("band", [7, 128])
def test_the_posterior_equals_conditioning_a_dense_gaussian(case, band, monkeypatch):
    monkeypatch.setattr("vm.learn.gp.posterior._BAND", band)
    given = posterior(case, MEASURED)
    mean, covariance = conditioned(case, UNMEASURED, MEASURED)
    np.testing.assert_allclose(
        given.predict(case.inputs[UNMEASURED])[:2, 0], [mean, covariance.diagonal()], atol=3e-3
    )
    correlation = covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
    np.testing.assert_allclose(given.correlation(case.inputs[UNMEASURED]), correlation, atol=1e-3)


def test_without_variances_the_means_stay_and_the_median_held_out_variance_stands_in(case):
    given, asked = posterior(case, MEASURED), case.inputs[UNMEASURED]
    (means, variances, _), exact = given.predict(asked, has_variances=False), given.predict(asked)
    np.testing.assert_allclose(means[0], exact[0, 0])
    np.testing.assert_allclose(means[1], exact[0, 1], atol=0.05 * case.y.std())  # this process is warped
    left_out = [conditioned(case, [row], MEASURED[row != MEASURED])[1].item() for row in MEASURED]
    np.testing.assert_allclose(variances[0], np.median(left_out), atol=3e-3)


def test_with_many_measurements_later_processes_take_what_the_first_leave_open(case, monkeypatch):
    monkeypatch.setattr("vm.learn.gp.posterior._VARIANCE_WORK", len(MEASURED) ** 2)
    hyper = replace(case.process.hyper, skew=0.0)
    cases = [
        SimpleNamespace(**vars(case) | {"process": replace(case.process, hyper=replace(hyper, noise=noise))})
        for noise in (0.1, 0.4, 1.0)
    ]
    processes = [own.process for own in cases]
    given = ProcessPosteriors(processes, KERNELS, case.inputs[MEASURED], case.y[MEASURED], np.ones(30))
    means, variances, _ = given.predict(case.inputs[UNMEASURED])

    exact = [conditioned(own, UNMEASURED, MEASURED) for own in cases]
    first, second, _ = (covariance.diagonal() for _, covariance in exact)
    more_noise = (1.0 - (0.1 + 0.4) / 2) * case.process.levels.within**2
    np.testing.assert_allclose(means, [mean for mean, _ in exact], atol=3e-3)
    np.testing.assert_allclose(variances, [first, second, (first + second) / 2 + more_noise], atol=3e-3)


def test_holding_out_a_group_equals_conditioning_on_the_others(case):
    groups, given = np.sqrt(np.arange(30)).astype(int), posterior(case, MEASURED)
    moments = given.held_out(groups)[:2, 0]
    for group in np.unique(groups):
        mean, covariance = conditioned(case, MEASURED[groups == group], MEASURED[groups != group])
        np.testing.assert_allclose(moments[:, groups == group], [mean, covariance.diagonal()], atol=3e-3)
    blind = next(given.means_without(case.inputs[UNMEASURED], [np.arange(9)] * 2))
    np.testing.assert_allclose(blind, conditioned(case, UNMEASURED, MEASURED[9:])[0], atol=3e-3)


@pytest.mark.parametrize("skew", [-0.9, 0.3])
def test_the_warp_is_undone(skew):
    x = np.linspace(-50, 50, 101)
    np.testing.assert_allclose(unwarp(warp(x, skew), skew), x, atol=1e-9)


@pytest.mark.parametrize("count", [1, 64, 65, 301])
def test_the_inverse_factor_is_a_lower_triangle_that_whitens(count):
    points = np.random.default_rng(0).normal(size=(count, 20))
    covariance = 1e6 + points @ points.T + 0.01 * np.eye(count)
    root = inverse_factor(np.tril(covariance))
    assert not np.triu(root, 1).any()
    np.testing.assert_allclose(root @ covariance @ root.T, np.eye(count), atol=1e-5)


def test_a_failed_factorisation_is_mended_aloud_or_refused(caplog):
    assert np.isfinite(inverse_factor(np.ones((3, 3)))).all()
    assert "not positive definite" in caplog.text
    for hopeless in (np.array([[1.0, 2], [2, 1]]), np.full((2, 2), np.nan)):
        with pytest.raises(np.linalg.LinAlgError, match="cannot be factorised"):
            inverse_factor(hopeless)


def test_a_regime_keeps_a_scale_of_its_own_only_if_that_is_far_from_the_others():
    rng, regime = np.random.default_rng(0), np.arange(90) % 3
    levels = Levels.fit(rng.normal(size=90) * np.array([10, 12, 0.5])[regime], regime)
    assert levels.scales[0] == levels.scales[1]
    assert levels.scales[2] == pytest.approx(0.5, rel=0.3)
