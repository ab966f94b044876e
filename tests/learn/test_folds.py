import numpy as np
import pytest

from vm.learn.folds import find_folds, find_groups
from vm.learn.wafers import Wafers

RUN = np.arange(2500)
WAFERS = Wafers.of(np.zeros((2500, 1)), RUN)


@pytest.mark.parametrize("seed", range(3))
def test_the_slots_of_a_measured_lot_are_held_out_together(seed):
    lots = np.random.default_rng(seed).choice(100, 20, replace=False)
    is_measured = np.isin(RUN // 25, lots) & np.isin(RUN % 25, [3, 6, 9])
    groups = find_groups(WAFERS, is_measured).reshape(20, 3)
    assert (groups == groups[:, :1]).all()
    assert len(np.unique(groups)) >= 14


@pytest.mark.parametrize("seed", range(3))
def test_wafers_measured_at_random_mostly_stand_alone(seed):
    is_measured = np.random.default_rng(seed).random(2500) < 0.05
    assert len(np.unique(find_groups(WAFERS, is_measured))) > 0.8 * is_measured.sum()


def test_one_long_stretch_is_cut_into_folds_whatever_the_order_of_rows():
    order = np.random.default_rng(0).permutation(2500)
    np.testing.assert_array_equal(find_folds(WAFERS[order], order < 100, 5), order[order < 100] // 20)


def test_a_group_leaves_its_tool_another_measurement():
    wafers = Wafers.of(WAFERS.X, RUN, tool=RUN >= 2400)
    assert len(np.unique(find_groups(wafers, RUN % 100 < 5)[-5:])) == 2


def test_regular_bursts_are_held_out_whole():
    groups = find_groups(WAFERS, RUN % 20 < 4).reshape(-1, 4)
    assert (groups == groups[:, :1]).all()
