from math import inf

import pandas as pd
import pytest

from vm.config import load_config
from vm.config.settings import settings_of
from vm.errors import ConfigError
from vm.history.limits import doubts, spec_limits, unused_rules
from vm.simulate import simulate

STEP = """
name = "etch"
[sensors]
path = "fdc"
key = ["wafer"]
time = "time"
tool = "CHAMBER"
context = ["RECIPE", "PRODUCT"]
[metrology]
path = "lab"
targets = ["depth", "width"]
site = ["X", "Y"]
[specs.depth]
lower = 0
upper = 10
"""
RUNS = pd.DataFrame(
    [
        ("1\x1f2", "A\x1fP7"),
        ("4\x1f5", "A\x1fP7"),
        ("4\x1f5", "B[2]\x1f007"),
        ("6", "C\x1fQ1"),
        ("6", "C\x1f7"),
    ],
    columns=["tool", "context"],
)


@pytest.fixture
def configure(tmp_path):
    def write(text="", table=None):
        if table is not None:
            (tmp_path / "limits.csv").write_text(table)
        (tmp_path / "vm.toml").write_text(
            STEP + ('path = "limits.csv"\n' if table is not None else "") + text
        )
        return load_config(tmp_path / "vm.toml")

    return write


def pairs(config, target="depth", **options):
    return list(zip(*spec_limits(config, target, RUNS, **options), strict=True))


def test_the_most_specific_rule_holds_and_the_plain_pair_is_the_default(configure):
    config = configure("""by = [
        { PRODUCT = "P*", lower = 1, upper = 2 },
        { CHAMBER = 5, lower = 3 },
        { chamber = "4 / 5", RECIPE = ["B[2]", "D"], upper = 4 },
        { PRODUCT = "007", lower = 5, upper = 6 },
        { RECIPE = "C", PRODUCT = "Q?", site_upper = 12 },
    ]""")
    assert pairs(config) == [(1, 2), (3, inf), (-inf, 4), (0, 10), (0, 10)]
    assert pairs(config, of_sites=True) == [(1, 2), (3, inf), (-inf, 4), (-inf, 12), (0, 10)]
    assert not spec_limits(config, "width", RUNS).is_set.any()


def test_a_table_gives_rules_and_its_contents_are_a_setting(configure, tmp_path):
    table = "Target;Recipe;Product;LSL;USL;Comment\ndepth;A;;1,5;2;new\nwidth;C;;7;8;\n;;007;;9;\n;;;;;\n"
    config = configure(table=table)
    assert pairs(config) == [(1.5, 2), (1.5, 2), (-inf, 9), (0, 10), (0, 10)]
    assert settings_of(config) != settings_of(configure(table=table.replace("1,5", "1,6")))

    pd.DataFrame({"CHAMBER": [6, None], "upper": [3.0, 4.0]}).to_parquet(tmp_path / "limits.parquet")
    assert [upper for _, upper in pairs(configure('path = "limits.parquet"'))] == [4, 4, 4, 3, 3]


def test_plain_limits_are_the_same_settings_as_ever(configure):
    assert '"specs": {"depth": {"lower": 0.0, "upper": 10.0}}' in settings_of(
        configure("[plan]\nlot_size = 5")
    )


@pytest.mark.parametrize(
    ("text", "table", "message"),
    [
        ('by = [{ RECIPIE = "A", lower = 1 }]', None, "'RECIPIE' is neither a limit"),
        ('by = [{ RECIPE = "A" }]', None, "no limit is given for RECIPE A"),
        ('by = [{ RECIPE = "A", lower = 2, upper = 1 }]', None, "lower must be below upper"),
        ('path = "absent.csv"', None, "absent.csv must be a table.*No such file"),
        ("", "RECIPE,lower\nA,1\nA,2", "limits.csv: RECIPE A has two sets of limits"),
        ("", "RECIPE;lower\nA;1\nB;1,250", "limits.csv, row 3: lower is '1,250'"),
        ("", "RECIPE,lower\nA,1,5", "row 2: it has more cells"),
        ("", "RECIPE,lower,upper\nA,2,1", "row 2: lower must be below upper"),
        ("", "target,lower\nwidth,1", "no row for depth"),
    ],
)
def test_a_mistake_is_named(configure, text, table, message):
    with pytest.raises(ConfigError, match=message):
        configure(text, table)


def test_limits_that_put_a_whole_regime_outside_are_questioned(configure):
    values = [150] * 5 + [9] + [5, 5, 5, 5, 11, 12]
    results = pd.DataFrame({"target": "depth", "row": [0] * 6 + [3] * 6, "value": values})
    [doubt] = doubts(configure(), RUNS, results)
    assert "5 of 6 measured wafers of CHAMBER 1 / 2, RECIPE A, PRODUCT P7 lie outside" in doubt

    config = configure('by = [{ RECIPE = "A", upper = 160 }, { RECIPE = "Z", upper = 1 }]')
    assert not doubts(config, RUNS, results)
    assert unused_rules(config, RUNS) == ["specs.depth: no run has RECIPE Z. Check the spelling."]


@pytest.mark.parametrize(("recipes", "count"), [("A B* C Z", 0), ("A B* Z", 1)])
def test_a_table_may_list_products_that_have_yet_to_run_if_every_run_has_a_rule(configure, recipes, count):
    config = configure(table="RECIPE,USL\n" + "".join(f"{recipe},5\n" for recipe in recipes.split()))
    assert len(unused_rules(config, RUNS, spares_tables=True)) == count


def test_a_wafer_is_judged_by_the_limits_of_its_recipe(estimates_of):
    rules = '[[specs.thickness_nm.by]]\nrecipe = "R2"\nupper = 400'
    rows = estimates_of(simulate(wafers=200, share=0.2), extra_config=rules)
    risk = rows.groupby("recipe")["out_of_spec"].mean()
    assert risk["R1"] < 0.2 < 0.95 < risk["R2"]
