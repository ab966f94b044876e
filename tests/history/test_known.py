import pandas as pd

from vm.history.known import History


def test_replaced_measurements_are_known_only_once_their_runs_are(fab):
    times = pd.date_range(fab.start, periods=4, freq="1D")
    runs = pd.DataFrame({"wafer": ["A", "B", "C", "D"], "time": times, "power": [1.5, 2.5, 3.5, 4.5]})
    fab.set(sensors={"layout": "summary"})
    fab.write("fdc/runs.csv", runs)
    fab.write("lab/depths.csv", runs[["wafer"]].assign(depth=[10.0, 20.0, 30.0, 40.0]))
    fab.take_in()
    history = History(fab.config, fab.store)

    history.measurements = history.measurements[history.measurements["value"].isin([20, 40])]

    before_the_last = history.versions["ready_at"].iloc[2]
    assert list(history.at(before_the_last, has_all_files=True).measurements["value"]) == [20]
    assert sorted(history.at(fab.now, has_all_files=True).measurements["value"]) == [20, 40]
