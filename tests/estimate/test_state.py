"""A kept state saves work, and changes no answer, whatever has changed since it was made."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from vm.estimate.state import TargetState
from vm.estimate.target import estimate_target
from vm.estimate.task import Past, Task
from vm.history.known import History
from vm.history.window import latest_window
from vm.pipeline import jobs
from vm.schemas.results import CHANGES
from vm.simulate import simulate
from vm.store import Store

TARGET = "thickness_nm"


@pytest.fixture(scope="module")
def task(set_up, tmp_path_factory) -> Task:
    config = set_up(simulate(wafers=150, share=0.25, recipes=1), tmp_path_factory.mktemp("state"))
    jobs.ingest(config, store := Store())
    history = History(config, store)
    known = history.at(pd.Timestamp.now("UTC"))
    window = latest_window(history, known)
    window = replace(window, measurements=window.measurements[window.measurements["row"] < 140])
    return Task(config, TARGET, window, np.arange(120, 150), known.cutoff, known.maintenance, Past())


@pytest.fixture(scope="module")
def just_fitted(task) -> TargetState:
    return estimate_target(task, TargetState()).state


@pytest.fixture(scope="module")
def state(task, just_fitted) -> TargetState:
    return estimate_target(task, just_fitted).state


def with_window(task, **changes) -> Task:
    return replace(task, window=replace(task.window, **changes))


def other_sensors(task):
    X = task.window.X.copy()
    X[task.window.measurements["row"].iloc[-1]] *= 1.01
    return with_window(task, X=X)


def other_later_sensors(task):
    X = task.window.X.copy()
    X[145] *= 1.01
    return with_window(task, X=X)


def other_value(task):
    rows = task.window.measurements
    return with_window(task, measurements=rows.assign(value=rows["value"] + 3 * (rows["row"] > 125)))


def one_more(task):
    rows = task.window.measurements
    added = rows[-1:].assign(row=145, run_id=task.window.runs["run_id"][145], measurement_id="new")
    return with_window(task, measurements=pd.concat([rows, added]))


def one_fewer(task):
    return with_window(task, measurements=task.window.measurements[:-1])


def other_lots(task):
    return with_window(task, runs=task.window.runs.assign(lot=(np.arange(150) // 7).astype(str)))


def maintenance(task):
    return replace(
        task, maintenance=pd.DataFrame({"tool": "", "done_at": task.window.runs["started_at"][[125]]})
    )


def a_shift(task):
    run = task.window.runs.iloc[125]
    shift = [("shift", run["tool"], TARGET, run["started_at"], task.cutoff)]
    return replace(task, past=Past(shifts=pd.DataFrame(shift, columns=list(CHANGES.columns))))


def first_estimates(task):
    rows = task.window.measurements
    errors = np.resize([4.0, -4.0], len(rows))
    return replace(
        task,
        past=Past(
            first_estimates=rows.assign(estimate=rows["value"] + errors, spread=1.0, was_measured=False)
        ),
    )


OF_SENSORS = [other_sensors, other_later_sensors, other_lots]
OF_RESULTS = [other_value, one_more, one_fewer, maintenance, a_shift, first_estimates]


@pytest.mark.parametrize("which", ["just_fitted", "state"])
@pytest.mark.parametrize("change", OF_SENSORS + OF_RESULTS)
def test_a_state_from_other_inputs_gives_the_answer_of_its_model_alone(task, which, change, request):
    state = request.getfixturevalue(which)
    before, kept, afresh = (
        estimate_target(*arguments, may_refit=False).estimates
        for arguments in ((task, state), (change(task), state), (change(task), TargetState(state.fitted)))
    )
    pd.testing.assert_frame_equal(kept.drop(columns="drivers"), afresh.drop(columns="drivers"), rtol=1e-6)
    assert not kept.equals(before)


def test_runs_after_the_newest_measured_one_leave_the_model_conditioned(task, state):
    X = task.window.X.copy()
    X[145:] *= 1.01
    after = estimate_target(with_window(task, X=X), state).state
    assert after.conditioned is state.conditioned is not None
    assert after.screened is state.screened
