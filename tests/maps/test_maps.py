from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from vm.config import load_config
from vm.estimate.maps import any_site_risk
from vm.history.limits import SpecLimits
from vm.maps.basis import SpatialBasis
from vm.pipeline import export, jobs, pruning
from vm.pipeline.sites import sites
from vm.results.status import measure_next
from vm.schemas.results import MAP_BASES
from vm.schemas.sites import positions
from vm.simulate import simulate
from vm.store import Store

POINTS = np.array([0, *(r * np.exp(0.25j * np.pi * n) for r in (50, 100, 145) for n in range(8))]).round()
PLAN = pd.DataFrame({"X": POINTS.real.astype(int), "Y": POINTS.imag.astype(int)})
KEY = ["wafer", "X", "Y"]


def line(seed=0, wafers=300):
    """A simulated line whose edge follows one sensor, and its every site."""
    fab = simulate(wafers=wafers, share=0.2, seed=seed)
    rows = fab.summary.merge(fab.truth).merge(PLAN, how="cross")
    sensor = rows["exhaust_pressure_pa"]
    bowl = (rows["X"] ** 2 + rows["Y"] ** 2) / 145**2
    depth = (sensor - sensor.groupby([rows["tool"], rows["recipe"]]).transform("mean")) * 2 + 10 * (
        rows["recipe"] == "R1"
    )
    noise = np.random.default_rng(seed).normal(0, 0.5, len(rows))
    rows["thickness_nm"] += depth * (bowl - bowl.mean()) + noise
    truth = rows[[*KEY, "thickness_nm"]]
    return fab, truth, truth.merge(fab.metrology[["wafer", "measured_at"]])


def configured(fab, readings, folder, metrology=""):
    path = replace(fab, metrology=readings, traces=pd.DataFrame()).write(folder, layout="summary")
    path.write_text(path.read_text().replace("[metrology]", f'[metrology]\nsite = ["X", "Y"]\n{metrology}'))
    return load_config(path)


def hidden(rows, truth):
    rows = rows.merge(truth, on=KEY, validate="one_to_one")
    return rows[rows.groupby("wafer")["measured"].transform("count") == 0]


def shape_error(rows):
    errors = rows["estimate"] - rows["thickness_nm"]
    return (errors - errors.groupby(rows["wafer"]).transform("mean")).std()


def test_every_site_is_estimated_with_an_interval_that_covers(tmp_path):
    fab, truth, readings = line(seed=1)
    config = configured(fab, readings, tmp_path)
    jobs.run(config)
    rows, wafers = sites(config), export.estimates(config).set_index("wafer")

    assert len(rows) == len(truth)
    pd.testing.assert_series_equal(
        rows.dropna(subset="measured").set_index(KEY)["measured"].sort_index(),
        readings.set_index(KEY)["thickness_nm"].sort_index(),
        check_names=False,
    )
    assert rows.groupby("wafer")["estimate"].mean().to_numpy() == pytest.approx(
        wafers["estimate"].sort_index(), abs=0.05
    )
    unseen = hidden(rows, truth)
    assert shape_error(unseen) < 0.4 * shape_error(unseen.assign(estimate=0))
    assert 0.82 < unseen["thickness_nm"].between(unseen["lower"], unseen["upper"]).mean() < 0.98


def test_missing_sites_and_a_changed_plan(tmp_path):
    fab, truth, readings = line()
    is_early = readings["measured_at"] < readings["measured_at"].median()
    is_lost = np.random.default_rng(0).random(len(readings)) < 0.1
    readings = readings[~is_lost & (~is_early | (readings["X"] * readings["Y"] == 0))]
    config = configured(fab, readings, tmp_path)
    jobs.run(config, as_of=readings.loc[is_early, "measured_at"].max())
    assert len(sites(config).groupby(["X", "Y"])) == 13  # nothing of the later plan is known

    jobs.run(config)
    unseen = hidden(sites(config), truth)
    assert len(unseen) == 240 * 25
    assert shape_error(unseen) < 0.5 * shape_error(unseen.assign(estimate=0))
    assert unseen["thickness_nm"].between(unseen["lower"], unseen["upper"]).mean() > 0.82


def test_first_maps_see_neither_later_nor_gross_readings(tmp_path):
    fab, _, readings = line(wafers=160)
    cutoff = readings["measured_at"].quantile(0.7).floor("12h")
    is_gross = readings["wafer"] == readings.sort_values("measured_at")["wafer"].iloc[400]
    found = []
    for number in (1, 2):
        changed = (
            readings["thickness_nm"]
            + 1e5 * is_gross
            + number * readings["X"] * (is_gross | (readings["measured_at"] > cutoff))
        )
        config = configured(fab, readings.assign(thickness_nm=changed), tmp_path / str(number))
        jobs.backfill(config, end=cutoff, every="12h")
        found.append(sites(config, first=True))
    pd.testing.assert_frame_equal(*found)
    assert found[0]["lower"].count() > 500
    assert found[0]["measured"].max() < 1000

    pruning.prune(config, "2030-01-01")
    assert Store(config.store).read(MAP_BASES, series="backfill-1").empty


def test_a_wafer_is_picked_for_the_risk_at_its_sites_alone(tmp_path):
    fab, truth, readings = line(wafers=120)
    config = configured(fab, readings, tmp_path)
    limit = truth.groupby("wafer")["thickness_nm"].max().median()
    settings = config.file.read_text().partition("[specs")[0]
    config.file.write_text(f"{settings}[specs.thickness_nm]\nsite_upper = {limit}\n")
    jobs.run(config := load_config(config.file))
    assert "at risk" in measure_next(config, Store(config.store), 8)["why"].tolist()


def test_flat_wafers_beside_a_gauges_own_means(tmp_path):
    fab, _, readings = line(wafers=70)
    means = readings.drop_duplicates("wafer")[:2].assign(X="MEAN", Y="")
    readings = pd.concat([readings[50:].astype({"X": str, "Y": str}), means]).assign(thickness_nm=5.0)
    config = configured(fab, readings, tmp_path)
    jobs.run(config)
    assert sites(config)["estimate"].to_numpy() == pytest.approx(np.full(70 * 25, 5))
    assert (export.estimates(config)["site_out_of_spec"] > 0.9).all()


def test_zones_and_nonuniformity_are_targets(fab):
    fab.set(metrology={"site": ["X", "Y"], "zones": ["depth"], "nonuniformity": ["depth"]})
    depth = 100 + np.abs(POINTS).round(-1) // 10 + (POINTS.real > 0)
    fab.write("fdc/a.csv", fab.traces())
    fab.write(
        "lab/a.csv", pd.concat([PLAN.assign(wafer="A", depth=depth), PLAN[9:].assign(wafer="B", depth=7.0)])
    )
    fab.take_in()
    assert fab.results("depth_centre") == pytest.approx({"A": depth[:9].mean()})
    assert fab.results("depth_middle") == pytest.approx({"A": depth[9:17].mean(), "B": 7})
    assert fab.results("depth_edge") == pytest.approx({"A": depth[17:].mean(), "B": 7})
    assert fab.results("depth_nonuniformity") == pytest.approx(
        {"A": 100 * depth.std(ddof=1) / depth.mean(), "B": 0}
    )


@pytest.mark.parametrize(
    ("columns", "cells", "expected"),
    [
        (["Site", "PosY", "X (mm)"], ["1|0|-3", "2|4|3"], [(-3, 0), (3, 4)]),
        (["DIE_COL", "DIE_ROW"], ["1|1", "5|9"], [(-2, -4), (2, 4)]),
        (["R", "Theta"], ["2,5|90"], [(0, 2.5)]),
        (["Site"], ["7"], [(np.nan, np.nan)]),
    ],
)
def test_coordinates_are_told_from_the_site_columns(columns, cells, expected):
    found = positions(pd.Series(cells).str.replace("|", "\x1f"), columns)
    np.testing.assert_allclose(found[["x", "y"]], expected, atol=1e-9)


def test_a_spike_is_no_component_and_noise_has_none():
    maps = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 49))).rename(columns=str)
    maps.iloc[3, 7] = 200
    basis = SpatialBasis.fit(maps, maps.median(axis=1).to_numpy(), np.full(40, "", object))
    assert basis.loadings.shape == (0, 49)
    assert np.abs(basis.profiles).max() < 1
    assert SpatialBasis.loads(basis.dumps()).dumps() == basis.dumps()


def test_the_chance_of_any_site_allows_for_their_correlation():
    rng, limits = np.random.default_rng(0), SpecLimits(np.array([-np.inf]), np.array([2.0]))
    apart, together = rng.normal(size=(5000, 9)), rng.normal(size=(5000, 1)).repeat(9, axis=1)
    risks = [
        any_site_risk(np.zeros((1, 9)), np.ones((1, 9)), errors, limits)[0] for errors in (apart, together)
    ]
    assert risks == pytest.approx([1 - norm.cdf(2) ** 9, norm.sf(2)], rel=0.15)


def test_the_command_needs_sites(tmp_path, command):
    code, text = command("export", simulate(wafers=20).write(tmp_path), tmp_path / "out.csv", "--sites")
    assert code == 1
    assert "metrology.site" in text
