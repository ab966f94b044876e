"""Shapes, totals, own features, nominals and controls, from files to the export."""

import numpy as np
import pandas as pd
import pytest

import vm
from vm.errors import ConfigError
from vm.ingest.traces import summaries

COUNT = 240
IS_MEASURED = np.arange(COUNT) % 4 == 0
WAFERS = pd.DataFrame(
    {
        "wafer": [f"W{n:03}" for n in range(COUNT)],
        "at": pd.date_range("2025-01-06", periods=COUNT, freq="20min"),
    }
)


def step_with(folder, samples, truth, top="", sensors="", metrology="", known=IS_MEASURED):
    (folder / "fdc").mkdir(exist_ok=True)
    samples.to_parquet(folder / "fdc/a.parquet")
    WAFERS[["wafer"]].assign(thk=truth)[known].to_parquet(folder / "results.parquet")
    (folder / "vm.toml").write_text(
        f'name = "step"\n{top}\n[sensors]\npath = "fdc"\nkey = ["wafer"]\ntime = "at"\n{sensors}\n'
        f'[metrology]\npath = "results.parquet"\ntargets = ["thk"]\n{metrology}\n'
    )
    return vm.Step(folder / "vm.toml")


def estimates_of(step):
    step.run()
    return step.estimates()


def rmse(estimates, truth):
    return np.sqrt(np.mean((estimates["estimate"] - truth) ** 2))


def traces(rng, **curves):
    """Two recipe steps of uneven length and sampling. A curve takes the wafer and the share of `etch`."""
    tables = []
    for number, (wafer, at) in enumerate(WAFERS.to_numpy()):
        share = np.sort(np.r_[0, rng.random(rng.integers(200, 300)), 1])
        seconds = np.r_[-30:0:5, share * rng.uniform(80, 100)]
        sensors = {name: curve(number, np.r_[np.zeros(6), share]) for name, curve in curves.items()}
        steps = np.where(seconds < 0, "purge", "etch")
        tables.append(
            pd.DataFrame({"wafer": wafer, "at": at + pd.to_timedelta(seconds, "s"), "step": steps} | sensors)
        )
    return pd.concat(tables, ignore_index=True)


@pytest.fixture(scope="module")
def bumps():
    """A small bump between two large swings sets the target."""
    rng = np.random.default_rng(0)
    heights = rng.normal([40, 6, 40], [8, 1, 8], (COUNT, 3))
    samples = traces(
        rng,
        pressure=lambda n, share: heights[n] @ np.exp(-(((share - [[0.15], [0.53], [0.88]]) / 0.07) ** 2)),
        power=lambda n, share: rng.normal(size=len(share)) + 3 * np.sin(n),
    )
    return samples, 100 + 4 * heights[:, 1] + 3 * np.sin(np.arange(COUNT)) + rng.normal(0, 0.5, COUNT)


def test_a_part_of_a_trace_is_learned_and_named(bumps, tmp_path):
    estimates = estimates_of(step_with(tmp_path, *bumps, sensors='step = "step"'))
    assert rmse(estimates, bumps[1]) < 1.2
    assert estimates["drivers"].str.contains(r"pressure\[etch (?:44-50|50-56|56-62)%\]").mean() > 0.8


def test_runs_that_were_stored_without_shapes_stay_as_good_examples(bumps, tmp_path, monkeypatch):
    samples, truth = bumps
    is_old = samples["wafer"] < "W120"
    step = step_with(tmp_path, samples[is_old], truth, sensors='step = "step"')
    with monkeypatch.context() as patch:
        summarise = summaries._features
        patch.setattr(summaries, "_features", lambda *given: summarise(*given)._replace(texts={}))
        before = rmse(estimates_of(step), truth[:120])
    (tmp_path / "fdc/a.parquet").unlink()
    samples[~is_old].to_parquet(tmp_path / "fdc/b.parquet")
    step.run()
    step.backfill(start=WAFERS["at"].iloc[-1], every="1h")
    estimates = step.estimates()
    assert rmse(estimates[:120], truth[:120]) < 1.1 * before
    assert rmse(estimates[120:], truth[120:]) < 0.6 * before


def test_a_meters_total_counts_by_what_it_gained(tmp_path):
    rng = np.random.default_rng(1)
    used = rng.normal(300, 20, COUNT)
    samples = traces(
        rng, meter=lambda n, share: (used[:n].sum() + used[n] * share ** rng.uniform(0.5, 2)) % 10_000
    )
    truth = 0.25 * used + rng.normal(0, 0.5, COUNT)
    assert rmse(estimates_of(step_with(tmp_path, samples, truth, sensors='step = "step"')), truth) < 0.7


def test_a_feature_can_name_a_statistic_and_a_recipe_step(bumps, tmp_path):
    samples, _ = bumps
    etch = samples[samples["step"] == "etch"].groupby("wafer")
    seconds = (etch["at"].max() - etch["at"].min()).dt.total_seconds()
    truth = (samples.groupby("wafer")["pressure"].max() ** 2 / seconds).to_numpy()
    top = """[features]\npeak = "max('Pressure')"\ndose = "peak ** 2 / duration(etch)"\n"""
    estimates = estimates_of(step_with(tmp_path, samples, truth, top, 'step = "step"'))
    assert rmse(estimates, truth) < 0.02 * truth.std()
    assert estimates["drivers"].str.startswith("dose").mean() > 0.9


@pytest.mark.parametrize(
    ("expression", "complaint"),
    [
        ("powr * 2", "no sensor 'powr'; is it 'power'"),
        ("max(power)", "power has no max"),
        ("mean(power, 'etch')", "in the recipe step 'etch'"),
        ("power *", "cannot be read"),
        ("__import__('os').getcwd()", "is not allowed"),
        ("power.real", "is not allowed"),
        ("2 + 2", "names no sensor"),
    ],
)
def test_a_bad_expression_is_named(tmp_path, expression, complaint):
    top = f'[features]\nmine = "{expression}"'
    with pytest.raises(ConfigError, match=f"features.mine: .*{complaint}"):
        step_with(tmp_path, WAFERS.assign(power=1.0), 1.0, top, 'layout = "summary"').run()


@pytest.mark.parametrize("source", ["column", "specs"])
def test_nominals_come_from_a_column_or_from_the_specs(tmp_path, source):
    rng = np.random.default_rng(2)
    product = np.arange(COUNT) // 3 % 30
    rows = WAFERS.assign(product=[f"P{n}" for n in product], power=rng.normal(size=COUNT))
    nominal = rng.uniform(100, 1000, 30).round()
    truth = nominal[product] * (1 + 0.02 * rows["power"] + rng.normal(0, 0.002, COUNT))
    rules = ", ".join(f'{{ product = "P{n}", nominal = {value} }}' for n, value in enumerate(nominal))
    setting = 'nominal = { thk = "aim" }' if source == "column" else f"[specs.thk]\nby = [{rules}]"
    rows = rows.assign(aim=nominal[product]) if source == "column" else rows
    step = step_with(
        tmp_path,
        rows,
        truth,
        "",
        'layout = "summary"\ncontext = ["product"]',
        setting,
        IS_MEASURED & (product < 25),
    )
    assert (estimates_of(step)["estimate"] / truth - 1).std() < 0.004


def test_a_control_is_followed_in_a_line_and_is_no_fault_once_it_has_moved(tmp_path):
    rng = np.random.default_rng(3)
    knob = np.r_[np.zeros(100), rng.normal(0, 1, 100), np.linspace(2, 12, 40)]
    rows = WAFERS.assign(polish_time=60 + knob, power=rng.normal(size=COUNT))
    truth = 500 - 3 * knob + 2 * rows["power"] + rng.normal(0, 0.5, COUNT)
    sensors = 'layout = "summary"\ncontrols = ["polish*"]'
    estimates = estimates_of(step_with(tmp_path, rows, truth, "", sensors, known=IS_MEASURED & (knob < 2)))[
        200:
    ]
    assert rmse(estimates, truth[200:]) < 1.5
    assert not estimates["reason"].str.contains("polish_time").any()
    with pytest.raises(ConfigError, match=r"sensors.controls: .*'polsh_time'; is it 'polish_time'"):
        step_with(tmp_path, rows, truth, "", sensors.replace("polish*", "polsh_time")).run()
