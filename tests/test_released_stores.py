"""Each archive in `stores` holds a simulated fab, the store that a release wrote for it, and its exports."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from vm.config import load_config
from vm.pipeline import export, jobs
from vm.store import FORMAT_VERSION


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_released_store_opens_whole_and_its_model_goes_on(version, tmp_path):
    shutil.unpack_archive(Path(__file__).parent / f"stores/format-{version}.tar.xz", tmp_path)
    config = load_config(tmp_path / "vm.toml")
    for name, is_first in (("latest", False), ("first", True)):
        expected = pd.read_parquet(tmp_path / f"{name}.parquet")
        pd.testing.assert_frame_equal(export.estimates(config, first=is_first)[list(expected)], expected)
    outcome = jobs.run(config, as_of=expected["known_at"].max() + pd.Timedelta("1D"))
    assert (outcome.tally.estimated, outcome.tally.refits) == (10, 0)
