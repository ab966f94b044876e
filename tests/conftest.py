import sys
from dataclasses import replace

import pandas as pd
import pytest

from vm.cli import main
from vm.config import load_config
from vm.pipeline import export, jobs


@pytest.fixture(scope="session")
def set_up():
    """Write a simulated fab's summary files, with any of its tables replaced, and load their config."""

    def write(fab, folder, *, extra_config="", maintenance_log=False, **tables):
        fab = replace(fab, traces=pd.DataFrame(), **tables)
        path = fab.write(folder, layout="summary", extra_config=extra_config, maintenance_log=maintenance_log)
        return load_config(path)

    return write


@pytest.fixture(scope="session")
def estimates_of(set_up, tmp_path_factory):
    """Run the main job on a simulated fab. The export comes back indexed by wafer, with the `truth`."""

    def run(fab, **changes):
        config = set_up(fab, tmp_path_factory.mktemp("fab"), **changes)
        jobs.run(config)
        return (
            export.estimates(config)
            .set_index("wafer")
            .assign(truth=fab.truth.set_index("wafer")["thickness_nm"])
        )

    return run


@pytest.fixture
def command(monkeypatch, capsys):
    """Run `vm` in this process, and return its exit code and all that it printed."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["vm", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, "".join(capsys.readouterr())

    return run
