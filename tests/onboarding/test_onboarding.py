"""`vm init` and `vm validate`, as a new user meets them."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from vm.cli.onboarding import init, validate
from vm.config import load_config
from vm.errors import VmError
from vm.ingest import take_in

WAFERS = [f"W{number:02}" for number in range(40)]


@pytest.fixture
def drafted(fab, monkeypatch):
    """Draft a config for the fab's files, and take them in with it unedited."""
    monkeypatch.chdir(fab.folder)

    def draft(*folders):
        init([Path(folder) for folder in folders])
        config = load_config("vm.toml")
        take_in(config, fab.store, now=fab.now)
        return config

    return draft


def test_init_finds_the_parts_of_a_trace_and_of_site_metrology(fab, drafted):
    rows = fab.traces(WAFERS).rename(columns={"wafer": "WaferID", "time": "Stamp"})
    rows = rows.assign(
        MACHINE_ID=2, CHAMBER=[1.0, 1, 2, 2, 3, 3] * 40, RecipeName="R1", LOT_ID="L1", STAGE_TEMP=20
    )
    fab.write("fdc/day-1.parquet", rows[:120])
    fab.write("fdc/day-2.parquet", rows[120:])
    sites = pd.DataFrame(
        {"Substrate": np.repeat(WAFERS[::4], 3), "X": [-1.5, 0, 1.5] * 10, "Y": 0, "깊이 [nm]": 2.5}
    )
    fab.write("lab/sites.csv", sites, sep=";", decimal=",")
    config = drafted("fdc", "lab/sites.csv")
    sensors = config.sensors
    assert (sensors.layout, sensors.key, sensors.time) == ("trace", ("WaferID",), "Stamp")
    assert (sensors.step, sensors.tool, sensors.lot) == ("CHAMBER", "CHAMBER", "LOT_ID")
    assert (sensors.context, sensors.ignore) == (("RecipeName",), ("MACHINE_ID",))
    assert 'path = "fdc/*.parquet"' in Path("vm.toml").read_text()
    assert fab.results("깊이 [nm]") == dict.fromkeys(WAFERS[::4], 2.5)
    with pytest.raises(VmError, match="--force"):
        init([Path("fdc")])


def test_init_finds_a_mostly_empty_target(fab, drafted):
    fab.write("fdc/a.csv", fab.traces(WAFERS, samples=1).assign(cd=[1.5, None, None, None] * 10))
    assert drafted("fdc").sensors.layout == "summary"
    assert len(fab.results("cd")) == 10


def test_init_finds_long_tables_joined_by_lot_and_slot(fab, drafted):
    rows = fab.traces(WAFERS).assign(lot=lambda r: "L" + r["wafer"].str[1], slot=lambda r: r["wafer"].str[2])
    fab.write("fdc/a.csv", rows.melt(["wafer", "lot", "slot", "time"], var_name="sensor"))
    fab.write(
        "lab/a.csv",
        {"LOT": "L1", "SLOT": [1, 1, 2, 2], "PARAMETER": ["cd", "depth"] * 2, "VALUE": [1, 2, 3, 4]},
    )
    assert drafted("fdc", "lab").metrology.targets == ("cd", "depth")
    assert list(fab.results().values()) == [2, 4]
    assert fab.runs["power||mean"].count() == 40


def test_init_marks_what_it_cannot_tell(fab, monkeypatch, capsys):
    monkeypatch.chdir(fab.folder)
    fab.write("fdc/a.csv", "name,when,x\nA,03/04/2025,1\nB,03/05/2025,2\n")
    init([Path("fdc")])
    marked = [
        line.lstrip("# ").split()[0] for line in Path("vm.toml").read_text().splitlines() if "CHECK:" in line
    ]
    assert marked == ["key", "time_format", "targets"]
    with pytest.raises(VmError, match="nowhere"):
        init([Path("nowhere")], force=True)


def test_validate_shows_what_an_engineer_should_check_and_stores_nothing(fab, monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "200")
    depth = np.random.default_rng(5).normal(50, 5, 40)
    wafers = [f"W{number:03}" for number in range(80)]
    rows = fab.traces(wafers, samples=1).assign(tool=["[bold]T1"] * 40 + ["T2"] * 40, fixed=3.0)
    rows["leak[nm]"] = np.r_[depth, depth] * 10
    rows.loc[50:, "power"] = 1500
    fab.write("fdc/a.csv", rows)
    fab.write("lab/a.csv", {"wafer": [*wafers[:20], "stray"], "depth": depth[:21]})
    settings = 'name = "etch"\n[sensors]\npath = "fdc"\nlayout = "summary"\n'
    settings += 'key = "wafer"\ntime = "time"\ntool = "tool"\n'
    config = fab.write("vm.toml", settings + '[metrology]\npath = "lab"\ntargets = "depth"\n')
    before = set(fab.folder.rglob("*"))
    validate(config)
    shown = " ".join(capsys.readouterr().out.split())
    assert "80 runs = 80 usable + 0 quarantined" in shown
    assert "[bold]T1 40 20 50.0%" in shown
    assert "T2 40 0 0.0%" in shown
    assert "Check: Sensors that look like a copy of depth: leak[nm]." in shown
    assert "never change: fixed." in shown
    assert "stuck in the latest runs: power." in shown
    assert "no run has wafer 'stray'" in shown
    assert set(fab.folder.rglob("*")) == before


def test_the_cmp_example_reads_files_laid_out_as_published(fab):
    example = Path(__file__).parents[2] / "config/phm2016-cmp.toml"
    header = "MACHINE_ID,MACHINE_DATA,TIMESTAMP,WAFER_ID,STAGE,CHAMBER,USAGE_OF_DRESSER\n"
    fab.write("data/CMP-data/training/CMP-training-000.csv", header + "2,1,481000000.5,-5000000000,A,1.0,3\n")
    fab.write("data/CMP-data/test/CMP-test-000.csv", header)
    fab.write("data/CMP-training-removalrate.csv", "WAFER_ID,STAGE,AVG_REMOVAL_RATE\n-5000000000,A,70.5\n")
    take_in(load_config(fab.write("cmp.toml", example.read_text())), fab.store, now=fab.now)
    assert list(fab.results("AVG_REMOVAL_RATE").values()) == [70.5]
    assert fab.quarantine.empty


def test_the_commands_load_nothing_heavy_until_they_run():
    code = "import sys, vm.cli.onboarding; sys.exit(bool({'pandas', 'polars', 'prefect'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)
