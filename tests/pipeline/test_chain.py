"""A polish that takes the thickness of the deposition before it as an input."""

import shutil
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from vm.api.served import ServedStep
from vm.config import load_config
from vm.config.chain import upstream_first, upstream_of
from vm.config.settings import paths_of, settings_of, with_settings
from vm.errors import ConfigError, VmError
from vm.evaluation.subject import Subject
from vm.pipeline import export, jobs
from vm.pipeline.chain import ChainedHistory
from vm.store import Store

pytestmark = pytest.mark.xdist_group("chain")

COUNT = 200
NUMBERS = np.arange(COUNT)
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(COUNT, 4))
DEPOSITED = 900 + X[:, :2] @ [6, -4] + RANDOM.normal(0, 2, COUNT)
POLISHED = DEPOSITED - 400 + X[:, 2] + RANDOM.normal(0, 0.3, COUNT)
TIMES = pd.Timestamp("2025-03-14") + pd.to_timedelta(10 * NUMBERS, "min")
MIDDLE = pd.Timestamp("2025-03-15", tz="UTC")
UPSTREAM = '[[upstream]]\nconfig = "../deposition/vm.toml"\ninputs = ["thk"]\n'
DEPOSITION = pd.DataFrame({"wafer": [f"W{n:03}" for n in NUMBERS], "time": TIMES, "a": X[:, 0], "b": X[:, 1]})
POLISH = pd.DataFrame(
    {"ID": [f"w-{n}" for n in NUMBERS], "time": TIMES + pd.Timedelta("3h"), "c": X[:, 2], "d": X[:, 3]}
)
IS_MEASURED = NUMBERS % 3 == 0  # after the polish


def write(folder, runs, values, is_measured, extra=""):
    """Write a step whose results come an hour after their runs, and load its config."""
    key = runs.columns[0]
    folder.mkdir(exist_ok=True)
    runs.to_csv(folder / "runs.csv", index=False)
    results = runs[[key]].assign(time=runs["time"] + pd.Timedelta("1h"), thk=pd.Series(values))
    results[is_measured[runs.index]].to_csv(folder / "results.csv", index=False)
    (folder / "vm.toml").write_text(
        f'name = "{folder.name}"\n[sensors]\npath = "runs.csv"\nlayout = "summary"\nkey = "{key}"\n'
        f'time = "time"\n[metrology]\npath = "results.csv"\ntime = "time"\ntargets = "thk"\n{extra}'
    )
    return load_config(folder / "vm.toml")


def deposition(folder, runs=DEPOSITION, values=DEPOSITED, extra=""):
    return write(folder / "deposition", runs, values, NUMBERS % 2 == 0, extra)


def polish(folder, runs=POLISH, extra=UPSTREAM):
    return write(folder / "polish", runs, POLISHED, IS_MEASURED, extra)


def inputs(config, cutoff=None):
    """Return the inputs from upstream, by the key of each run that has one."""
    store = Store()
    jobs.take_in(config, store, now=pd.Timestamp.now("UTC"))
    known = ChainedHistory(config, store).at(cutoff or pd.Timestamp.now("UTC"), has_all_files=not cutoff)
    rows = known.measurements.query("role == 'input'").drop(columns="key")
    return rows.merge(known.runs[["run_id", "key"]]).set_index("key")


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


@pytest.fixture(scope="module")
def line(tmp_path_factory):
    """Both steps have run. The deposition lacks its last twenty wafers, and the polish its last one."""
    folder = tmp_path_factory.mktemp("line")
    jobs.run(deposition(folder, DEPOSITION[:-20]))
    jobs.run(polish(folder, POLISH[:-1]))
    return folder


@pytest.fixture
def copy(line, tmp_path):
    return shutil.copytree(line, tmp_path / "line")


def test_the_interval_follows_what_is_known_of_the_input(line):
    rows = export.estimates(load_config(line / "polish/vm.toml")).assign(truth=POLISHED[:-1])
    rows = rows[~IS_MEASURED[:-1]]
    kinds = np.select([rows.index >= COUNT - 20, rows.index % 2 == 0], ["missing", "measured"], "estimated")
    error = (rows["estimate"] - rows["truth"]).groupby(kinds).agg(rms)
    width = (rows["upper"] - rows["lower"]).groupby(kinds).mean()
    assert error["measured"] < 0.6  # the noise is 0.3
    assert error["estimated"] < 2.6  # and that of the deposition is 2
    assert 4 * width["measured"] < 2 * width["estimated"] < width["missing"]
    assert rows["truth"].between(rows["lower"], rows["upper"]).mean() > 0.8


def test_a_late_upstream_value_makes_its_run_due(copy):
    config = load_config(copy / "polish/vm.toml")
    assert jobs.run(config).tally.revised == 0
    jobs.run(deposition(copy))
    jobs.run(config)
    assert rms((export.estimates(config)["estimate"] - POLISHED[:-1])[-19:]) < 2.6


def test_the_service_takes_what_was_just_posted_upstream(copy):
    def post(step, row):
        return step.post("sensors", row.to_json(orient="records", date_format="iso").encode()).answer[0]

    before, after = (ServedStep(load_config(copy / name / "vm.toml")) for name in ("deposition", "polish"))
    incoming = post(before, DEPOSITION[-1:].assign(a=2.0, b=-1.0))["estimate"]
    assert incoming == pytest.approx(916, abs=3)
    assert post(after, POLISH[-1:])["estimate"] == pytest.approx(incoming - 400 + X[-1, 2], abs=1)


def test_a_run_takes_the_last_pass_before_it_and_a_rework_takes_none(tmp_path):
    again = DEPOSITION.loc[[0, 2]].set_axis([4, 6]).assign(time=TIMES[0] + pd.to_timedelta([20, 40], "h"))
    jobs.run(deposition(tmp_path, pd.concat([DEPOSITION[:3], again])))
    runs = POLISH.loc[[0, 2, 2]].assign(time=TIMES[0] + pd.to_timedelta([22, 22, 36], "h"))
    found = inputs(polish(tmp_path, runs.reset_index(drop=True)))["value"]
    assert sorted(found.items()) == [
        ("w-0", pytest.approx(DEPOSITED[4])),
        ("w-2", pytest.approx(DEPOSITED[2])),
    ]


def test_wafers_are_joined_by_a_column_outside_the_key(copy):
    runs = POLISH.assign(ID=NUMBERS[::-1], scribe=DEPOSITION["wafer"])
    found = inputs(polish(copy, runs, UPSTREAM + 'key = { scribe = "wafer" }'))
    assert found["value"][str(COUNT - 1)] == pytest.approx(DEPOSITED[0])


def test_a_replay_takes_no_estimate_that_was_made_later(copy):
    config = load_config(copy / "polish/vm.toml")
    assert (inputs(config, MIDDLE)["error"] == 0).all()
    assert "vm backfill" in jobs.backfill(config, end="2025-03-14 06:00").notes[0]


def test_later_upstream_data_leave_earlier_first_estimates_identical(tmp_path):
    found = []
    for change in (0, 5):
        (folder := tmp_path / str(change)).mkdir()
        is_later = TIMES + pd.Timedelta("1h") > MIDDLE.tz_localize(None)
        jobs.backfill(deposition(folder, values=DEPOSITED + change * is_later), every="1d")
        jobs.backfill(config := polish(folder), every="1d")
        found.append(export.estimates(config, first=True))
    is_earlier = found[0]["known_at"] <= MIDDLE
    assert rms((found[0]["estimate"] - POLISHED[: len(is_earlier)])[is_earlier]) < 2.6
    pd.testing.assert_frame_equal(found[0][is_earlier], found[1][is_earlier], check_exact=True)
    assert not found[0]["estimate"].equals(found[1]["estimate"])


def test_a_replay_sets_aside_an_upstream_result_until_a_later_one_bears_it_out(tmp_path):
    jobs.run(deposition(tmp_path, DEPOSITION[:80], DEPOSITED + 100 * np.isin(NUMBERS, [40, 42])))
    runs = POLISH.assign(time=TIMES + pd.Timedelta("5min"))
    config = polish(tmp_path, runs[:80])
    first, second = TIMES.tz_localize("UTC")[[40, 42]] + pd.Timedelta("1h")
    assert "w-40" not in inputs(config, first).index
    assert inputs(config, second)["value"]["w-40"] == pytest.approx(DEPOSITED[40] + 100)


def test_a_replayed_plan_has_no_upstream_result_that_came_after_its_run(tmp_path, caplog):
    jobs.run(deposition(tmp_path, DEPOSITION[:100]))
    config = polish(tmp_path, POLISH.assign(time=TIMES + pd.Timedelta("5min"))[:100])
    replay = Subject.load(config, None).replay("thk", timedelta(minutes=10))
    answers = replay.answers(replay.sampling.today)
    assert rms(answers["vm"] - answers["truth"]) > 4  # the deposition alone varies by 7
    assert "vm backfill" in caplog.text


def test_an_upstream_gauges_offset_is_taken_off_its_results(tmp_path):
    is_second = NUMBERS % 6 == 0
    config = deposition(tmp_path, values=DEPOSITED + 20 * is_second)
    results = pd.read_csv(file := tmp_path / "deposition/results.csv")
    results.assign(gauge=np.where(is_second[::2], "M2", "M1")).to_csv(file, index=False)
    jobs.run(config)
    found = inputs(polish(tmp_path))["value"][POLISH["ID"][::2]]
    assert found.tolist() == pytest.approx(DEPOSITED[::2], abs=1)


def test_an_upstream_mean_that_is_repeated_on_its_lot_is_no_wafers_measurement(tmp_path):
    means = pd.Series(DEPOSITED).groupby(NUMBERS // 10).transform("mean")
    folder = tmp_path / "deposition"
    write(folder, DEPOSITION.assign(lot=NUMBERS // 10), means, NUMBERS >= 0)
    (file := folder / "vm.toml").write_text(file.read_text().replace("layout", 'lot = "lot"\nlayout'))
    jobs.run(load_config(file))
    assert (inputs(polish(tmp_path))["error"] > 0).all()


def test_steps_are_ordered_and_a_cycle_is_named(tmp_path):
    steps = {step.file: step for step in (polish(tmp_path), deposition(tmp_path))}
    second, first = steps
    assert upstream_first(steps) == [[first], [second]]
    assert (upstream_of(first, steps), upstream_of(second, steps)) == ([], [first])
    deposition(tmp_path, extra=UPSTREAM.replace("deposition", "polish"))
    with pytest.raises(ConfigError, match=r"cycle: .*polish.* -> .*deposition.* -> .*polish"):
        jobs.run(steps[second])


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (UPSTREAM, "'deposition' has no estimates yet"),
        (UPSTREAM.replace("deposition", "etch"), "there is no file"),
        (UPSTREAM.replace("thk", "depth"), r"'depth' is not one of the targets \['thk'\]"),
        (UPSTREAM + 'key = { ID = "lot" }', "'lot' is not in the key"),
        (UPSTREAM + 'path = "x.csv"', "upstream.path: unknown key; the keys of a table with `config`"),
    ],
)
def test_a_wrong_table_is_refused(tmp_path, extra, message):
    deposition(tmp_path)
    with pytest.raises(VmError, match=message):
        jobs.run(polish(tmp_path, POLISH[:3], extra))


def test_an_upstream_step_that_left_the_file_can_be_restored(tmp_path):
    chained = polish(tmp_path)
    restored = with_settings(polish(tmp_path, extra=""), settings_of(chained), paths_of(chained))
    assert restored.upstream_steps == chained.upstream_steps
    assert str(tmp_path) not in settings_of(chained)
