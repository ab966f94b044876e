import re

import pandas as pd
import pytest

from vm import Step
from vm.demo import write_demo
from vm.report.contents import read_contents
from vm.report.page import render


def test_the_demos_page_draws_the_exported_maps_and_each_products_limits(tmp_path, open_page):
    path, wafers = write_demo(tmp_path, lots=10)
    step = Step(path)
    step.run()
    page = open_page(render(read_contents(step.config, pd.Timestamp.now("UTC"))))
    assert page.locator(".newest-maps figcaption").all_inner_texts() == ["Estimated", "Measured", "Estimated"]
    assert page.locator(".capability tbody tr").count() == len(wafers.groupby(["chamber", "product"]))

    rules = step.config.specs["thickness_nm"].by
    centres = {rule.where["product"][0]: (rule.lower + rule.upper) / 2 for rule in rules}
    rows = step.estimates().dropna(subset="measured")
    deviations = page.evaluate(
        "all('[data-chart=trend]').flatMap(c => c.data).filter(t => t.name == 'measured').flatMap(t => t.y)"
    )
    assert sorted(deviations) == pytest.approx(
        sorted(rows["measured"] - rows["product"].map(centres)), abs=0.01
    )

    page.get_by_label("Show absolute values").check()
    page.wait_for_selector("body[aria-busy=false]")
    drawn = page.evaluate(
        "all('[data-chart=trend]').flatMap(c => c.data).filter(t => t.name == 'limits').flatMap(t => t.y)"
    )
    assert set(drawn) - {None} == {limit for rule in rules for limit in rule.pair()}

    wafer = rows["wafer"].iloc[-1]
    page.fill("#find", wafer)
    titles = page.locator("#found svg title").all_text_contents()
    shown = [[float(number) for number in re.findall(r"-?[\d.]+", title)] for title in titles]
    sites = step.sites().query("wafer == @wafer")
    for numbers, columns in ((shown[:17], ["estimate", "lower", "upper"]), (shown[17:], ["measured"])):
        assert sites[["x_mm", "y_mm", *columns]].to_numpy() == pytest.approx(
            pd.DataFrame(sorted(numbers)), abs=0.01
        )

    centre, *_, edge = page.evaluate("document.querySelector('[data-chart=profile]').data[0].y")
    assert centre < 0 < edge
    assert not page.faults
