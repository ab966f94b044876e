import numpy as np
import pytest

from vm.learn.classic import diagnose

rng = np.random.default_rng(0)
TRUTH = rng.normal(size=300)
Y = np.where(np.arange(300) < 200, TRUTH, np.nan)
X = np.column_stack([TRUTH[:, None] + rng.normal(0, 0.4, (300, 2)), rng.normal(size=300)])


def test_independent_views_of_a_smooth_target():
    diagnosis = diagnose(X, Y, [[0], [1]], random_state=0)
    assert (diagnosis.is_smooth, diagnosis.p_value) == (True, 0.001)
    assert diagnosis.roughness < 0.3
    assert diagnosis.view_r2 == pytest.approx([1 / 1.16] * 2, abs=0.07)
    assert diagnosis.error_correlation < 0.35
    assert diagnosis == diagnose(X, Y, [[0], [1]], random_state=0)


def test_copies_of_one_view_share_their_errors():
    assert diagnose(X[:, [0, 0]], Y, [[0], [1]], random_state=0).error_correlation == pytest.approx(1)


def test_an_unrelated_target_is_as_rough_as_chance():
    diagnosis = diagnose(X, Y[::-1], [[0], [1], [2]], random_state=0)
    assert not diagnosis.is_smooth
    assert diagnosis.roughness == pytest.approx(1, abs=0.1)
    assert max(diagnosis.view_r2) < 0.05


@pytest.mark.parametrize("y", [0 * Y, np.where(np.arange(300) < 3, Y, np.nan)], ids=["constant", "few"])
def test_with_nothing_to_go_on_it_claims_nothing(y):
    diagnosis = diagnose(X, y, [[0], [1]], random_state=0)
    assert not diagnosis.is_smooth
    assert np.isnan([diagnosis.p_value, *diagnosis.view_r2]).all()
