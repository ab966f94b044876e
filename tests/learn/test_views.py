import numpy as np
import pytest

from vm.learn.views import find_views


def families(sizes, wafers=200):
    """Columns that follow one hidden factor per family, and the family of each."""
    rng = np.random.default_rng(0)
    family = np.repeat(np.arange(len(sizes)), sizes)
    return rng.normal(size=(wafers, len(sizes)))[:, family] + rng.normal(
        0, 0.5, (wafers, len(family))
    ), family


@pytest.mark.parametrize(
    ("sizes", "n_views"), [([5, 5], 2), ([6, 3, 3], 2), ([4, 4, 4], 3), ([3] * 8, 2), ([1000] * 4, 2)]
)
def test_families_stay_together_in_balanced_views(sizes, n_views):
    X, family = families(sizes)
    views = find_views(X, n_views=n_views)
    assert [len(view) for view in views] == [sum(sizes) // n_views] * n_views
    assert sum(len(set(family[view])) for view in views) == len(sizes)


def test_a_dominant_family_is_split_for_balance():
    assert min(map(len, find_views(families([18, 2])[0]))) >= 7


def test_the_columns_of_a_sensor_stay_together():
    X, _ = families([6, 6])
    sensors = np.array(list("abcdefabcdef"))
    first, second = find_views(X, list(sensors))
    assert len(first) == len(second)
    assert not set(sensors[first]) & set(sensors[second])


def test_order_and_units_do_not_matter():
    X, _ = families([7, 4, 4, 1, 1, 1, 1])
    rng = np.random.default_rng(1)
    order = rng.permutation(X.shape[1])
    changed = (X[:, order] + 50) * rng.choice([-1e-9, 1, 1e9], X.shape[1])
    assert [sorted(order[view]) for view in find_views(changed)] == [list(view) for view in find_views(X)]


@pytest.mark.parametrize("n_views", [2, 3, 9])
def test_constant_duplicate_and_missing_columns_each_land_in_one_view(n_views):
    X, _ = families([3])
    X = np.column_stack([X, X[:, 0], np.full(200, 0.1), np.full(200, np.nan)])
    views = find_views(X, n_views=n_views)
    assert len(views) == min(n_views, 6)
    assert all(map(len, views))
    assert sorted(np.concatenate(views)) == list(range(6))
