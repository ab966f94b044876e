"""A jump of the target that no sensor shows, after the model was fitted."""

from dataclasses import replace

import numpy as np
import pytest

from vm.learn.gp.jumps import add_jumps
from vm.learn.gp.process import inverse_factor
from vm.learn.model import fit_model
from vm.learn.settings import Settings
from vm.learn.wafers import Columns, Wafers

RUN = np.arange(640)
LATER = RUN[600:]
FIT, JUMP = 500, 6.0


@pytest.fixture(scope="module")
def line():
    """Two tools, with a noise of 1. Every fifth run is measured."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(len(RUN), 4))
    truth = 500 + X[:, :3] @ [4, -3, 2]
    y = np.where((RUN % 5 == 0) & (RUN < 600), truth + rng.normal(size=len(RUN)), np.nan)
    wafers = Wafers.of(X, RUN, tool=RUN % 2)
    model = fit_model(wafers[:FIT], y[:FIT], Columns(np.arange(4), np.ones(4, bool))).model
    return model, wafers, y


def moved(line, change):
    """Return how far a change of the measurements moves the later runs' predictions."""
    model, wafers, y = line
    before, after = (model.condition(wafers, given).predict(LATER) for given in (y, y + change))
    return replace(after, estimate=after.estimate - before.estimate, parts=after.parts - before.parts)


def test_four_measurements_move_every_part_of_the_model(line):
    np.testing.assert_allclose(moved(line, JUMP * (RUN >= 580)).parts.mean(axis=0), JUMP, rtol=0.2)


def test_a_jump_on_one_tool_leaves_the_other_alone(line):
    change = moved(line, JUMP * (RUN >= 570) * (RUN % 2)).estimate
    np.testing.assert_allclose([change[::2].mean(), change[1::2].mean()], [0, JUMP], atol=1)


def test_one_wild_measurement_is_no_jump_once_others_have_followed(line):
    assert abs(moved(line, JUMP * (RUN == 570)).estimate.mean()) < 0.5


def test_many_measurements_do_not_narrow_the_intervals_after_a_jump(line, monkeypatch):
    _, wafers, y = line
    # Three measurements show the jump, and each of the first three members is blind to one of them.
    y = np.where(RUN < 590, y + 0.7 * JUMP * (RUN >= 575), np.nan)
    posterior = fit_model(Wafers.of(wafers.X, RUN), y, Columns(np.arange(4), np.ones(4, bool)))
    exact = posterior.predict(LATER).std
    monkeypatch.setattr("vm.learn.gp.posterior._VARIANCE_WORK", 0)
    np.testing.assert_allclose(posterior.predict(LATER).std, exact, rtol=0.005)


def white_noise_with_a_jump(is_blind):
    y = np.random.default_rng(1).normal(0, 0.3, 40) + 2 * (np.arange(40) >= 30)
    steps = np.tril(np.ones((40, 40)))[:, 10:]
    root = np.eye(40) / 0.3
    return add_jumps(root, y, is_blind, steps, np.full(30, np.log(0.01)), Settings()), root, steps


def test_the_jump_is_placed_and_joins_the_covariance():
    variances, root, steps = white_noise_with_a_jump(np.zeros(40, bool))
    assert variances[20] == pytest.approx(2**2, rel=0.25)
    assert variances.sum() == pytest.approx(variances[20], rel=0.05)
    covariance = 0.09 * np.eye(40) + (steps * variances) @ steps.T
    np.testing.assert_allclose(root, inverse_factor(covariance), atol=1e-9)


def test_measurements_that_are_held_out_show_no_jump():
    assert not white_noise_with_a_jump(np.arange(40) >= 30)[0].any()
