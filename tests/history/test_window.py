import numpy as np
import pandas as pd
import pytest

from vm.history.known import History
from vm.history.window import load_window


@pytest.mark.parametrize("span", [slice(0, 60), slice(25, 60), slice(0, 20), slice(45, 60)], ids=str)
def test_an_earlier_window_changes_nothing_in_the_next(fab, span):
    """Between the two, runs are added and corrected, and sensors, texts and inputs come and go."""
    random = np.random.default_rng(0)
    number = np.arange(60)
    runs = pd.DataFrame(
        {
            "wafer": [f"W{n:02}" for n in number],
            "time": pd.date_range(fab.start, periods=60, freq="10min"),
            "power": random.normal(10, 1, 60).round(3),
            "old": np.where(number < 10, 1.5, np.nan),
            "new": np.where(number > 50, 2.5, np.nan),
            "pad": [f"pad {n // 2}" for n in number],  # too many values for flags, once all runs are in
        }
    )
    fab.set(sensors={"layout": "summary"}, upstream=[{"path": "before", "inputs": ["height"]}])

    def window(span, earlier=None):
        history = History(fab.config, fab.store)
        return load_window(history, history.at(fab.now, has_all_files=True), span, earlier)

    fab.write("fdc/runs.csv", runs[:40])
    fab.write("before/heights.csv", runs[["wafer"]].assign(height=number)[:15])
    fab.take_in()
    earlier = window(slice(0, 40))
    fab.write("fdc/runs.csv", runs.assign(power=runs["power"] + (number % 25 == 5)))
    fab.take_in()

    found, expected = window(span, earlier), window(span)
    assert (found.columns, found.stored_columns) == (expected.columns, expected.stored_columns)
    np.testing.assert_array_equal(found.X, expected.X)
    pd.testing.assert_frame_equal(found.categories, expected.categories)
    powers = (runs["power"] + (number % 25 == 5))[span]
    np.testing.assert_allclose(found.matrix(["power||value"])[:, 0], powers)


@pytest.mark.parametrize("late_input", [False, True])
def test_a_window_stays_as_it_was_when_others_continue_it(fab, late_input):
    times = pd.date_range(fab.start, periods=30, freq="10min")
    runs = pd.DataFrame({"wafer": [f"W{n:02}" for n in range(30)], "time": times, "power": np.arange(30.0)})
    fab.set(sensors={"layout": "summary"}, upstream=[{"path": "before", "inputs": ["height"]}])

    def window(rows, heights, earlier=None):
        fab.write("fdc/runs.csv", rows)
        fab.write("before/heights.csv", runs[["wafer"]].assign(height=1.5)[:heights])
        fab.take_in()
        history = History(fab.config, fab.store)
        return load_window(history, history.at(fab.now, has_all_files=True), slice(0, len(rows)), earlier)

    first = window(runs[:20], 10)
    second = window(runs, 10 + late_input, first)
    corrected = window(runs.assign(power=runs["power"] + (runs.index >= 20)), 10 + late_input, first)

    assert np.shares_memory(first.X, second.X) != late_input
    np.testing.assert_array_equal(first.matrix(["height||value"])[:, 0], [1.5] * 10 + [np.nan] * 10)
    np.testing.assert_array_equal(second.matrix(["power||value"])[:, 0], range(30))
    np.testing.assert_array_equal(corrected.matrix(["power||value"])[:, 0], [*range(20), *range(21, 31)])
    assert second.begins_like(first, 20) != late_input
    assert corrected.begins_like(second, 20)
    assert not corrected.begins_like(second, 21)
