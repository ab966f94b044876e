import numpy as np
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsRegressor

from vm.learn.classic import CoregRegressor, PropagatingNeighbourRegressor

rng = np.random.default_rng(0)
X = rng.normal(size=(40, 3))
Y = np.where(np.arange(40) < 15, X.sum(axis=1) + rng.normal(0, 0.3, 40), np.nan)


def test_propagation_matches_brute_force():
    labels = Y.copy()
    while (is_open := np.isnan(labels)).any():
        distances = np.where(np.outer(is_open, ~is_open), cdist(X, X), np.inf)
        wafer, source = np.unravel_index(distances.argmin(), distances.shape)
        labels[wafer] = labels[source]
    np.testing.assert_array_equal(PropagatingNeighbourRegressor().fit(X, Y).predict(X), labels)


def test_known_failure_one_outlier_misleads_propagation():
    # Two rows of wafers, each measured at one end. The upper row has a break, narrower than the rows' gap.
    lower = [(x, 0) for x in np.arange(0, 10, 0.25)]
    upper = [(x, 1.5) for x in np.arange(9.75, 0, -0.25) if not 7 < x < 8]
    truth = np.r_[np.zeros(len(lower)), np.ones(len(upper))]
    y = np.where(np.isin(np.arange(len(truth)), [0, len(lower)]), truth, np.nan)
    points = np.array(lower + upper)

    assert (KNeighborsRegressor(1).fit(points[~np.isnan(y)], [0, 1]).predict(points) != truth).mean() > 0.3
    assert (PropagatingNeighbourRegressor().fit(points, y).predict(points) == truth).all()
    misled = PropagatingNeighbourRegressor().fit([*points, (3, 0.75)], [*y, np.nan])
    assert (misled.predict(upper) == 0).mean() > 0.7


def nearest_mean(labels, order, wafer):
    known = np.flatnonzero(~np.isnan(labels))
    nearest = known[cdist(X[[wafer]], X[known], "minkowski", p=order)[0].argsort()[:3]]
    return labels[nearest].mean(), nearest


def gain_by_refitting(labels, order, wafer):
    tried = labels.copy()
    tried[wafer], around = nearest_mean(labels, order, wafer)
    before, after = (
        sum((labels[i] - nearest_mean(known, order, i)[0]) ** 2 for i in around) for known in (labels, tried)
    )
    return before - after, wafer, tried[wafer]


def test_coreg_matches_the_selection_rule_done_by_refitting():
    labels, waiting = np.array([Y, Y]), set(range(15, 40))
    for _ in range(25):
        before = labels.copy()
        for teacher, order in enumerate((2, 5)):
            gain, wafer, label = max(gain_by_refitting(before[teacher], order, w) for w in waiting)
            if gain > 1e-12:
                labels[1 - teacher, wafer] = label
                waiting.remove(wafer)
    assert 0 < len(waiting) < 20  # it took some, and stopped by its own rule

    model = CoregRegressor(random_state=0).fit(X, Y)
    np.testing.assert_allclose(model.labels_, labels)
    expected = [(nearest_mean(labels[0], 2, w)[0] + nearest_mean(labels[1], 5, w)[0]) / 2 for w in range(40)]
    np.testing.assert_allclose(model.predict(X), expected)
