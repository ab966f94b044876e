"""The commands that need no Prefect, as a user types them."""

import subprocess
import sys

import pandas as pd
import pytest

from vm import Step
from vm.pipeline import jobs
from vm.simulate import simulate

pytestmark = pytest.mark.xdist_group("cli")

FAB = simulate(wafers=200, share=0.2)


@pytest.fixture(scope="module")
def config(set_up, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    summary = FAB.summary.rename(columns={"head_pressure_kpa": "P[bold]온도"})
    summary["recipe"] = summary["recipe"].map({"R1": "=1+1", "R2": "-007"})
    jobs.run(set_up(FAB, folder, summary=summary))
    return folder / "vm.toml"


def test_export_keeps_text_as_text(config, command, tmp_path):
    for name in ("out.csv", "out.parquet"):
        assert command("export", config, tmp_path / name)[0] == 0
    rows = pd.read_parquet(tmp_path / "out.parquet")
    assert list(rows)[:7] == ["wafer", "pass", "tool", "recipe", "target", "processed_at", "measured"]
    assert set(rows["recipe"]) == {"=1+1", "-007"}
    assert set(pd.read_csv(tmp_path / "out.csv", dtype=str)["recipe"]) == {"'=1+1", "-007"}


@pytest.mark.parametrize("place", ["metrology/thickness.parquet", "sensors/new.parquet", "store/out.csv"])
def test_export_never_writes_among_the_inputs(config, command, place):
    code, printed = command("export", config, config.parent / place)
    assert (code, "Choose another place" in printed) == (1, True)


def test_status_and_measure_next_name_unmeasured_wafers(config, command, tmp_path):
    code, printed = command("status", config)
    assert (code, "200 runs, 40 measured" in printed, "stale-feed" in printed) == (0, True, True)
    assert command("measure-next", config, "-n", 8, "--out", tmp_path / "picks.csv")[0] == 0
    picks = pd.read_csv(tmp_path / "picks.csv")
    assert picks["wafer"].nunique() == 8
    assert (picks["why"] == "routine").sum() == 2
    assert not picks["wafer"].isin(FAB.metrology["wafer"]).any()
    assert all(wafer in printed for wafer in picks["wafer"][:5])
    assert Step(config).measure_next(8)[["wafer", "why"]].to_dict() == picks[["wafer", "why"]].to_dict()


def test_explain_shows_sensors_as_written(config, command):
    assert "P[bold]온도" in command("explain", config)[1]
    code, printed = command("explain", config, "W100")
    assert (code, "estimate:" in printed, "drivers:" in printed) == (0, True, True)


def test_a_decision_is_listed_with_its_reason(config, command):
    wafer = FAB.metrology["wafer"][0]
    assert command("exclude", config, wafer, "--reason", "scratched")[0] == 0
    assert "Excluded: scratched" in command("quarantine", config)[1]
    assert command("release", config, wafer, "--reason", "it was dust")[0] == 0
    assert f"of {wafer}: it was dust" in command("quarantine", config)[1]


def test_a_mistake_gets_one_line(config, command, tmp_path, set_up):
    set_up(FAB, tmp_path)
    for arguments, remedy in (
        (["status", tmp_path / "none.toml"], "vm init"),
        (["status", tmp_path / "vm.toml"], "Start with `vm run`"),
        (["export", config, tmp_path / "out.xlsx"], "must end in .parquet or .csv"),
        (["explain", config, "W999"], "No run has the key"),
        (["evaluate", config, "--methods", "magic"], "Choose all, or among"),
    ):
        code, printed = command(*arguments)
        assert (code, printed.count("\n"), remedy in printed) == (1, 1, True)


def test_reading_commands_load_neither_prefect_nor_the_learners(config):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-c", "from vm.cli import main; main()", "status", config],
        capture_output=True,
        text=True,
        check=True,
    )
    loaded = {line.rsplit("|", 1)[-1].strip() for line in done.stderr.splitlines()}
    assert "pandas" in loaded
    assert not loaded & {"prefect", "sklearn", "xgboost"}
