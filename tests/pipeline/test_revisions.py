"""Files that change under a live store."""

import numpy as np
import pandas as pd
import pytest

from vm.pipeline import export, jobs
from vm.report.page import write_report
from vm.results.status import measure_next, read_status
from vm.simulate import simulate
from vm.store import Store

FAB = simulate(wafers=90, share=0.15, tools=1, recipes=1)
END = FAB.metrology["measured_at"].max() + pd.Timedelta("1D")
HOUR = pd.Timedelta("1h")


@pytest.fixture
def config(set_up, tmp_path):
    return set_up(FAB, tmp_path, maintenance_log=True, extra_config='[model]\nhorizon = "5d"')


def test_a_live_first_estimate_survives_a_correction_that_moves_its_run(set_up, tmp_path):
    config = set_up(FAB, tmp_path, extra_config='[model]\nhorizon = "5d"', metrology=FAB.metrology[:3])
    jobs.run(config, as_of=END)
    before = export.estimates(config, first=True)
    last = max((tmp_path / "sensors").iterdir())
    rows = pd.read_parquet(last)
    rows.assign(processed_at=rows["processed_at"] + 14 * HOUR).to_parquet(last)
    assert jobs.run(config, as_of=END + 20 * HOUR).read == len(rows)
    pd.testing.assert_frame_equal(export.estimates(config, first=True), before)
    assert len(export.estimates(config)) == 90


def test_a_measurement_after_the_cutoff_reaches_neither_export_nor_verdict(config, tmp_path):
    wafer = FAB.summary.loc[~FAB.summary["wafer"].isin(FAB.metrology["wafer"]), "wafer"].iloc[-1]
    late = pd.DataFrame({"wafer": [wafer], "measured_at": END + HOUR, "thickness_nm": 14000.0})
    late.to_parquet(tmp_path / "metrology/late.parquet")
    assert jobs.run(config, as_of=END).comparisons[0].held_out.count == len(FAB.metrology)
    assert export.estimates(config)["measured"].max() < 600


def test_a_late_log_entry_is_acted_on_and_measured_picks_leave_the_list(config, tmp_path):
    jobs.run(config, as_of=END)
    assert len(measure_next(config, Store(config.store))) == 5
    pd.DataFrame({"tool": ["CMP1"], "done_at": FAB.summary["processed_at"][60]}).to_csv(
        tmp_path / "maintenance.csv", index=False
    )
    assert [change["kind"] for change in jobs.run(config, as_of=END + HOUR).tally.changes] == ["maintenance"]
    FAB.truth.rename(columns={"processed_at": "measured_at"}).to_parquet(tmp_path / "metrology/all.parquet")
    jobs.run(config, as_of=END + 2 * HOUR)
    assert measure_next(config, Store(config.store)).empty


def test_a_store_whose_runs_were_all_left_out_still_answers(set_up, tmp_path):
    config = set_up(FAB, tmp_path, metrology=FAB.metrology[:3])
    jobs.run(config)
    sensors = config.sensors.model_copy(update={"skip": {"tool": ("*",)}})
    config = config.model_copy(update={"sensors": sensors})
    assert jobs.run(config).read == 0
    assert export.estimates(config).empty
    assert "stale-feed" in [alert.kind for alert in read_status(config, Store(config.store), END).alerts]
    write_report(config, tmp_path / "report.html")


def test_a_view_whose_sensor_comes_later_does_not_stop_earlier_cutoffs(set_up, tmp_path):
    summary = FAB.summary.assign(fitted_later=np.where(FAB.summary.index > 85, 1.0, np.nan))
    config = set_up(
        FAB,
        tmp_path,
        summary=summary,
        metrology=FAB.truth[:40:4].rename(columns={"processed_at": "measured_at"}),
        extra_config='[views]\nnew = ["fitted_*"]\nold = ["*"]',
    )
    assert jobs.run(config, as_of=FAB.summary["processed_at"][70]).tally.refits == 1
