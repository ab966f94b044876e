from datetime import timedelta
from pathlib import Path

import pytest

from vm.config import load_config
from vm.errors import ConfigError

GOOD = """
name = "etch"
[sensors]
path = "traces/*.parquet"
key = "wafer"
time = "at"
[metrology]
targets = ["depth"]
"""


def load(folder, text):
    (folder / "vm.toml").write_text(text, encoding="utf-8")
    return load_config(folder / "vm.toml")


def test_paths_start_at_the_file_and_durations_are_read(tmp_path):
    config = load(tmp_path, "\ufeff" + GOOD + 'delay = "90min"')
    assert config.sensors.path == (tmp_path / "traces/*.parquet",)
    assert config.store == tmp_path / "store"
    assert config.metrology.delay == timedelta(minutes=90)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GOOD + "dely = 1", "metrology.dely: unknown key"),
        (GOOD + "delay = 4", "metrology.delay: 4 is not a duration"),
        (GOOD.replace('time = "at"', ""), "sensors.time: required"),
        ('timezone = "Mars"' + GOOD, "timezone: 'Mars' is not a time zone"),
        (GOOD + "[specs.width]\nlower = 1", "specs.width: not one of the targets"),
        (GOOD + "[specs.depth]\nlower = 2\nupper = 1", "specs.depth: lower must be below upper"),
        (GOOD + '[views]\ngas = ["flow*"]', "views: co-training needs two or more"),
        (GOOD + "[model]\ncoverage = 90", "model.coverage"),
        (GOOD + "[", "not valid UTF-8 TOML"),
    ],
)
def test_a_mistake_names_its_key(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message):
        load(tmp_path, text)


def test_the_examples_load():
    examples = list((Path(__file__).parents[2] / "config").glob("*.toml"))
    assert examples
    assert all(load_config(example).metrology.all_targets for example in examples)
