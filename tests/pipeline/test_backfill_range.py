"""What a backfill says about the range that it was given."""

import numpy as np
import pandas as pd
import pytest

from vm.errors import VmError
from vm.history.series import Series
from vm.pipeline import jobs
from vm.pipeline.moments import moment
from vm.results.quarantine import read_quarantine
from vm.simulate import simulate
from vm.store import Store


@pytest.fixture
def config(set_up, tmp_path):
    """Runs on 6 January, and again after a fortnight's pause. Too few are measured for a model."""
    fab = simulate(wafers=40, share=0.05)
    pause = pd.to_timedelta(14 * (fab.summary.index >= 20), unit="D")
    summary = fab.summary.assign(processed_at=fab.summary["processed_at"] + pause)
    return set_up(fab, tmp_path, summary=summary)


@pytest.mark.parametrize(
    ("start", "end", "message"),
    [
        ("2025-01-08", "2025-01-06", "The start, 2025-01-08, lies after the end, 2025-01-06. Swap them."),
        ("2026-01-01", None, "no run to replay from 2026-01-01 00:00 UTC. The runs go from 2025-01-06"),
        (None, "2024-01-01", "no run to replay to 2024-01-01 00:00 UTC"),
        ("2024-01-01", "2024-01-05", "no run to replay from 2024-01-01 00:00 UTC to 2024-01-05"),
        ("2025-01-10", "2025-01-12", "no run to replay from 2025-01-10"),
        ("2025-01-06 00:10", "2025-01-06 05:00", "No cut-off lies in the range"),
    ],
)
def test_a_range_with_nothing_to_replay_is_blamed_on_its_cause(config, start, end, message):
    with pytest.raises(VmError, match=message) as refusal:
        jobs.backfill(config, start=start, end=end)
    assert "--" not in str(refusal.value)  # the form in the Prefect UI has no such option
    assert not Series.all(Store(config.store))


@pytest.mark.parametrize("text", ["2025-01-08 06:00 UTC", " 2025-01-08T06:00:00utc ", "2025-01-08 15:00"])
def test_a_time_is_read_as_vm_prints_it_whatever_the_configs_zone(config, text):
    assert moment(text, config.model_copy(update={"timezone": "Asia/Seoul"})) == pd.Timestamp(
        "2025-01-08 06:00Z"
    )


def test_a_backfill_counts_as_quarantined_only_what_the_quarantine_holds(fab):
    times = pd.date_range("2025-03-14", periods=30, freq="h")
    depth = np.random.default_rng(0).normal(100, 1, 30)
    depth[12] = 5000
    depth[26:28] += 12  # the first of these is gross until the second bears it out
    fab.write("fdc/runs.csv", {"wafer": range(30), "time": times, "power": np.arange(30) % 3})
    fab.write("lab/lab.csv", {"wafer": range(30), "time": times + pd.Timedelta("10min"), "depth": depth})
    fab.set(sensors={"layout": "summary"}, metrology={"time": "time"})

    def counts(end, every):
        outcome = jobs.backfill(fab.config, start=times[25], end=end, every=every)
        return outcome.tally.gross, len(read_quarantine(Store(fab.config.store)))

    assert counts(times[27], every="1h") == (2, 2)
    assert counts(times[29], every="30min") == (1, 1)
    jobs.run(fab.config)
    assert counts(times[27], every="20min") == (1, 1)  # the live series has seen the second


def test_a_repeated_or_extended_backfill_says_what_was_there_already(config):
    assert jobs.backfill(config, end="2025-01-08", every="1d").notes == []
    (note,) = jobs.backfill(config, end="2025-01-08", every="1d").notes
    assert note.startswith("The series backfill-1 already held all 2 of these cut-offs")
    extended = jobs.backfill(config, end="2025-01-11", every="1d")
    assert extended.cutoffs == 3
    assert "already held the first 2 of" in extended.notes[0]


def test_a_run_with_a_reset_clock_does_not_stretch_a_backfill_over_decades(set_up, tmp_path):
    fab = simulate(wafers=20, share=0.05)
    summary = fab.summary.copy()
    summary.loc[0, "processed_at"] -= pd.Timedelta(days=20 * 365)
    outcome = jobs.backfill(set_up(fab, tmp_path, summary=summary), every="1d")
    assert outcome.read == 20
    assert outcome.cutoffs < 14
