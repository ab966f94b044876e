"""Runs and their features, against answers worked out with pandas and by hand."""

import numpy as np
import pandas as pd
import pytest

from vm.errors import ConfigError
from vm.schemas.names import SEPARATOR


def trace(fab, seconds, **columns):
    return pd.DataFrame({"wafer": "A", "time": fab.start + pd.to_timedelta(seconds, unit="s"), **columns})


def test_every_statistic_equals_the_plain_calculation(fab):
    random = np.random.default_rng(1)
    lengths = [1, 2, 3, 5, 8, 9, 31, 64, 65, 700]
    rows = pd.DataFrame({"wafer": np.repeat([f"W{n}" for n in lengths], lengths)})
    rows["time"] = fab.start + pd.to_timedelta(random.uniform(0.1, 3, len(rows)).cumsum().round(3), unit="s")
    rows["step"] = random.integers(1, 3, len(rows))
    rows["x"] = random.normal(0, 2, len(rows)).round() * np.where(random.random(len(rows)) < 0.2, np.nan, 1)
    rows["always"] = 1.0
    fab.set(sensors={"step": "step", "sampling": "periodic"})
    fab.write("fdc/a.parquet", rows)
    fab.take_in()
    runs = fab.runs
    for (wafer, step), part in rows.groupby(["wafer", "step"]):
        seconds = (part["time"] - part["time"].min()).dt.total_seconds()
        x = part["x"].dropna()
        expected = x.agg(["mean", "std", "min", "max", "median"]).to_dict() | {
            "active_median": x[x != 0].median(),
            "active_count": (x != 0).sum() if len(x) else np.nan,
            "slope": np.polyfit(seconds[x.index], x, 1)[0] if len(x) > 1 else np.nan,
        }
        found = {name: runs.loc[wafer, f"x|{step}|{name}"] for name in expected}
        assert found == pytest.approx(expected, nan_ok=True, abs=1e-9)
        assert runs.loc[wafer, f"|{step}|duration"] == pytest.approx(seconds.max())


def test_slope_and_duration_use_real_time(fab):
    fab.set(sensors={"sampling": "periodic"})
    fab.write("fdc/a.csv", trace(fab, [0, 1, 2, 60], x=[5, 7, 9, 125], offset=1e9 + np.array([0, 1, 2, 3])))
    fab.take_in()
    run = fab.runs.loc["A"]
    assert (run["x||slope"], run["||duration"]) == pytest.approx((2, 60))
    assert run["offset||std"] == pytest.approx(np.std([0, 1, 2, 3], ddof=1))


def test_each_pause_leaves_the_summary_that_was_known_then(fab):
    fab.write("fdc/a.csv", trace(fab, [0, 10, 400, 410, 5000], x=[1, 3, 5, 7, 9]))
    fab.take_in()
    versions = fab.versions
    assert versions["run_id"].nunique() == 1
    assert versions["x||mean"].tolist() == [2, 4, 5]
    assert (versions["ready_at"] - versions["started_at"]).dt.total_seconds().tolist() == [310, 710, 5300]


def test_a_slowly_sampled_trace_keeps_sixteen_pauses_and_the_whole(fab):
    fab.write("fdc/a.csv", trace(fab, np.arange(40) * 600, x=range(40)))
    fab.take_in()
    assert fab.versions["samples"].tolist() == [*range(1, 17), 40]


def test_route_context_lot_and_text(fab):
    fab.set(
        sensors={"step": "ch", "tool": "ch", "context": ["recipe", "layer"], "lot": "lot", "ignore": ["n*"]}
    )
    cells = {
        "ch": [5.0, 4.0, 5.0, 6.0],
        "recipe": [None, "=1+1", "=1+1", "=1+1"],
        "layer": [None, *["<img src=x>"] * 3],
    }
    fab.write("fdc/a.parquet", trace(fab, range(4), **cells, lot="007", gas="Ar", note="x", x=1.0, on=True))
    fab.take_in()
    run = fab.runs.loc["A"]
    assert run["route"].split(SEPARATOR) == ["5", "4", "6"]
    assert run["context"].split(SEPARATOR) == ["=1+1", "<img src=x>"]
    assert (run["lot"], run["gas||category"], run["on|4|mean"]) == ("007", "Ar", 1)
    assert not run.index.str.startswith(("note|", "ch|")).any()


def test_sensor_names_are_kept_as_written(fab):
    names = ["P[mTorr]", "Flow<2>", "온도", "a|b", "*", "^x$", "key", "at"]
    fab.set(sensors={"limits": {"P[mTorr]": {"upper": 5}}})
    for suffix in ("csv", "parquet"):
        other = fab.another()
        other.write(f"fdc/a.{suffix}", trace(fab, [0, 1], **{name: [1.0, 9.0] for name in names}))
        other.take_in()
        assert [other.runs.loc["A", f"{name}||max"] for name in names] == [1, *[9] * 7]


def test_sentinels_and_blanks_are_missing_and_counted(fab):
    cells = ["1", "-9999", "9.9e37", "inf", "N/A", "   ", "#DIV/0!", "ERR", "3", "-1", "BAD"]
    fab.set(sensors={"missing": [-9999, -1, "bad"]})
    fab.write("fdc/a.csv", trace(fab, range(len(cells)), x=cells))
    notes = fab.take_in().notes
    assert fab.runs.loc["A", ["x||mean", "x||active_count"]].tolist() == [2, 2]
    assert "Sentinel values, taken as missing: 4, in x (4)." in notes
    assert "Empty sensor cells: 4, in x (4)." in notes
    assert "Text among a sensor's numbers: 1, in x (1)." in notes


def test_a_summary_row_is_a_run_and_its_target_is_no_sensor(fab):
    fab.set(sensors={"layout": "summary"}, metrology={"path": []})
    fab.write("fdc/a.csv", fab.traces(samples=1).assign(depth=[None, 4.5, None], mode=["hi", "lo", None]))
    fab.take_in()
    runs = fab.runs
    assert sorted(runs.columns[runs.columns.str.contains("|", regex=False)]) == [
        "flow||value", "mode||category", "power||value",
    ]  # fmt: skip
    assert runs["power||value"].tolist() == fab.traces(samples=1)["power"].tolist()
    assert runs["ready_at"].equals(runs["started_at"])
    assert fab.results() == {"B": 4.5}


def test_summary_rows_that_contradict_each_other_are_not_chosen_between(fab):
    fab.set(sensors={"layout": "summary"})
    rows = fab.traces(samples=1)
    fab.write("fdc/a.csv", pd.concat([rows, rows.iloc[[0]], rows.iloc[[1]].assign(flow=99)]))
    fab.take_in()
    assert fab.runs.index.tolist() == ["A", "C"]
    assert fab.quarantine[["kind", "key"]].values.tolist() == [["run", "B"]]
    assert "disagree on flow" in fab.quarantine["reason"][0]


def test_thousands_of_columns(fab):
    values = np.random.default_rng(0).normal(size=(500, 4000))
    rows = pd.DataFrame(np.hstack([values, values[:, :2000], np.ones((500, 2000))])).add_prefix("s")
    fab.set(sensors={"layout": "summary"})
    ids = fab.traces([f"W{n:03}" for n in range(500)], samples=1)[["wafer", "time"]]
    fab.write("fdc/a.parquet", pd.concat([ids, rows], axis=1))
    fab.take_in()
    assert np.array_equal(fab.runs[[f"s{n}||value" for n in range(8000)]], rows)


def test_dummy_runs_are_left_out(fab):
    fab.set(sensors={"skip": {"recipe": ["dummy*", "SEASON (1)"]}, "only": {"chamber": 1}})
    rows = fab.traces(["A", "B", "C", "D"], samples=1)
    fab.write(
        "fdc/a.csv", rows.assign(recipe=["DUMMY_2", "ETCH", "SEASON (1)", "ETCH"], chamber=[1.0, 1, 1, 2])
    )
    assert "Runs with rows left out by sensors.only or sensors.skip: 3." in fab.take_in().notes
    assert fab.runs.index.tolist() == ["B"]
    assert fab.quarantine.empty


def test_unusable_rows_and_runs_are_accounted_for(fab):
    rows = fab.traces(["A", "B", "C", "D"]).astype({"time": str})
    rows.loc[rows["wafer"] == "B", ["power", "flow"]] = np.nan
    rows.loc[rows["wafer"] == "C", "time"] = "soon"
    rows.loc[0, "wafer"] = None
    fab.write("fdc/a.csv", rows)
    fab.take_in()
    assert fab.runs["samples"].to_dict() == {"A": 5, "D": 6}
    held = fab.quarantine
    assert held.query("kind == 'run'")["key"].tolist() == ["B", "C"]
    assert sorted(held.query("kind == 'row'")["count"]) == [1, 6]


@pytest.mark.parametrize(("limit", "value"), [("columns", 3), ("features", 15), ("file_gb", 1e-7)])
def test_input_past_a_limit_is_refused_by_name(fab, limit, value):
    fab.set(capacity={limit: value})
    fab.write("fdc/a.parquet", fab.traces())
    with pytest.raises(ConfigError, match=f"capacity.{limit}"):
        fab.take_in()


def test_an_endless_run_is_quarantined(fab):
    fab.set(capacity={"samples_per_run": 5})
    fab.write("fdc/a.parquet", fab.traces().iloc[:-1])
    fab.take_in()
    assert fab.runs.index.tolist() == ["C"]
    assert fab.quarantine["reason"].str.contains("capacity.samples_per_run").tolist() == [True, True]
