"""Whatever is wrong with a config is said in the words of its file."""

import copy
import re
from datetime import date

import pytest
from pydantic import ValidationError

from vm.config import Config
from vm.config.messages import explain

WHOLE = {
    "name": "etch",
    "sensors": {"path": "a", "key": "wafer", "time": "at", "long": {"name": "n", "value": "v"}},
    "metrology": {"path": "b", "targets": ["depth"], "quality": {"column": "q"}},
    "upstream": [{"path": "c", "inputs": ["before"]}],
    "maintenance": {"path": "d", "time": "at"},
    "specs": {"depth": {"lower": 1}},
    "dask": {},
}
WRONG = [-1, 10**6, 0.5, float("nan"), True, "", "x", [], [1], [[]], [{}], {}, {"x": {}}, date(2025, 1, 1)]


def said(place, value):
    entries = part = copy.deepcopy(WHOLE)
    for name in place[:-1]:
        part = part[name] if isinstance(name, int) else part.setdefault(name, {})
    part[place[-1]] = value
    try:
        Config.model_validate(entries)
    except ValidationError as error:
        return explain(error, Config)
    return []


def places(section, start=()):
    for name in type(section).model_fields:
        yield (*start, name)
        value = getattr(section, name)
        if name == "upstream":
            yield from places(value[0], (name, 0))
        elif hasattr(type(value), "model_fields"):
            yield from places(value, (*start, name))


def test_no_wrong_value_of_any_key_is_explained_in_pydantics_words():
    lines = [
        line
        for place in places(Config.model_validate(WHOLE))
        for value in WRONG
        for line in said(place, value)
    ]
    assert len(lines) > 1000
    assert [
        line
        for line in lines
        if re.search(r"should|cannot be [^p]|[Tt]uple|dict|instance|\.(str|float)", line)
    ] == []


@pytest.mark.parametrize(
    ("place", "value", "line"),
    [
        (("metrology", "targets"), [], "metrology.targets: is empty; name at least one"),
        (("metrology", "targets"), [1], "metrology.targets.0: must be text in quotes, not 1"),
        (("model", "coverage"), 90, "model.coverage: must be below 1, not 90"),
        (("sensors", "layout"), "wide", "sensors.layout: must be 'trace' or 'summary', not \"wide\""),
        (("sensors", "contxt"), "a", "sensors.contxt: unknown key; is it 'context'?"),
        (("specs", "depth", "uper"), 2, "specs.depth.uper: unknown key; is it 'upper'?"),
        (("sensors", "targets"), "a", "sensors.targets: unknown key; it belongs under [metrology]"),
        (("metrology", "store"), "a", "metrology.store: unknown key; it belongs above the first [section]"),
        (
            ("upstream",),
            {},
            "upstream: must be written [[upstream]], with two brackets, since there may be several",
        ),
    ],
)
def test_a_mistake_is_one_line_with_its_remedy(place, value, line):
    assert said(place, value) == [line]
