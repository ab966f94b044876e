"""What a backfill says about the range that it was given."""

import pandas as pd
import pytest

from vm.errors import VmError
from vm.history.series import Series
from vm.pipeline import jobs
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
        ("2025-01-06 00:10", "2025-01-06 05:00", "No multiple of --every"),
    ],
)
def test_a_range_with_nothing_to_replay_is_blamed_on_its_cause(config, start, end, message):
    with pytest.raises(VmError, match=message) as refusal:
        jobs.backfill(config, start=start, end=end)
    assert ("--every" in str(refusal.value)) == ("--every" in message)
    assert not Series.all(Store(config.store))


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
