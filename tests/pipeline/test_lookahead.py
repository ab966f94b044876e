"""A second process fits a backfill's next model, and changes no result."""

import subprocess
import sys
from concurrent.futures import wait
from dataclasses import replace

import pandas as pd
import psutil
import pytest

from vm.config import load_config
from vm.estimate.fitting import Fitted
from vm.pipeline import export, jobs, lookahead
from vm.processes import cores
from vm.schemas.results import CHANGES, MODELS
from vm.simulate import simulate
from vm.store import Store

pytestmark = [
    pytest.mark.skipif(cores() < 2, reason="needs two cores"),
    pytest.mark.xdist_group("lookahead"),
]


def shifted_fab():
    fab = simulate(wafers=260, share=0.2, tools=1, recipes=1, seed=3)
    is_late = fab.metrology["wafer"].isin(fab.summary["wafer"][170:])
    return replace(
        fab, metrology=fab.metrology.assign(thickness_nm=fab.metrology["thickness_nm"] + 40 * is_late)
    )


def replayed(folder, patch):
    """The estimates, the number of models, and how many of them this process fitted."""
    fit, fits = Fitted.fit, []
    patch.setattr(Fitted, "fit", lambda *arguments: fits.append(1) or fit(*arguments))
    jobs.backfill(config := load_config(shifted_fab().write(folder, layout="summary")), every="4h")
    store = Store(config.store)
    assert "shift" in set(store.read(CHANGES, series="backfill-1")["kind"])
    estimates = pd.concat([export.estimates(config, first=is_first) for is_first in (True, False)])
    return estimates, len(store.read(MODELS, series="backfill-1")), len(fits)


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        estimates, models, fits = replayed(tmp_path_factory.mktemp("alone"), patch)
    assert fits == models
    return estimates


@pytest.mark.parametrize("is_killed", [False, True])
def test_the_estimates_are_the_same_through_a_shift_and_if_the_process_is_killed(
    alone, tmp_path, monkeypatch, is_killed
):
    offered, others = lookahead.Lookahead.offered, psutil.Process().children()

    def once_started(self, task):
        wait([self._started])
        if is_killed and task.fitted and not self._next:
            for child in set(psutil.Process().children()) - set(others):
                if "popen_loky" in " ".join(child.cmdline()):
                    child.kill()
        return offered(self, task)

    monkeypatch.setattr(lookahead, "FEWEST_CUTOFFS", 1)
    monkeypatch.setattr(lookahead.Lookahead, "offered", once_started)
    estimates, models, fits = replayed(tmp_path, monkeypatch)
    pd.testing.assert_frame_equal(estimates, alone, check_exact=True)
    assert (fits == models) == is_killed


SCRIPT = """
import sys, time
from vm.config import load_config
from vm.pipeline import jobs, lookahead

def pause(self, task):
    self._started.result()
    print("started", flush=True)
    time.sleep(60)

print("top", flush=True)
lookahead.FEWEST_CUTOFFS, lookahead.Lookahead.offered = 1, pause
jobs.backfill(load_config(sys.argv[1]))
"""


def test_it_runs_no_script_of_the_users_and_ends_with_a_killed_backfill(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    config = simulate(wafers=100).write(tmp_path, layout="summary")
    (folder := tmp_path / "working").mkdir()
    (folder / "signal.py").write_text("print('imported from the working folder', flush=True)")
    with subprocess.Popen(
        [sys.executable, script, config], stdout=subprocess.PIPE, text=True, cwd=folder
    ) as job:
        assert [job.stdout.readline(), job.stdout.readline()] == ["top\n", "started\n"]
        assert psutil.Process(job.pid).children()
        job.kill()
        assert job.communicate(timeout=30)[0] == ""  # the pipe closes once all its children have ended
