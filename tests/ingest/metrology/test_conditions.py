"""What the files say of a result beside its value: its gauge, its lot, its sites, and any bound."""

import numpy as np
import pandas as pd
import pytest

from vm.ingest.metrology.maps import read_sites
from vm.schemas.names import SEPARATOR
from vm.schemas.sites import positions


def test_a_sign_in_the_cell_or_beside_it_makes_a_bound_and_a_new_sign_is_a_correction(fab):
    fab.set(metrology={"qualifier": "sign", "gauge": "met"})
    fab.write("fdc/a.csv", fab.traces(list("ABCD")))
    lab = "wafer,depth,sign,met\nA,<= 0.5,,M1\nB,9,>,M2\nC,3,=,M1\nD,<NA>,,M1\n"
    fab.write("lab/a.csv", lab)
    fab.take_in()
    found = fab.measurements[["value", "qualifier", "gauge"]].to_numpy().tolist()
    assert found == [[0.5, "<", "M1"], [9, ">", "M2"], [3, "", "M1"]]
    fab.write("lab/a.csv", lab.replace("9,>", "9,"))
    fab.take_in()
    assert fab.measurements["qualifier"].tolist() == ["<", "", ""]


@pytest.mark.parametrize("time", [{}, {"time": "at"}])
def test_a_lots_result_follows_its_last_wafer(fab, time):
    fab.set(sensors={"lot": "lot"}, metrology={"key": ["lot"]} | time)
    traces = fab.traces().assign(lot="L1")
    fab.write("fdc/a.csv", traces[:12])
    fab.write("lab/a.csv", "lot,depth,at\nL1,5,2025-03-14 10:00\n")
    fab.take_in()
    fab.write("fdc/b.csv", traces[12:])
    fab.take_in()
    assert (fab.results(), fab.measurements["wafers"].tolist()) == ({"C": 5}, [3])


def test_other_sites_an_hour_later_join_the_result_and_the_same_sites_begin_another(fab):
    fab.set(metrology={"site": ["zone"], "time": "at"})
    fab.write("fdc/a.csv", fab.traces())
    at = pd.date_range("2025-03-14 10:00", periods=6, freq="1h")
    fab.write("lab/a.csv", {"wafer": "A", "zone": list("xyzxyz"), "at": at, "depth": [1, 2, 3, 7, 8, 9]})
    fab.take_in()
    assert fab.measurements["value"].tolist() == [2, 8]


@pytest.mark.parametrize(
    ("points", "radii"),
    [
        ([(1, 1), (4, 1), (-2, 1), (1, 4), (1, -2)], [0, 3, 3, 3, 3]),
        ([(0, 0), (0, 5), (4, -3), (-4, -3)], [0, 5, 5, 5]),
    ],
)
def test_the_centre_is_the_origin_only_if_the_sites_lie_around_that(points, radii):
    sites = pd.Series([f"{x}{SEPARATOR}{y}" for x, y in points])
    assert positions(sites, ["X", "Y"])["radius"].tolist() == pytest.approx(radii)


@pytest.mark.parametrize(
    ("usual", "other", "turn"), [("Down", "LEFT", -1j), ("0", "90", 1j), ("0", "90", -1j)]
)
def test_a_map_under_another_notch_is_turned_into_the_commonest_frame(fab, usual, other, turn):
    fab.set(metrology={"site": ["X", "Y"], "notch": "notch"})
    fab.write("fdc/a.csv", fab.traces())
    places = np.array([0, 50, 50j, -50, -50j])
    maps = [
        pd.DataFrame({"X": read.real, "Y": read.imag, "depth": 100 + places.real / 10}).assign(
            wafer=wafer, notch=notch
        )
        for wafer, notch, read in zip(
            "ABC", [other, usual, usual], 150 + 150j + np.outer([turn, 1, 1], places), strict=True
        )
    ]
    fab.write("lab/a.csv", pd.concat(maps))
    fab.take_in()
    sites = read_sites(fab.config, fab.store, fab.measurements).groupby("site")["value"]
    assert (sites.size().tolist(), sites.nunique().tolist()) == ([3] * 5, [1] * 5)


def test_an_unused_column_of_gauges_is_named_until_its_key_is_set(fab):
    fab.write("fdc/a.csv", fab.traces())
    fab.write("lab/a.csv", "wafer,depth,Gauge used\nA,1,M1\nB,2,M2\n")
    assert any("metrology.gauge" in note for note in fab.take_in().notes)
    fab.set(metrology={"gauge": "Gauge used"})
    assert not any("metrology.gauge" in note for note in fab.take_in().notes)
    assert fab.measurements["gauge"].tolist() == ["M1", "M2"]


@pytest.mark.parametrize(
    ("column", "cells", "metrology", "gauges"),
    [
        ("Metrology Tool", ["M1", "M2"], {}, ["M1", "M2"]),
        ("GAUGE_ID", [1, 2], {}, ["1", "2"]),
        ("GAUGE_ID", [1, 2], {"gauge": ""}, ["", ""]),
        ("gauge", [0.71, 0.72], {}, ["", ""]),
        ("gauge", ["left", "right"], {"site": ["gauge"]}, ["", ""]),
    ],
)
def test_a_column_that_is_plainly_the_gauge_needs_no_key(fab, column, cells, metrology, gauges):
    fab.set(metrology=metrology)
    fab.write("fdc/a.csv", fab.traces())
    fab.write("lab/a.csv", {"wafer": ["A", "B"], "depth": [1, 2], column: cells})
    fab.write("lab/b.csv", {"wafer": ["C"], "depth": [3]} | dict.fromkeys(metrology.get("site", ()), "left"))
    fab.take_in()
    assert fab.measurements["gauge"].tolist() == [*gauges, ""]
