"""A step in the target that no sensor shows."""

import numpy as np
import pandas as pd
import pytest

from vm.estimate.changes import cusum_onset, steps
from vm.pipeline import export, jobs
from vm.simulate import simulate

STEP_AT, STEP = 200, 3.0


@pytest.mark.parametrize("is_logged", [True, False])
def test_a_three_sigma_step_is_noticed_distrusted_and_learned_within_five_measurements(
    set_up, tmp_path, is_logged
):
    fab = simulate(wafers=260, tools=1, recipes=1, independent=True, seed=1)
    # An hour apart, with no counter that could give the step away.
    times = pd.Series(pd.date_range("2025-01-01", periods=260, freq="1h", tz="UTC"))
    summary = fab.summary.drop(columns=["pad_usage", "dresser_usage"]).assign(processed_at=times)
    truth = fab.truth["thickness_nm"] + STEP * fab.noise_nm * (fab.truth.index >= STEP_AT)
    metrology = pd.DataFrame(
        {"wafer": summary["wafer"], "measured_at": times + pd.Timedelta("30min"), "thickness_nm": truth}
    )
    maintenance = pd.DataFrame({"tool": ["CMP1"], "done_at": [times[STEP_AT] - pd.Timedelta("10min")]})
    config = set_up(
        fab,
        tmp_path,
        summary=summary,
        metrology=metrology[1::3],
        maintenance=maintenance,
        maintenance_log=is_logged,
    )

    changes = []
    for row in (*range(STEP_AT - 1, STEP_AT + 15, 3), STEP_AT + 16):
        changes += jobs.run(config, as_of=times[row]).tally.changes
    assert (metrology[1::3]["measured_at"].between(times[STEP_AT], times[STEP_AT + 16])).sum() == 5
    rows = export.estimates(config)
    assert abs((rows["estimate"] - truth)[STEP_AT + 2 :].mean()) < fab.noise_nm
    assert changes[0]["kind"] == ("maintenance" if is_logged else "shift")
    assert times[STEP_AT - 3] <= changes[0]["happened_at"] <= times[STEP_AT + 2]
    assert export.estimates(config, first=True)["reason"].str.contains("too few measurements since").any()
    assert rows["trust"].iloc[-1] == "ok"


def test_a_reset_counter_is_noticed(set_up, tmp_path):
    fab = simulate(wafers=400, tools=1, recipes=1, share=0.05)
    changes = pd.DataFrame(jobs.run(set_up(fab, tmp_path)).tally.changes)
    assert set(changes["kind"] + " " + changes["subject"]) == {"counter-reset pad_usage"}
    assert list(changes["happened_at"]) == list(fab.summary.query("pad_usage == 0")["processed_at"])


def test_the_chart_ignores_one_excursion_and_seldom_cries_wolf():
    assert cusum_onset(np.array([0, 0, 50, 0, 0.0])) is None
    assert cusum_onset(np.array([0.5, -0.2, -2, -2.5, -2.0])) == 2
    noise = np.random.default_rng(0).normal(size=(200, 50))
    assert sum(cusum_onset(errors) is not None for errors in noise) <= 40  # one alarm in 250 measurements


@pytest.mark.parametrize("seed", range(3))
def test_plain_steps_are_found_without_first_estimates_and_drift_is_not(window_of, seed):
    rng, numbers = np.random.default_rng(seed), np.arange(150)
    recipe = rng.integers(2, size=150)
    runs = window_of(np.zeros((150, 0)), context=recipe.astype(str)).runs
    y = 50 * recipe + rng.normal(size=150)

    def onsets(y, known=()):
        return sorted(
            runs["started_at"].searchsorted(step.happened_at) for step in steps(runs, y, "t", known)
        )

    assert onsets(y) == onsets(y + numbers / 5) == onsets(y + 9 * (numbers >= 147)) == []
    y += 8 * (numbers >= 60) - 60 * (numbers >= 140)
    assert onsets(y) == [60, 140]
    assert onsets(y, steps(runs, y, "t", [])) == []
