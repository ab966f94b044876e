"""A wafer's state against its limits."""

from math import inf, nan

import pandas as pd
import pytest

from vm import Step
from vm.pipeline.decisions import decide
from vm.results.conformance import states_of
from vm.results.trails import wafer_trails

UNMEASURED = {
    "lsl": -inf,
    "usl": 10,
    "site_lsl": -inf,
    "site_usl": 12,
    "measured": nan,
    "sites_outside": 0,
    "estimate": 5,
    "out_of_spec": 0.01,
    "site_out_of_spec": 0.01,
    "trust": "ok",
    "least": nan,
    "most": nan,
    "is_certain": nan,
}


@pytest.mark.parametrize(
    ("facts", "state"),
    [
        ({}, "likely in spec"),
        ({"measured": 5, "estimate": 11, "out_of_spec": 0.9, "trust": "low"}, "in spec"),
        ({"measured": 10}, "in spec"),
        ({"measured": 10 + 1e-9}, "out of spec"),
        ({"measured": 5, "sites_outside": 1}, "out of spec at a site"),
        ({"measured": 5, "sites_outside": 1, "usl": inf}, "out of spec at a site"),
        ({"out_of_spec": 0.25}, "may be out of spec"),
        ({"out_of_spec": 0.2, "site_out_of_spec": 0.2}, "likely in spec"),
        ({"out_of_spec": nan, "site_out_of_spec": 0.3, "usl": inf}, "may be out of spec"),
        ({"estimate": 11, "out_of_spec": nan, "site_out_of_spec": nan}, "may be out of spec"),
        ({"out_of_spec": nan, "site_out_of_spec": nan}, "not known"),
        ({"trust": "low"}, "not known"),
        ({"trust": "low", "out_of_spec": 0.5}, "may be out of spec"),
        ({"measured": 99, "usl": inf, "site_usl": inf}, "no limits"),
    ],
)
def test_a_measurement_settles_the_state_and_a_doubtful_estimate_clears_no_wafer(facts, state):
    assert list(states_of(pd.DataFrame([UNMEASURED | facts]))) == [state]


def test_a_bound_counts_only_if_all_its_range_is_outside_and_an_excluded_result_not_at_all(fab):
    wafers = list("ABCDEFGHIJKLMN")
    times = pd.date_range("2025-03-14", periods=14, freq="h")
    fab.write("fdc/runs.csv", {"wafer": wafers, "time": times, "power": range(14)})
    fab.write("lab/lab.csv", {"wafer": wafers, "depth": [">10", "<20", ">9", "9", "11", *"879689787"]})
    (path := fab.folder / "vm.toml").write_text(
        'name = "etch"\n[sensors]\npath = "fdc"\nlayout = "summary"\nkey = ["wafer"]\ntime = "time"\n'
        '[metrology]\npath = "lab"\ntargets = ["depth"]\n[specs.depth]\nupper = 10'
    )
    step = Step(path)
    step.run()
    states = step.status().recent.set_index("key")["state"]
    assert list(states.index[states == "out of spec"]) == ["A", "E"]

    decide(step.config, ["E"], "exclude", reason="dust")
    (trail,), _ = wafer_trails(step.config, ["E"])
    assert trail.latest["other_result"].item() == "11, excluded"
    assert trail.latest["state"].item() != "out of spec"
