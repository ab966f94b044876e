"""Files that roll, are cut short, edited, renamed or come back, and settings that change under them."""

import pandas as pd
import pytest

from vm.schemas.inputs import MAINTENANCE, READINGS, RUNS

DAY, HOUR = pd.Timedelta(days=1), pd.Timedelta(hours=1)
WAFERS = [f"W{number:02}" for number in range(40)]


@pytest.fixture(params=["timed", "untimed"])
def results(request, fab):
    """Forty runs on file, and a result for each that is not yet."""
    runs = fab.traces(WAFERS, samples=1)
    fab.write("fdc/a.csv", runs)
    if request.param == "timed":
        fab.set(metrology={"time": "at"})
    return pd.DataFrame({"wafer": WAFERS, "at": runs["time"] + HOUR, "depth": range(100, 140)})


def deliver(fab, name, *versions):
    for rows in versions:
        fab.write(name, rows)
        intake = fab.take_in()
    return intake


def retired(fab, table):
    return sorted(fab.store.read(table.retired)[["key", "cause"]].itertuples(index=False, name=None))


@pytest.mark.parametrize(
    "order",
    [lambda r: r, lambda r: r[::-1], lambda r: r.sample(frac=1, random_state=0)],
    ids=["old", "new", "any"],
)
def test_results_outlive_a_rolling_file_whichever_row_comes_first(fab, results, order):
    deliver(
        fab,
        "lab/a.csv",
        *map(order, (results[:20], results[2:22], results[:0], results[22:], results[25:28])),
    )
    assert fab.results() == dict(zip(WAFERS, results["depth"], strict=True))
    assert (len(fab.store.read(READINGS)), retired(fab, READINGS)) == (40, [])


def test_another_tools_file_under_the_same_name_withdraws_nothing(fab, results):
    deliver(fab, "lab/a.csv", results[1:6:2], results[::2])
    assert len(fab.results()) == 23


def test_an_edit_is_followed_and_on_record_also_after_a_rename(fab, results):
    deliver(fab, "lab/a.csv", results)
    (fab.folder / "lab/a.csv").rename(fab.folder / "lab/b.csv")
    fab.take_in()
    edited = results.drop(7).replace({100: 5, 139: 6})
    intake = deliver(fab, "lab/b.csv", edited)
    assert fab.results() == dict(edited[["wafer", "depth"]].to_numpy())
    assert retired(fab, READINGS) == [("W00", "corrected"), ("W07", "withdrawn"), ("W39", "corrected")]
    assert any(
        note.startswith("Withdrawn") and "W07" in note and "lab/b.csv" in note for note in intake.notes
    )
    deliver(fab, "lab/b.csv", results)
    assert fab.results() == dict(zip(WAFERS, results["depth"], strict=True))


def test_a_copy_neither_hides_an_edit_of_the_original_nor_undoes_it(fab, results):
    deliver(fab, "lab/a.csv", results)
    deliver(fab, "lab/backup.csv", results)
    deliver(fab, "lab/a.csv", results.drop(7).replace({120: 5}))
    deliver(fab, "lab/restored.csv", results)
    assert ("W07" in fab.results(), fab.results()["W20"]) == (False, 5)


@pytest.mark.parametrize("run_comes", ["first", "later"])
def test_a_reworks_result_in_the_place_of_the_first_leaves_that_pass_its_own(fab, results, run_comes):
    deliver(fab, "lab/a.csv", results)
    rework = fab.traces(["W20"], samples=1, start=fab.start + 2 * DAY, seed=1)
    if run_comes == "first":
        deliver(fab, "fdc/b.csv", rework)
        results.loc[20, ["at", "depth"]] = fab.start + 2 * DAY + HOUR, 5
        deliver(fab, "lab/a.csv", results)
    else:
        deliver(fab, "lab/b.csv", {"wafer": ["W20"], "at": [fab.start + 2 * DAY + HOUR], "depth": [5]})
        deliver(fab, "fdc/b.csv", rework)
    values = fab.measurements.set_index("run_id")["value"]
    assert values[fab.runs.loc["W20", "run_id"]].tolist() == [120, 5]


def test_a_runs_corrected_id_leaves_no_second_run(fab):
    deliver(fab, "fdc/a.csv", fab.traces(["A", "B", "typo"]), fab.traces(["A", "B", "C"]))
    assert (fab.runs.index.tolist(), retired(fab, RUNS)) == (["A", "B", "C"], [("typo", "corrected")])


def test_a_file_in_the_order_of_its_tools_that_is_cut_short_withdraws_nothing(fab):
    fab.set(sensors={"tool": "tool"})
    rows = fab.traces(WAFERS, samples=1).assign(tool=["X", "Y"] * 20).sort_values("tool", kind="stable")
    deliver(fab, "fdc/a.csv", rows, rows[:-3])
    assert len(fab.runs) == 40


def test_an_edit_of_the_config_is_undone_though_the_file_grew_with_it(fab, results):
    deliver(fab, "lab/a.csv", results[:30])
    values, settings = fab.results(), dict(fab.settings)
    fab.set(metrology={"timezone": "Asia/Tokyo", "skip": {"wafer": ["W15"]}})
    deliver(fab, "lab/a.csv", results[:32])
    (fab.folder / "lab/a.csv").unlink()
    fab.settings = settings
    fab.take_in()
    assert fab.results().items() >= values.items()


def test_a_mistyped_id_that_is_put_right_leaves_the_quarantine(fab, results):
    deliver(fab, "lab/a.csv", results[:1].replace("W00", "WOO"), results[:1])
    assert (fab.results(), len(fab.quarantine)) == ({"W00": 100}, 0)


def test_many_rows_gone_at_once_stay_in_use_until_they_are_back(fab, results):
    runs = fab.traces(WAFERS, samples=1)
    deliver(fab, "lab/a.csv", results, results.drop(range(10, 20)))
    intake = deliver(fab, "fdc/a.csv", runs.drop(range(20, 35)))
    assert (len(fab.runs), len(fab.results())) == (40, 40)
    assert fab.store.state["ingest"]["missing"] == {"fdc/a.csv": 15, "lab/a.csv": 10}
    assert sum("vm withdraw" in note for note in intake.notes) == 2
    fab.write("fdc/a.csv", runs)
    assert not any("vm withdraw" in note for note in deliver(fab, "lab/a.csv", results).notes)


@pytest.mark.parametrize(
    "cuts",
    [[(0, 15), (9, 27), (22, 36)], [(0, 15), (15, 16), (16, 36)], [(0, 36), (0, 15), (0, 0), (20, 36)]],
)
def test_a_trace_that_a_rolling_file_cuts_in_two_is_whole(fab, cuts):
    rows, other = fab.traces(WAFERS[:6]), fab.another()
    deliver(fab, "fdc/latest.csv", *(rows[first:last] for first, last in cuts))
    deliver(other, "fdc/all.csv", rows)
    fab.assert_same(other)
    assert fab.quarantine.empty


@pytest.mark.parametrize(
    ("order", "cuts"),
    [("time", [(0, 4), (1, 6)]), ("time", [(0, 3), (3, 6)]), ("variable", [(0, 6), (0, 4)])],
)
def test_a_long_table_that_is_cut_between_sensors_keeps_them_all(fab, order, cuts):
    fab.set(sensors={"layout": "summary", "long": {"name": "variable", "value": "value"}})
    rows = fab.traces(samples=1).melt(["wafer", "time"]).sort_values(order, kind="stable")
    deliver(fab, "fdc/latest.csv", *(rows[first:last] for first, last in cuts))
    assert fab.runs[["power||value", "flow||value"]].notna().all(axis=None)


def test_ids_that_come_round_in_a_rolling_file_are_further_passes(fab):
    for day in range(3):
        fab.write("fdc/latest.csv", fab.traces(start=fab.start + day * DAY, seed=day))
        deliver(fab, "lab/latest.csv", {"wafer": ["A", "B"], "depth": [day, 10 + day]})
    assert fab.runs["run_id"].nunique() == 9
    days = fab.measurements.merge(fab.runs[["run_id", "started_at"]])
    assert (days["value"] % 10).tolist() == (days["started_at"].dt.day - fab.start.day).tolist()
    assert len(days) == 6


def test_a_result_joins_no_run_of_months_before_and_waits_for_its_own(fab, results):
    later = fab.start + 60 * DAY
    fab.write("fdc/b.csv", fab.traces(["X"], start=later))
    deliver(fab, "lab/a.csv", {"wafer": ["X"], "at": [later + HOUR], "depth": [1]})
    deliver(fab, "lab/b.csv", {"wafer": ["W03"], "at": [later + 2 * HOUR], "depth": [2]})
    assert fab.results() == {"X": 1}
    assert "metrology.max_delay" in fab.quarantine["reason"].item()
    deliver(fab, "fdc/c.csv", fab.traces(["W03"], start=later + HOUR))
    assert fab.measurements.query("key == 'W03'")["run_id"].item() == fab.runs.loc["W03", "run_id"].iloc[-1]


def test_values_in_a_sensor_file_roll_with_it_and_are_withdrawn_when_blanked(fab):
    fab.set(sensors={"layout": "summary"}, metrology={"path": []})
    rows = fab.traces(WAFERS[:8], samples=1).assign(depth=[1, None, 2, None, 3, None, 4, 5])
    deliver(fab, "fdc/a.csv", rows[:6], rows[2:])
    assert sorted(fab.results().values()) == [1, 2, 3, 4, 5]
    deliver(fab, "fdc/a.csv", rows[2:].replace({"depth": {2: None}}).drop(4))
    assert sorted(fab.results().values()) == [1, 4, 5]


def test_the_maintenance_log_outlives_its_file_and_its_section(fab):
    log = pd.DataFrame({"done": pd.date_range("2025-03-01", periods=6)})
    fab.write("fdc/a.csv", fab.traces())
    fab.set(maintenance={"path": "pm.csv", "time": "done"})
    deliver(fab, "pm.csv", log[:4], log[3:])
    del fab.settings["maintenance"]
    fab.take_in()
    assert len(fab.store.read(MAINTENANCE)) == 6


@pytest.mark.parametrize("archived", ["before the edit", "during the edit"])
@pytest.mark.parametrize(
    "edit",
    [
        {"sensors": {"skip": {"wafer": ["W0*"]}}},
        {"sensors": {"ignore": ["flow"]}},
        {"sensors": {"timezone": "Pacific/Auckland"}},
        {"metrology": {"limits": {"depth": {"upper": 120}}, "only": {"wafer": ["W1*", "W2*"]}}},
        {"metrology": {"targets": ["width"]}},
        {"timezone": "Asia/Tokyo"},
    ],
    ids=str,
)
def test_an_edit_that_is_undone_leaves_everything_as_it_was(fab, results, edit, archived):
    def archive():
        for name in ("fdc/a.csv", "lab/a.csv"):
            (fab.folder / name).unlink()

    deliver(fab, "lab/a.csv", results[:35].assign(width=7))
    summaries, values, settings = fab.summaries, fab.results(), dict(fab.settings)
    if archived == "before the edit":
        archive()
    fab.set(**edit)
    fab.take_in()
    if "skip" in str(edit):
        assert len(fab.runs) == 30
    if "limits" in str(edit):
        assert sorted(fab.results().values()) == list(range(110, 121))
    if archived == "during the edit":
        archive()
    fab.settings = settings
    fab.take_in()
    pd.testing.assert_frame_equal(fab.summaries, summaries)
    assert fab.results() == values
    assert len(fab.store.read(READINGS).query("target == 'depth'")) == 35
    assert fab.store.read(RUNS)["run_id"].is_unique
