import base64
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from vm.config import Config
from vm.flows import artifacts

SVG = "{http://www.w3.org/2000/svg}"
SETTINGS = {
    "name": "cmp",
    "sensors": {"path": "fdc", "key": ["wafer"], "time": "time", "context": ["recipe"]},
    "metrology": {"path": "lab", "targets": ["膜厚"]},
    "specs": {"膜厚": {"lower": 90, "upper": 110, "by": [{"recipe": "thin", "upper": 50}]}},
}
CONFIG = Config.model_validate(SETTINGS, context={"folder": Path()})


@pytest.fixture
def estimates():
    rows = pd.DataFrame(
        [
            ("safe", "A", 100, np.nan, 0.01),
            ("risky", "A", 108, np.nan, 0.4),
            ("cleared", "<B>\x01", 110, 100, 0.5),
            ("out", "<B>\x01", 100, 90 - 1e-9, 0.01),
            ("refused", "A", np.nan, np.nan, np.nan),
        ],
        columns=["key", "tool", "estimate", "measured", "out_of_spec"],
    )
    times = pd.date_range("2025-01-06", periods=len(rows), freq="h", tz="UTC")
    interval = {"lower": rows["estimate"] - 5, "upper": rows["estimate"] + 5}
    return rows.assign(target="膜厚", processed_at=times, context="", trust="ok", reason="", **interval)


def drawn(estimates, config=CONFIG):
    return ElementTree.fromstring(base64.b64decode(artifacts.chart(config, estimates).split(",")[1][:-1]))


def heights(panel, kind):
    return [int(y) for y in re.findall(r"M\d+ (\d+)", panel.find(f"{SVG}path[@class='{kind}']").get("d"))]


def test_the_chart_has_a_panel_for_each_tool_with_the_limits_and_leaves_text_to_the_browser(estimates):
    b, a = panels = drawn(estimates).findall(f"{SVG}g")
    assert [panel[0].text for panel in panels] == [
        f"膜厚 on {tool}, spec 90 to 110" for tool in ("<B> ", "A")
    ]
    lower, upper = heights(b, "spec limit")
    assert heights(b, "estimate")[0] == upper < lower == heights(b, "measured")[1]
    assert heights(a, "estimate") == pytest.approx([(lower + upper) / 2, 0.1 * lower + 0.9 * upper], abs=1)
    assert not heights(a, "measured")


def test_a_recipe_with_other_limits_has_its_own_panel(estimates):
    estimates.loc[0, "context"] = "thin"
    assert drawn(estimates).find(f"{SVG}g")[0].text == "膜厚 on A, thin, spec up to 50"


def test_products_far_apart_share_a_tools_panel_as_deviations(estimates):
    rules = [{"recipe": "thick", "lower": 990.1, "upper": 1010.1}]
    config = Config.model_validate(
        SETTINGS | {"specs": {"膜厚": {"lower": 90, "upper": 110, "by": rules}}}, context={"folder": Path()}
    )
    thin = estimates[:2]
    thick = thin.assign(context="thick", **(thin[["estimate", "lower", "upper"]] + 900.1))
    (panel,) = drawn(pd.concat([thin, thick], ignore_index=True), config).findall(f"{SVG}g")
    assert panel[0].text == "膜厚 on A, less its spec's centre, spec -10 to 10"
    assert heights(panel, "estimate")[:2] == heights(panel, "estimate")[2:]


def test_the_chart_copes_with_one_wafer_and_says_what_it_leaves_out(estimates):
    lone = estimates[:1].assign(lower=np.nan, upper=np.nan)
    assert len(heights(drawn(lone).find(f"{SVG}g"), "estimate")) == 1
    crowd = drawn(pd.concat([lone.assign(tool=f"T{number}") for number in range(10)]))
    assert len(crowd.findall(f"{SVG}g")) == 8
    assert "2 more" in crowd[-1].text
