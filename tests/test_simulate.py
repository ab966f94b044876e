import tomllib
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from vm.config import load_config
from vm.simulate import simulate

TABLES = ["traces", "summary", "metrology", "maintenance", "truth"]


@pytest.fixture(scope="module")
def fab():
    return simulate()


def likeness_of_neighbours(fab, column):
    runs = fab.summary.assign(thickness_nm=fab.truth["thickness_nm"])
    centred = runs[column] - runs.groupby(["tool", "recipe"])[column].transform("mean")
    return centred.corr(centred.groupby(runs["tool"]).shift())


def test_the_seed_decides_everything(fab):
    again = simulate()
    for table in TABLES:
        pd.testing.assert_frame_equal(getattr(again, table), getattr(fab, table))
    assert not simulate(seed=1).truth.equals(fab.truth)


def test_metrology_is_sparse_late_and_true(fab):
    joined = fab.metrology.merge(fab.truth, on=["wafer", "thickness_nm"], validate="1:1")
    assert len(joined) == 120
    assert (joined["measured_at"] - joined["processed_at"]).min() > pd.Timedelta("30min")
    assert set(simulate(share=0.05).metrology["wafer"]) < set(fab.metrology["wafer"])


def test_lots_run_in_bursts_on_one_tool_and_recipe(fab):
    assert (fab.summary.groupby("lot")[["tool", "recipe"]].nunique() == 1).all(axis=None)
    gaps = fab.summary.groupby("tool")["processed_at"].diff()
    assert gaps.median() < pd.Timedelta("6min")
    assert gaps.max() > pd.Timedelta("6h")


def test_traces_play_out_the_summary(fab):
    summary = fab.summary.set_index("wafer")
    assert fab.traces.groupby("wafer")["sampled_at"].max().eq(summary["processed_at"]).all()
    polish = fab.traces.query("step == 'polish'").groupby("wafer")["head_pressure_kpa"].median()
    np.testing.assert_allclose(polish, summary["head_pressure_kpa"], rtol=0.02)


def test_the_pad_counter_resets_at_each_logged_maintenance(fab):
    resets = fab.summary[fab.summary.groupby("tool")["pad_usage"].diff() < 0]
    assert len(resets) >= 2
    assert list(resets["tool"]) == list(fab.maintenance["tool"])
    assert set(resets["processed_at"].array - fab.maintenance["done_at"].array) == {pd.Timedelta("4min")}


def test_maintenance_steps_the_thickness_and_no_sensor():
    level, stepped = simulate(tools=1, maintenance_step=0), simulate(tools=1, maintenance_step=3)
    pd.testing.assert_frame_equal(level.summary, stepped.summary)
    jumps = (stepped.truth["thickness_nm"] - level.truth["thickness_nm"]).diff().fillna(0).abs()
    np.testing.assert_allclose(jumps, 3 * level.noise_nm * (level.summary["pad_usage"] == 0), atol=1e-9)


@pytest.mark.parametrize("column", ["thickness_nm", "head_pressure_kpa"])
def test_neighbours_are_alike_unless_independent(fab, column):
    assert 0.3 < likeness_of_neighbours(fab, column) < 0.9
    assert abs(likeness_of_neighbours(simulate(independent=True), column)) < 0.1


def test_extra_sensors_change_nothing_else(fab):
    wide = simulate(extra_sensors=190)
    assert wide.summary.select_dtypes("float").shape[1] == 200
    pd.testing.assert_frame_equal(wide.summary[fab.summary.columns], fab.summary)


@pytest.mark.parametrize(("layout", "table"), [("trace", "traces"), ("summary", "summary")])
def test_written_files_match_their_config(fab, tmp_path, layout, table):
    config = load_config(fab.write(tmp_path, layout=layout, extra_config="[model]\ncoverage = 0.8"))
    assert (config.sensors.layout, config.model.coverage) == (layout, 0.8)
    written = pd.read_parquet(tmp_path / "sensors")
    pd.testing.assert_frame_equal(written, getattr(fab, table))
    assert config.sensors.time in written
    spec = config.specs["thickness_nm"]
    assert fab.truth["thickness_nm"].between(spec.lower, spec.upper).mean() == pytest.approx(0.97, abs=0.005)


def test_an_altered_fab_writes_its_alterations(fab, tmp_path):
    path = replace(fab, traces=fab.traces.head(5)).write(tmp_path, maintenance_log=True)
    assert len(pd.read_parquet(tmp_path / "sensors")) == 5
    log = tomllib.loads(path.read_text())["maintenance"]
    assert pd.read_csv(tmp_path / log["path"])[[log["tool"], log["time"]]].shape == fab.maintenance.shape


def test_a_single_unmeasured_wafer_is_a_fab(tmp_path):
    fab = simulate(wafers=1, share=0)
    assert (len(fab.summary), len(fab.metrology)) == (1, 0)
    assert load_config(fab.write(tmp_path)).name == "polish"


def test_a_share_above_one_is_refused():
    with pytest.raises(ValueError, match="share"):
        simulate(share=10)
