"""`vm validate`, as a new user meets it."""

import json
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandera.polars as pa
import polars as pl
import pytest
from pandera.errors import SchemaErrors

from vm.cli.onboarding import validate
from vm.config import load_config
from vm.evaluation import evaluate
from vm.ingest import take_in

SETTINGS = """name = "etch"
metrology = { path = "lab", targets = "depth" }
[sensors]
path = "fdc"
key = "wafer"
time = "time"
"""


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


def test_validate_names_a_tool_without_measurements_and_a_lone_early_file(fab, command):
    wafers = [f"W{number:03}" for number in range(120)]
    fab.write("fdc/a.csv", fab.traces(wafers, samples=1).assign(tool=["T1", "T2"] * 60))
    fab.write("fdc/b.csv", fab.traces(["early"], start="2000-01-01", samples=1).assign(tool="T1"))
    fab.write("lab/a.csv", {"wafer": wafers[::4], "depth": np.random.default_rng(0).normal(size=30)})
    _, shown = command("validate", fab.write("vm.toml", SETTINGS + 'tool = "tool"\nlayout = "summary"\n'))
    assert "blind spot: no measurement speaks for tool T2" in shown
    assert "days from all the others: early (2000-01-01)" in shown


def test_the_written_contract_holds_its_owner_to_the_same_rules(fab, command):
    rows = fab.traces()
    fab.write("fdc/a.parquet", rows)
    fab.write("lab/a.csv", {"wafer": ["A"], "depth": [1]})
    config = fab.write("vm.toml", SETTINGS + 'limits = { "pow*" = { upper = 2000 } }\n')
    assert command("validate", config, "--contract", fab.folder / "contracts")[0] == 0
    assert {path.name for path in (fab.folder / "contracts").iterdir()} == {"sensors.json", "metrology.json"}
    contract = pa.DataFrameSchema.from_json(fab.folder / "contracts/sensors.json")
    table = pl.DataFrame(rows).with_columns(pl.col("time").dt.replace_time_zone("UTC"))
    contract.validate(table)
    broken = table.with_columns(wafer=pl.lit(None, pl.String), power=2001.0, flow=pl.lit("3"))
    with pytest.raises(SchemaErrors) as caught:
        contract.validate(broken, lazy=True)
    assert set(caught.value.failure_cases["column"]) == {"wafer", "power", "flow"}


def test_the_contract_is_written_for_files_that_do_not_fit_and_never_among_them(fab, command, files_in):
    fab.write("fdc/a.csv", "id,x\nA,1\n")
    config = fab.write("vm.toml", SETTINGS)
    before = files_in(fab.folder)
    for place in ("fdc", "fdc/a.csv", "lab/new.json", "store/contract.json", "vm.toml"):
        assert command("validate", config, "--contract", fab.folder / place)[0] == 1
    assert files_in(fab.folder) == before
    code, shown = command("validate", config, "--contract", fab.folder / "contract.json")
    assert (code, "no column 'wafer'" in shown) == (1, True)
    written = json.loads((fab.folder / "contract.json").read_text())
    assert list(written["sensors"]["columns"]) == ["wafer", "time"]
    assert list(written["metrology"]["columns"]) == ["wafer", "depth"]


def test_validate_and_evaluate_name_a_blind_spot_in_the_inputs(fab, command):
    numbers = np.arange(90)
    is_measured = numbers % 6 == 0
    runs = fab.traces([f"W{number:03}" for number in numbers], samples=1)
    fab.write("fdc/a.csv", runs.assign(kind=np.where(is_measured, "MONITOR", "PRODUCT")))
    fab.write("lab/a.csv", runs[["wafer"]].assign(depth=np.sin(numbers))[is_measured])
    config = fab.write("vm.toml", SETTINGS + 'layout = "summary"\n')
    assert "no measurement speaks for wafers whose kind is PRODUCT" in command("validate", config)[1]
    spots = evaluate(load_config(config), every=timedelta(days=9)).blind_spots["depth"]
    assert [spot.is_within.tolist() for spot in spots] == [(~is_measured).tolist()]
