"""Files that arrive late, grow, change or go."""

import pickle

import pandas as pd
import pytest

from vm.errors import ConfigError
from vm.schemas.inputs import RUNS
from vm.store import Store, writing


def test_nothing_new_changes_nothing_and_the_store_is_not_input(fab):
    fab.set(sensors={"path": "**/*.parquet"})
    fab.write("fdc/a.parquet", fab.traces())
    fab.write("lab/a.csv", {"wafer": ["A", "Z"], "depth": [1, 2]})
    fab.write("lab/bad.csv", "nonsense\n")
    manifests, progress = [], []
    for expected in (2, 0):
        with writing(fab.config.store) as fab.store:
            assert fab.take_in(progress=lambda *counts: progress.append(counts)).files_read == expected
            fab.store.commit()
        manifests.append((fab.config.store / "manifest.json").read_bytes())
    assert manifests[0] == manifests[1]
    assert progress[-1] == (3, 3)
    assert len(Store(fab.config.store).read(RUNS)) == 3


def test_a_growing_trace_keeps_its_id(fab):
    rows = fab.traces()
    fab.write("fdc/middle.csv", rows[8:15])
    fab.take_in()
    ids = fab.runs["run_id"]
    fab.write("fdc/later.csv", rows[15:])
    intake = fab.take_in()
    assert intake.changed_runs["run_id"].tolist() == [ids["C"]]
    fab.write("fdc/earlier.csv", rows[:8])
    fab.take_in()
    assert fab.runs.loc["B", "started_at"] == rows["time"][6].tz_localize("UTC")
    assert fab.runs["run_id"][1:].equals(ids)
    assert fab.versions["samples"].tolist() == [6, 6, 6]


def test_an_edited_file_corrects_and_withdraws(fab):
    rows = fab.traces(["A", "B", "C", "D"])
    fab.write("fdc/a.csv", rows)
    fab.write("lab/a.csv", {"wafer": ["A", "B", "C"], "depth": [1, 2, 3]})
    fab.take_in()
    ids = fab.runs["run_id"]
    rows.loc[rows["wafer"] == "B", "power"] = 5
    rows.loc[rows["wafer"] == "D", "time"] += pd.Timedelta(days=30)
    fab.write("fdc/a.csv", rows[rows["wafer"] != "C"])
    intake = fab.take_in()
    assert intake.changed_runs["run_id"].tolist() == ids[["B", "D"]].tolist()
    assert sorted(fab.versions["run_id"]) == sorted(ids[["A", "B", "D"]])
    assert fab.runs.loc["B", "power||max"] == 5
    assert fab.results() == {"A": 1, "B": 2}
    assert fab.quarantine["key"].tolist() == ["C"]
    fab.write("lab/a.csv", {"wafer": ["A", "B", "D"], "depth": [9, 2, 3]})
    fab.take_in()
    assert fab.results() == {"A": 9, "B": 2, "D": 3}
    assert len(fab.measurements) == 3
    assert fab.quarantine.empty


@pytest.mark.parametrize("name", ["fdc/b.parquet", "fdc/b.csv"])
def test_a_half_copied_file_is_taken_up_later(fab, name):
    fab.write("fdc/a.csv", fab.traces(["A"]))
    whole = fab.write(name, fab.traces(["B"])).read_bytes()
    fab.now += pd.Timedelta(hours=1)
    fab.write(name, whole[:-20], is_recent=True)
    fab.now -= pd.Timedelta(hours=1)
    assert any("Still being copied" in note for note in fab.take_in().notes)
    assert (fab.runs.index.tolist(), len(fab.quarantine)) == (["A"], 0)
    assert fab.take_in().quarantined["source"].tolist() == [name]  # an hour on, the copy has plainly failed
    fab.write(name, whole)
    fab.take_in()
    assert (fab.runs["samples"].tolist(), len(fab.quarantine)) == ([6, 6], 0)


def test_archived_files_leave_their_wafers_and_a_fragment_does_not_replace_one(fab):
    rows = fab.traces()
    files = [fab.write("fdc/a.csv", rows.drop(11)), fab.write("lab/a.csv", {"wafer": ["A"], "depth": [1]})]
    fab.take_in()
    before = fab.summaries
    for file in files:
        file.unlink()
    fab.take_in()
    fab.write("fdc/b.csv", rows[11:12])
    intake = fab.take_in()
    pd.testing.assert_frame_equal(fab.summaries, before)
    assert fab.results() == {"A": 1}
    assert intake.quarantined[["kind", "key", "count"]].values.tolist() == [["row", "B", 1]]


def test_a_renamed_file_changes_no_run(fab):
    file = fab.write("fdc/a.csv", fab.traces())
    fab.take_in()
    file.rename(file.with_name("b.csv"))
    assert fab.take_in().changed_runs.empty
    assert set(fab.runs["sources"]) == {"fdc/b.csv"}


def test_an_odd_file_among_good_ones_is_quarantined_and_what_it_gave_before_stays(fab):
    fab.write("fdc/a.csv", fab.traces())
    fab.write("fdc/b.parquet", b"not Parquet at all")
    fab.take_in()
    fab.write("fdc/a.csv", fab.traces().drop(columns="wafer"))
    fab.take_in()
    assert fab.quarantine[["kind", "source"]].values.tolist() == [
        ["file", "fdc/a.csv"],
        ["file", "fdc/b.parquet"],
    ]
    assert len(fab.runs) == 3
    (fab.folder / "fdc/b.parquet").unlink()
    fab.take_in()
    assert fab.quarantine["source"].tolist() == ["fdc/a.csv"]


def test_a_quarantined_start_is_completed_by_the_rest_of_its_run(fab):
    rows = fab.traces(["A"])
    fab.write("fdc/a.csv", rows[:2].assign(power=None, flow=None))
    assert fab.take_in().quarantined["kind"].tolist() == ["run"]
    fab.write("fdc/b.csv", rows[2:])
    fab.take_in()
    assert (fab.runs["samples"].tolist(), len(fab.quarantine)) == ([6], 0)


def test_sensors_that_come_go_or_change_type_are_named(fab):
    fab.write("fdc/0.parquet", fab.traces()[:0].astype(object))
    fab.write("fdc/1.parquet", fab.traces().assign(bias=None, valve=1))
    assert not any("Sensors that" in note for note in fab.take_in().notes)
    later = fab.traces(["D"], start="2025-03-15").assign(bias=2.0, valve="open")
    fab.write("fdc/2.parquet", later.drop(columns="flow").rename(columns={"power": "POWER"}))
    notes = fab.take_in().notes
    assert "Sensors that appeared: bias." in notes
    assert "Sensors that vanished: flow." in notes
    assert "Sensors that changed between numbers and text: valve." in notes
    assert fab.runs["bias||mean"].notna().tolist() == [False, False, False, True]
    assert fab.runs["power||mean"].notna().all()


def test_new_settings_reread_everything_but_the_key_is_fixed(fab):
    fab.write("fdc/a.csv", fab.traces().assign(stage=1))
    fab.take_in()
    fab.set(sensors={"ignore": ["flow", "flwo"]})
    intake = fab.take_in()
    assert (intake.files_read, fab.store.state["ingest"]["unused_sensors"]) == (1, ["flow"])
    assert fab.runs["flow||mean"].notna().all()
    assert "sensors.ignore: 'flwo' matches no column; is it 'flow'?" in intake.notes
    fab.set(sensors={"key": ["wafer", "stage"]})
    with pytest.raises(ConfigError, match=r"sensors\.key"):
        fab.take_in()


def test_a_path_that_matches_nothing_is_a_mistake(fab):
    with pytest.raises(ConfigError, match=r"sensors\.path"):
        fab.take_in()
    fab.write("fdc/a.csv", fab.traces())
    fab.set(metrology={"path": "lba/*.csv"})
    with pytest.raises(ConfigError, match=r"metrology\.path"):
        fab.take_in()


def test_work_can_go_to_other_processes_and_a_lost_file_is_left_to_a_retry(fab):
    file = fab.write("fdc/a.parquet", fab.traces())

    def sent(value):
        return pickle.loads(pickle.dumps(value))

    def losing_the_file(work, jobs):
        file.unlink()
        return map(work, jobs)

    fab.write("fdc/b.csv", fab.traces().assign(time="never"))
    fab.take_in(map_files=lambda work, jobs: [sent(sent(work)(sent(job))) for job in jobs])
    assert (len(fab.runs), len(fab.quarantine)) == (3, 1)
    fab.write("fdc/a.parquet", fab.traces())
    with pytest.raises(FileNotFoundError):
        fab.take_in(map_files=losing_the_file)
