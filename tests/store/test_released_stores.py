"""Each archive in `released` has a simulated fab, the store that a release wrote for it, and its exports."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from vm.config import load_config
from vm.pipeline import export, jobs
from vm.schemas.results import MODELS
from vm.store import FORMAT_VERSION, Store


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_released_store_opens_whole_and_goes_on(version, tmp_path):
    shutil.unpack_archive(Path(__file__).parent / f"released/format-{version}.tar.xz", tmp_path)
    config = load_config(tmp_path / "vm.toml")
    for name, is_first in (("latest", False), ("first", True)):
        expected = pd.read_parquet(tmp_path / f"{name}.parquet")
        pd.testing.assert_frame_equal(export.estimates(config, first=is_first)[list(expected)], expected)
    models = Store(config.store).read(MODELS, series="live")

    outcome = jobs.run(config, as_of=expected["known_at"].max() + pd.Timedelta("1D"))

    # Its weights have an older layout, so a model is learned in their place. All records stay.
    assert (outcome.tally.estimated, outcome.tally.refits) == (10, 1)
    assert len(list(config.store.glob("data/series/live/weights/*"))) == 1
    pd.testing.assert_frame_equal(Store(config.store).read(MODELS, series="live")[:-1], models)
    first = export.estimates(config, first=True)[list(expected)].drop(columns="measured")
    pd.testing.assert_frame_equal(first[: len(expected)], expected.drop(columns="measured"))
