import numpy as np
import pandas as pd
import pytest

from vm.learn.features.chain import Chain

RNG = np.random.default_rng(0)
TIME, STRAND = RNG.uniform(0, 30, 40), RNG.integers(3, size=40)
VALUES = RNG.normal(size=(40, 2)).astype(np.float32)


@pytest.mark.parametrize("is_past_only", [False, True])
def test_smoothing_equals_the_dense_answer(is_past_only):
    gap = TIME[:, None] - TIME
    edges = np.exp(-np.abs(gap) / 4) * (STRAND[:, None] == STRAND) * ((gap >= 0) | (not is_past_only))
    smoothed = list(Chain(TIME, STRAND).means(VALUES, np.arange(40), [4], [4]))[is_past_only]
    np.testing.assert_allclose(smoothed, edges @ VALUES / edges.sum(axis=1, keepdims=True), atol=1e-6)


def test_a_lag_is_the_mean_of_earlier_runs_on_the_strand():
    strands = pd.Series(VALUES[:, 0]).iloc[np.argsort(TIME)].groupby(STRAND[np.argsort(TIME)])
    first = strands.transform("first")
    window = pd.concat([strands.shift(lag) for lag in (2, 3, 4)], axis=1).mean(axis=1)
    lagged = Chain(TIME, STRAND).lagged(VALUES, np.arange(40), [1, 4])
    for got, expected in zip(lagged, (strands.shift(1), window), strict=True):
        np.testing.assert_allclose(got[:, 0], expected.fillna(first).sort_index(), atol=1e-6)


@pytest.mark.parametrize("missing", [0, 0.3, 0.9, 1])
def test_a_gap_is_bridged_by_the_last_reading_on_its_own_strand(missing):
    rng = np.random.default_rng(1)
    values = np.where(rng.random((40, 5)) < missing, np.nan, rng.normal(size=(40, 5)))
    order = np.argsort(TIME)
    latest = pd.DataFrame(values).iloc[order].groupby(STRAND[order]).ffill()
    before = latest.groupby(STRAND[order]).shift()
    chain = Chain(TIME, STRAND)
    np.testing.assert_array_equal(chain.latest(values), latest.sort_index())
    np.testing.assert_array_equal(chain.steps(values), values - before.sort_index())


def test_a_nearby_mean_stays_on_its_strand():
    order = np.argsort(TIME)
    strands = pd.DataFrame(VALUES).iloc[order].groupby(STRAND[order])
    expected = strands.rolling(7, center=True, min_periods=1).mean().droplevel(0).sort_index()
    np.testing.assert_allclose(Chain(TIME, STRAND).nearby_means(VALUES, 3), expected, atol=1e-6)
