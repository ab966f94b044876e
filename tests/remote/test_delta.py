"""Delta tables, read through their log."""

import sys
from functools import partial

import pandas as pd
import pytest
from deltalake import DeltaTable, write_deltalake

from vm.errors import ConfigError

pytestmark = pytest.mark.xdist_group("remote")


@pytest.fixture(params=["disk", "bucket"])
def lake(request, tmp_path):
    return request.getfixturevalue("bucket") if request.param == "bucket" else str(tmp_path / "lake")


def test_a_table_is_what_its_log_says(lake, line, step_with, from_files):
    options = {"storage_options": {"AWS_ALLOW_HTTP": "true"} if lake.startswith("s3") else None}
    write, table = partial(write_deltalake, **options), partial(DeltaTable, **options)
    write(f"{lake}/fdc", line.traces.assign(head_pressure_kpa=0.0), partition_by=["lot"])
    write(f"{lake}/fdc", line.traces, partition_by=["lot"], mode="overwrite")
    for rows in (line.metrology[:9], line.metrology[9:]):
        write(f"{lake}/results", rows, mode="append")
    step = step_with(f'path = "{lake}/fdc"', f'path = "{lake}/results/*.parquet"')
    step.run()
    pd.testing.assert_frame_equal(step.estimates()[list(from_files)], from_files)

    results, wafers = table(f"{lake}/results"), line.metrology["wafer"].tolist()
    results.optimize.compact()
    assert not any("Superseded" in note or "Withdrawn" in note for note in step.run().intake.notes)
    results.update({"thickness_nm": "511.5"}, predicate=f"wafer = '{wafers[0]}'")
    results.delete(f"wafer = '{wafers[-1]}'")
    table(f"{lake}/fdc").delete("wafer = 'W31'")
    step.run()
    measured = step.estimates().set_index("wafer")["measured"]
    assert (measured[wafers[0]], pd.isna(measured[wafers[-1]]), "W31" in measured) == (511.5, True, False)
    assert len(measured) == len(line.summary) - 1


def test_a_table_with_mapped_columns_is_read_under_their_names(tmp_path, line, step_with):
    write_deltalake(tmp_path / "results", line.metrology, configuration={"delta.columnMapping.mode": "name"})
    step = step_with(metrology=f'path = "{tmp_path}/results"')
    step.run()
    assert step.estimates()["measured"].count() == len(line.metrology)


def test_init_drafts_a_config_for_tables(tmp_path, line, command):
    write_deltalake(tmp_path / "lake/fdc", line.traces, partition_by=["lot"])
    write_deltalake(tmp_path / "lake/results", line.metrology)
    assert command("init", tmp_path / "lake", "--out", tmp_path / "vm.toml")[0] == 0
    assert "60 usable" in command("validate", tmp_path / "vm.toml")[1]


def test_a_missing_extra_is_named_with_its_command(tmp_path, line, step_with, monkeypatch):
    write_deltalake(tmp_path / "results", line.metrology)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(ConfigError, match=r"pip install .virtual-metrology\[delta\]"):
        step_with(metrology=f'path = "{tmp_path}/results"').run()
