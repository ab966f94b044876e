"""A gauge's rows of statistics and its failed sites stay out of a wafer's mean."""

import numpy as np
import pandas as pd
import pytest

SITES = [497.0, 498, 499, 500, 500, 500, 501, 502, 503]


def measure(fab, wafers, **settings):
    """Take in each wafer's values by site."""
    fab.set(metrology={"site": ["site"], **settings})
    fab.write("fdc/a.csv", fab.traces(list(wafers), samples=1))
    rows = [(wafer, site, value) for wafer, sites in wafers.items() for site, value in sites]
    fab.write("lab/a.csv", pd.DataFrame(rows, columns=["wafer", "site", "depth"]))
    return fab.take_in()


def test_statistics_are_not_sites(fab):
    labels = ["MEAN", "Std. Dev.", "3 Sigma", "Max", "Range", "NU (%)", "Wafer Avg", "평균", "標準偏差", None]
    wafers = {
        "A": [*enumerate(SITES), *((label, 2) for label in labels)],
        "B": [("Mean", 480), ("StdDev", 2)],
        "C": [("Center", 490), ("Mid", 491), ("Edge", 495)],
        "D": [(None, 470)],
    }
    intake = measure(fab, wafers, limits={"depth": {"lower": 400}}, range=["depth"])
    assert fab.results() == {"A": 500, "B": 480, "C": 492, "D": 470}
    assert fab.results("depth_range") == {"A": 6, "C": 5}
    assert fab.quarantine.empty
    assert any("statistics" in note and ": 11," in note for note in intake.notes)


def test_failed_sites_are_set_aside_and_real_differences_kept(fab):
    failed = {"zero": [*SITES, 0], "two": [*SITES, 9999, -1], "flat": [500] * 4 + [0], "three": [499, 0, 501]}
    real = {
        "edge": [*SITES, 400],
        "defects": [1, 1, 1, 1, 50],
        "overlay": [0.1, -0.1, 0.11, 0.12, 5],
        "wide": [100, 300, 500, 700, 0],
    }
    wafers = {wafer: list(enumerate(values)) for wafer, values in (failed | real).items()}
    measure(fab, wafers)
    means = {wafer: np.mean(values) for wafer, values in real.items()}
    assert fab.results() == pytest.approx(dict.fromkeys(failed, 500) | means)
    assert fab.quarantine["key"].tolist() == ["flat", "three", "two", "two", "zero"]
    assert fab.quarantine["reason"][4].startswith("site 9: 0 where the wafer's sites read about 500")
    measure(fab, wafers, screen_sites=False)
    assert (fab.results()["zero"], len(fab.quarantine)) == (450, 0)


def test_a_second_measuring_is_judged_by_itself(fab):
    measure(fab, {"A": [*enumerate(SITES), (0, 100), (1, 101)]})
    assert fab.quarantine.empty


def test_a_flagged_site_is_set_aside(fab):
    fab.set(metrology={"site": ["site"], "quality": {"column": "fit", "good": "0"}})
    fab.write("fdc/a.csv", fab.traces())
    fab.write("lab/a.csv", {"wafer": "A", "site": [1, 2, 3], "depth": [4, 6, 7], "fit": [0, 0, 12]})
    fab.take_in()
    assert fab.results() == {"A": 5}
    assert fab.quarantine["reason"].tolist() == ["site 3: flagged '12', which metrology.quality takes as bad"]
