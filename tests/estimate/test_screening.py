import numpy as np
import pytest

from vm.estimate.screening import screen

pytestmark = pytest.mark.parametrize("seed", range(3))


def process(seed, level=100):
    """60 measurements with a standard deviation of 1, which follow the first of 20 sensors."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(60, 20))
    return X, level + 0.8 * X[:, 0] + rng.normal(0, 0.6, 60)


@pytest.fixture
def set_aside(window_of):
    def rows(X, values, kind="", **options):
        screened = screen(window_of(X, measured=range(len(X)), values=values, **options), "t")
        found = screened[screened["reason"] != ""]
        assert found["reason"].str.startswith(kind).all()
        return list(found["row"])

    return rows


@pytest.mark.parametrize(
    ("rows", "added", "sensor", "is_set_aside"),
    [
        ([30], 2600, 0, True),  # 27 times the norm
        ([0], 2600, 0, True),
        ([30], 2600, 9, True),  # odd sensors do not explain that much
        ([30, 31, 32], 2600, 0, True),
        ([30], 14, 0, True),
        ([30], 14, 14, False),  # the sensors bear it out
        ([30, 31], 14, 0, False),  # a neighbour does
        ([0, 1], 14, 0, False),
        (range(30, 36), 40, 0, False),  # an excursion that ends
        (range(50, 60), 3, 0, False),  # a lasting shift
        (range(50, 60), 10, 0, False),
        (range(50, 60), 40, 40, False),  # a far one, with its cause
    ],
)
def test_gross_measurements_are_told_from_real_excursions(set_aside, seed, rows, added, sensor, is_set_aside):
    X, values = process(seed)
    values[list(rows)] += added
    X[list(rows), 0] += sensor
    assert set_aside(X, values) == list(rows) * is_set_aside


@pytest.mark.parametrize("count", [5, 8, 30])
def test_without_any_sensor_a_lone_far_measurement_is_gross(set_aside, seed, count):
    values = np.append(process(seed)[1][1:count], 130)
    assert set_aside(np.zeros((count, 0)), values, "Gross") == [count - 1]


@pytest.mark.parametrize(("usual", "rare"), [(1, 2), (0, 1), (0, 25), (500, 510), (1e-9, 3e-9)])
def test_a_coarse_target_keeps_its_rarer_value_and_loses_a_glitch(set_aside, seed, usual, rare):
    X, values = process(seed)[0], np.full(60, float(usual))
    values[40] = rare
    assert set_aside(X, values) == []
    values[20] = 27 * rare
    assert set_aside(X, values) == [20]


@pytest.mark.parametrize("rows", [range(58, 60), range(50, 60), range(12, 60), range(30, 40)])
@pytest.mark.parametrize(("level", "factor", "offset"), [(100, 10, 0), (15, 1e-3, 0), (0, 1, -300)])
def test_another_unit_or_gauge_is_set_aside_however_long_it_lasts(
    set_aside, seed, rows, level, factor, offset
):
    X, values = process(seed, level)
    values[rows] = factor * values[rows] + offset
    assert set_aside(X, values, "Another unit or gauge") == list(rows)


def test_a_change_of_unit_is_found_in_every_regime(set_aside, seed):
    (X, values), recipe = process(seed), np.arange(60) % 3
    values = (values + 50 * recipe) * np.where(np.arange(60) < 40, 1, 10)
    assert set_aside(X, values, "Another unit", context=recipe.astype(str)) == list(range(40, 60))


def test_a_new_level_stands_once_one_is_released_or_a_set_point_explains_it(set_aside, seed):
    X, values = process(seed)
    values[50:] *= 2
    assert set_aside(X, values) == list(range(50, 60))
    assert set_aside(X, values, released=[53]) == []
    X[:, 7] = np.arange(60) >= 50
    assert set_aside(X, values) == []
