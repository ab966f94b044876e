"""The store as the fab's record: identity, decisions, damage, backups, pruning and the audit trail."""

import io
import re
import shutil
from pathlib import Path

import duckdb
import pandas as pd
import pytest

import vm
from vm.errors import StoreError, VmError
from vm.pipeline import checking
from vm.pipeline.decisions import decide
from vm.results.trails import wafer_trails
from vm.schemas.results import REVISIONS
from vm.simulate import simulate
from vm.store import Store

pytestmark = pytest.mark.xdist_group("keeping")

FAB = simulate(wafers=80, share=0.25, tools=1, recipes=1)
END = FAB.metrology["measured_at"].max() + pd.Timedelta("1h")
WAFER = FAB.metrology["wafer"][5]


@pytest.fixture(scope="module")
def original(set_up, tmp_path_factory):
    """A step whose live estimates were made before its last two results came."""
    folder = tmp_path_factory.mktemp("keeping")
    set_up(FAB, folder, metrology=FAB.metrology[:-2], extra_config='[model]\nhorizon = "5d"')
    vm.Step(folder / "vm.toml").run(as_of=END)
    FAB.metrology[-2:].to_parquet(folder / "metrology/late.parquet")
    vm.Step(folder / "vm.toml").run(as_of=END + pd.Timedelta("1h"))
    return folder


@pytest.fixture
def step(original, tmp_path):
    """A copy, as a backup that is restored elsewhere."""
    shutil.copytree(original, tmp_path / "copy", ignore=shutil.ignore_patterns("data"))
    return vm.Step(tmp_path / "copy/vm.toml")


def edit(step, old, new, name="vm.toml"):
    assert old in step.path.read_text()
    step.path.with_name(name).write_text(step.path.read_text().replace(old, new))
    return vm.Step(step.path.with_name(name))


def archive(step):
    for path in [*step.path.parent.glob("sensors/*"), *step.path.parent.glob("metrology/*")]:
        path.unlink()


def damage(step, table):
    part = next(part for name, part in Store(step.config.store).head.files.items() if f"/{table}/" in name)
    path = step.config.store / part.path
    sound = path.read_bytes()
    path.write_bytes(sound[:4] + bytes(64) + sound[68:])
    return path, sound


def test_a_backup_without_the_input_files_is_whole(step, original, command):
    archive(step)
    assert step.run().read == 0
    for first in (True, False):
        pd.testing.assert_frame_equal(
            step.estimates(first=first), vm.Step(original / "vm.toml").estimates(first=first)
        )
    code, printed = command("check", step.path)
    assert (code, "all whole" in printed) == (0, True)


def test_the_docs_recipes_read_the_committed_rows_whatever_a_killed_job_left(step, monkeypatch):
    monkeypatch.chdir(step.path.parent)
    stray = next(Path("store/objects/series/live/estimates").iterdir())
    shutil.copy(stray, stray.with_name("00000003-0123abcd-2025-01-06.parquet"))
    manual = (Path(__file__).parents[2] / "docs/reference/store.md").read_text(encoding="utf-8")
    (python,), (sql,) = (re.findall(rf"```{kind}\n(.*?)```", manual, re.DOTALL) for kind in ("python", "sql"))
    exec(python, names := {})
    for rows in (names["estimates"], duckdb.sql(sql).df()):
        assert rows.sort_values("key")["estimate"].tolist() == step.estimates()["estimate"].tolist()


def test_another_steps_config_is_refused_but_an_edited_or_renamed_one_is_not(step, command):
    for old, new in (
        ('"polish"', '"etch"'),
        ("sensors/*", "other/*"),
        ("metrology/*", "lab/*"),
        ("thickness_nm", "depth_nm"),
    ):
        other = edit(step, old, new, "other.toml")
        for call in (other.run, other.estimates, other.evaluate):
            with pytest.raises(StoreError, match=r"belongs to the step 'polish'.*a store of its own"):
                call()
    assert edit(step, '"polish"', '"oxide polish"').run().read == 0
    assert edit(step, "", "", "renamed.toml").run().read == 0
    other = edit(step, '"oxide polish"', '"CMP"', "other.toml")
    assert command("check", other.path, "--adopt")[0] == 0
    assert len(other.estimates()) == 80


@pytest.mark.parametrize(
    "edits",
    [
        [('time = "measured_at"', "")],
        [("thickness_nm", "THICKNESS_NM")],
        [
            ('time = "measured_at"', 'time = "measured_at"\nskip = { wafer = "*" }'),
            ('skip = { wafer = "*" }', ""),
        ],
    ],
    ids=["untimed", "respelled", "left out for a while"],
)
def test_an_exclusion_holds_through_a_change_of_config(step, edits):
    decide(step.config, [WAFER], "exclude", reason="gauge fault")
    for old, new in edits:
        edit(step, old, new).run()
    measured = step.estimates().set_index("wafer")["measured"].dropna()
    assert set(FAB.metrology["wafer"]) - set(measured.index) == {WAFER}


def test_a_value_that_its_file_corrects_is_no_longer_excluded_and_explain_tells_it_all(step, command):
    decide(step.config, [WAFER], "exclude", reason="gauge fault")
    rows = FAB.metrology[:-2].copy()
    rows.loc[5, "thickness_nm"] = 511.25
    rows.drop(9).to_parquet(step.path.with_name("metrology") / "thickness.parquet")
    step.run()
    assert step.estimates().set_index("wafer").loc[WAFER, "measured"] == 511.25
    assert re.search(
        "was excluded: gauge fault.*Superseded", command("explain", step.path, WAFER)[1], re.DOTALL
    )
    assert re.search(rf"{rows['wafer'][9]}.*Withdrawn", command("quarantine", step.path)[1])


def test_explain_starts_with_what_was_first_told_and_gives_each_revisions_cause(step, command):
    wafer = FAB.summary.loc[~FAB.summary["wafer"].isin(FAB.metrology["wafer"]), "wafer"].iloc[-1]
    second = step.estimates().set_index("wafer").loc[wafer]
    edit(step, 'horizon = "5d"', 'horizon = "5d"\ncoverage = 0.8').run()
    first, latest = (step.estimates(first=first).set_index("wafer").loc[wafer] for first in (True, False))
    (trail,), _ = wafer_trails(step.config, [wafer])
    assert trail.estimates["lower"].tolist() == [first["lower"], second["lower"], latest["lower"]]
    told = f"First estimate.*{first['estimate']:.6g}.*{re.escape(first['drivers'])}.*{first['model']}"
    revised = f"because a measurement nearby.*{second['estimate']:.6g}.*because the settings changed"
    assert re.search(f"{told}.*{revised}", command("explain", step.path, wafer)[1], re.DOTALL)


def test_many_rows_are_withdrawn_only_on_the_users_word(step, command):
    path = step.path.with_name("metrology") / "thickness.parquet"
    FAB.metrology[:-2].drop(range(4, 10)).to_parquet(path)
    step.run()
    assert step.estimates()["measured"].count() == 20
    assert "vm withdraw" in command("status", step.path)[1]
    assert command("withdraw", step.path, path)[0] == 0
    step.run()
    assert step.estimates()["measured"].count() == 14
    assert "vm withdraw" not in command("status", step.path)[1]


@pytest.mark.parametrize("table", ["measurements", "files", "screening", "estimates"])
def test_a_derived_file_is_rebuilt_without_the_input_files(step, table, command):
    before = step.estimates(first=True)
    archive(step)
    for name, part in Store(step.config.store).head.files.items():
        if f"/{table}/" in name:
            (step.config.store / part.path).write_bytes(bytes(part.size))
    assert "nothing is lost" in command("check", step.path)[1]
    step.run(as_of=END + pd.Timedelta("2h"))
    assert step.estimates()[["measured", "estimate"]].count().tolist() == [20, 80]
    pd.testing.assert_frame_equal(step.estimates(first=True), before)
    assert not checking.check(step.config).head.faults


def test_a_damaged_record_is_named_until_it_is_copied_back_or_given_up(step, command):
    path, sound = damage(step, "runs")
    with pytest.raises(StoreError, match=rf"{path.name} is damaged.*backup"):
        step.run()
    path.write_bytes(sound)
    assert step.run().read == 0
    damage(step, "runs")
    assert command("check", step.path)[0] == 1
    assert command("check", step.path, "--drop-damaged")[0] == 0
    step.run()
    assert step.estimates()[["measured", "estimate"]].count().tolist() == [20, 80]


def test_going_back_to_a_commit_can_be_undone_however_many_follow(step, command):
    newest = Store(step.config.store).head.commit
    archive(step)
    assert command("check", step.path, "--restore", newest - 1)[0] == 0
    assert step.estimates()["measured"].count() == 18
    for turn in range(6):
        decide(step.config, [WAFER], "release", reason=str(turn))
    checking.restore(step.config, newest)
    assert step.estimates()["measured"].count() == 20


def test_a_prune_asks_and_what_it_deletes_stays_away(step, command, monkeypatch):
    floor, before = FAB.summary["processed_at"][30], step.estimates(first=True)
    monkeypatch.setattr("sys.stdin", io.StringIO("n\n"))
    code, printed = command("prune", step.path, "--before", floor)
    assert (code, bool(re.search(r"runs +30", printed)), len(step.estimates())) == (1, True, 80)
    assert command("prune", step.path, "--before", floor, "--yes")[0] == 0
    for path in step.config.store.rglob("*.parquet"):
        assert not pd.read_parquet(path).isin(list(FAB.summary["wafer"][:30])).any(axis=None), path
    for path in [*step.path.parent.glob("sensors/*"), *step.path.parent.glob("metrology/*")]:
        path.touch()
    assert step.run().intake.quarantined.empty
    pd.testing.assert_frame_equal(step.estimates(first=True), before[30:].reset_index(drop=True))
    assert len(step.estimates()) == 50


def test_a_prune_up_to_a_future_date_shuts_out_no_later_run(step, command):
    assert command("prune", step.path, "--before", "2099-01-01", "--yes")[0] == 0
    FAB.summary[-1:].assign(wafer="X", processed_at=END).to_parquet(
        step.path.with_name("sensors") / "x.parquet"
    )
    step.run()
    assert step.estimates()["wafer"].tolist() == ["X"]


def test_revisions_on_record_do_not_grow_with_the_runs_of_the_job(step):
    counts = []
    for turn in range(9):
        run = FAB.summary[-1:].assign(wafer=f"X{turn}", processed_at=END + pd.Timedelta(minutes=4 * turn))
        run.to_parquet(step.path.with_name("sensors") / f"x{turn}.parquet")
        step.run(as_of=END + pd.Timedelta(hours=2 + turn))
        counts.append(
            Store(step.config.store).read(REVISIONS, series="live")["key"].str.startswith("W").sum()
        )
    assert counts[-1] < 5.5 * 80


@pytest.mark.parametrize("pattern", ["sensors/**/*.parquet", "sen*", "**/2025-*.parquet", "sensors"])
def test_nothing_is_written_over_an_input_or_into_any_store(step, original, pattern, command):
    folder = edit(step, "sensors/*.parquet", pattern).path.parent
    target = next(folder.glob("sensors/*"))
    (folder / "link").symlink_to(folder / "sensors")
    (folder / "sensors/2025-elsewhere.parquet").symlink_to(
        shutil.copy(target, folder.parent / "real.parquet")
    )
    places = [target, folder / "link" / target.name, folder / "sensors/../sensors/2025-new.parquet"]
    for place in [
        *places,
        folder.parent / "real.parquet",
        folder / "store/a.csv",
        original / "store/data/a.csv",
    ]:
        assert "Choose another place" in command("export", step.path, place)[1]
    with pytest.raises(VmError, match="Choose another place"):
        step.report(step.path)
    assert command("export", step.path, folder / "estimates.csv")[0] == 0


def test_an_address_is_never_a_local_folder(step, command, monkeypatch):
    monkeypatch.chdir(step.path.parent)
    assert "gs:// addresses are not supported" in command("export", step.path, "gs://bucket/a.csv")[1]
    with pytest.raises(VmError, match=r"store: https:// addresses"):
        edit(step, 'store = "store"', 'store = "https://example.invalid/store"')
    assert not list(Path().glob("*:"))
