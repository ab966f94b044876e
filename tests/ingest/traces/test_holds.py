"""A trace recorded on change gives the statistics of the same signal sampled evenly."""

import numpy as np
import pandas as pd
import pytest

NAMES = ["mean", "min", "max", "median", "active_median"]


def signals(fab, seed):
    """Two sensors that settle, and change a few times more, through two steps."""
    random, size = np.random.default_rng(seed), 241
    rows = fab.traces(["A"], samples=size).assign(step=np.where(np.arange(size) < 121, 1, 2))
    for sensor, later in (("power", [70, 200]), ("flow", [])):
        changes = [*range(random.integers(3, 12)), *later]
        values = pd.Series(random.normal(40, 4, len(changes)).round(2), changes)
        rows[sensor] = values.reindex(range(size)).ffill()
    return rows


@pytest.mark.parametrize("form", ["filled", "blank", "long"])
@pytest.mark.parametrize("seed", range(2))
def test_each_value_counts_for_as_long_as_it_held(fab, form, seed):
    rows = signals(fab, seed)
    is_new = rows[["power", "flow", "step"]].diff() != 0
    is_new.iloc[-1, 0] = True
    recorded = rows if form == "filled" else rows.assign(**rows[["power", "flow"]].where(is_new))
    is_new.loc[121, "power"], recorded.loc[121, "power"] = True, rows.loc[121, "power"]
    recorded = recorded[is_new.any(axis=1)]
    if form == "long":
        fab.set(sensors={"long": {"name": "variable", "value": "value"}})
        recorded = recorded.melt(["wafer", "time", "step"]).dropna()
    fab.set(sensors={"step": "step"})
    fab.write("fdc/a.csv", recorded)
    fab.take_in()
    run = fab.runs.loc["A"]
    for (step, sensor), values in (
        rows[:-1].melt("step", ["power", "flow"]).groupby(["step", "variable"])["value"]
    ):
        expected = [*values.agg(["mean", "min", "max", "median", "median"]), values.std(ddof=0)]
        assert [run[f"{sensor}|{step}|{name}"] for name in (*NAMES, "std")] == pytest.approx(
            expected, abs=1e-5
        )


def test_a_polled_trace_keeps_its_plain_mean(fab):
    random = np.random.default_rng(0)
    even = np.arange(60.0)
    seconds = {
        "jitter": even + random.uniform(-0.3, 0.3, 60),
        "dropouts": np.sort(random.choice(80, 60, replace=False)),
        "pause": even + 4000 * (even > 20),
        "transfer": even + 200 * (even >= 30),
    }
    rows = pd.concat(
        pd.DataFrame({"wafer": name, "time": fab.start + pd.to_timedelta(at, "s"), "step": even // 30})
        for name, at in seconds.items()
    ).assign(
        power=random.normal(size=240), slow=np.where(np.arange(240) % 5, np.nan, random.normal(size=240))
    )
    rows["dying"] = np.where(np.arange(240) % 30 < 5, rows["power"], -9999)
    fab.set(sensors={"step": "step"})
    fab.write("fdc/a.parquet", rows)
    fab.take_in()
    means = rows.replace(-9999, np.nan).query("step == 0").groupby("wafer")[["power", "slow", "dying"]].mean()
    assert fab.runs[[f"{name}|0|mean" for name in means]].to_numpy() == pytest.approx(means.to_numpy())


@pytest.mark.parametrize(
    ("sampling", "values", "mean"),
    [
        (None, [0, 6, 6], 6 * 999 / 1000),  # the last sample shows that the value held through the silence
        (None, [0, 6, 9], 5),
        ("on_change", [0, 6, 9], 6 * 999 / 1000),
        ("on_change", [3, -9999, 9], 3),
        ("periodic", [0, 6, 6], 4),
    ],
)
def test_a_long_silence(fab, sampling, values, mean):
    fab.set(sensors={"sampling": sampling})
    fab.write(
        "fdc/a.csv", {"wafer": "A", "time": fab.start + pd.to_timedelta([0, 1, 1000], "s"), "x": values}
    )
    fab.take_in()
    assert fab.runs["x||mean"].tolist() == pytest.approx([mean], abs=1e-4)
