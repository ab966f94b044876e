"""The contract decides what is set aside, and reports every failure at once."""

import numpy as np
import pandas as pd
import pandera.polars as pa
import polars as pl
import pytest
from pandera.config import config_context

from vm.errors import ConfigError
from vm.ingest.formats import contract


def reasons(fab, kind):
    return fab.quarantine.query("kind == @kind").set_index("reason")["count"].to_dict()


def test_every_failure_of_a_file_is_gathered_under_its_name(fab):
    fab.set(sensors={"limits": {"power": {"upper": 10}}}, metrology={"limits": {"depth": {"lower": 0}}})
    rows = fab.traces(["A"], samples=20).astype(str).assign(power="2", flow="3")
    fab.write("fdc/good.csv", rows.assign(wafer="B"))
    rows.loc[0, "wafer"] = ""
    rows.loc[1:3, "time"] = ["soon", "2199-01-01 00:00:00", "1970-01-01 00:00:05"]
    rows.loc[4:6, "power"] = ["11", "12", "inf"]
    rows.loc[7, "flow"] = "ERR"
    fab.write("fdc/odd.csv", rows)
    fab.write("lab/a.csv", {"wafer": ["A", "A", "B", "B", None], "depth": [-1, 2, "thin", 4, 5]})
    with config_context(validation_enabled=False):  # as an environment variable would have it
        fab.take_in(map_files=map)
    assert set(fab.quarantine["source"]) == {"fdc/odd.csv", "lab/a.csv"}
    found = fab.quarantine.groupby("kind")["reason"].agg(" ".join)
    for cause in ("no value in wafer", "'soon' in column 'time'", "in the future", "far before"):
        assert cause in found["row"]
    assert reasons(fab, "reading") == {
        "readings lie outside sensors.limits, and are left out: power ('11.0')": 2,
        "readings are infinite or overflowed, and are left out: power ('inf')": 1,
        "readings are not numbers, and are left out: flow ('ERR'); list status words in sensors.missing": 1,
    }
    assert found["measurement"] == "-1.0 is outside metrology.limits, 0 to inf 'thin' is not a number"
    assert fab.runs.loc["A", ["samples", "power||max", "power||active_count"]].tolist() == [16, 2, 13]
    assert fab.results() == {"A": 2, "B": 4}


def test_another_rule_gives_another_verdict(fab, monkeypatch):
    is_even = pa.Check(
        lambda data: data.lazyframe.select(pl.col(data.key) % 2 == 0), name=contract.OUT_OF_RANGE
    )
    monkeypatch.setattr(contract, "number", lambda *_: pa.Column(pl.Float64, is_even, nullable=True))
    fab.write("fdc/a.csv", fab.traces(["A"]).assign(power=range(6), flow=0))
    fab.write("lab/a.csv", {"wafer": "A", "depth": [2, 3]})
    fab.take_in()
    assert (fab.runs["power||max"].tolist(), fab.results()) == ([4], {"A": 2})


def test_each_sensor_of_a_long_table_keeps_to_its_limits(fab):
    limits = {"p*": {"upper": 4}, "power": {"lower": 1}}
    fab.set(sensors={"long": {"name": "variable", "value": "value"}, "limits": limits})
    rows = fab.traces(["A"]).assign(power=range(6), flow=[0, 1, "ERR", 3, -9999, 5], gas="Ar")
    fab.write("fdc/a.csv", rows.melt(["wafer", "time"]))
    fab.take_in()
    found = fab.runs.loc["A", ["power||min", "power||max", "flow||sum", "gas||category"]]
    assert found.tolist() == [1, 4, 9, "Ar"]
    assert sorted(reasons(fab, "reading").values()) == [1, 2]


@pytest.mark.parametrize("is_long", [False, True])
def test_readings_that_a_historian_flags_are_left_out(fab, is_long):
    rows = fab.traces(["A"]).assign(power=[1, 2, 3, 90, 90, 90], flow=range(6))
    flags = ["Good", None, "192", "Bad", "Uncertain", "0"]
    if is_long:
        fab.set(sensors={"long": {"name": "variable", "value": "value"}, "quality": {"column": "Q"}})
        fab.write("fdc/a.csv", rows.melt(["wafer", "time"]).assign(Q=flags + ["Good"] * 6))
    else:
        fab.set(sensors={"quality": {"column": "*.Q"}})
        fab.write("fdc/a.csv", rows.assign(**{"power.Q": flags}))
    assert "Readings that sensors.quality flags as bad: 3, in power (3)." in fab.take_in().notes
    assert fab.runs.loc["A", ["power||mean", "flow||mean"]].tolist() == [2, 2.5]
    assert not fab.runs.columns.str.contains("Q").any()


def test_an_earlier_campaign_is_no_reset_clock(fab):
    recent = fab.traces([f"W{n}" for n in range(9)])
    fab.write("fdc/a.csv", pd.concat([fab.traces(["old"], start="2023-01-01"), recent]))
    fab.write("fdc/b.csv", pd.concat([fab.traces(start="2022-01-01"), fab.traces(["D", "E", "F"])]))
    fab.write("fdc/c.csv", fab.traces(["alone"], start="2021-01-01"))
    fab.take_in()
    assert fab.quarantine.query("kind == 'run'")["key"].tolist() == ["old"]
    assert len(fab.runs) == 16
    fab.set(sensors={"max_gap": "1000d"})
    fab.take_in()
    assert (len(fab.runs), len(fab.quarantine)) == (17, 0)


def test_a_measurement_from_the_future_is_set_aside(fab):
    fab.set(metrology={"time": "at"})
    fab.write("fdc/a.csv", fab.traces())
    fab.write("lab/a.csv", {"wafer": ["A", "B"], "at": ["2025-03-15", "2205-03-15"], "depth": [1, 2]})
    fab.take_in()
    assert fab.results() == {"A": 1}
    assert "'2205-03-15' in column 'at' lies in the future" in fab.quarantine["reason"][0]


def test_limits_that_contradict_each_other_are_the_configs_fault(fab):
    fab.set(sensors={"limits": {"p*": {"upper": 1}, "power": {"lower": 2}}})
    fab.write("fdc/a.csv", fab.traces().assign(power=np.nan))
    with pytest.raises(ConfigError, match="contradict"):
        fab.take_in()
