"""The service answers as a job would."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from vm.api.served import ServedStep
from vm.pipeline import export, jobs

NUMBERS = ["estimate", "baseline", "lower", "upper", "out_of_spec"]
WORDS = ["trust", "reason", "model", "pass"]


def assert_equal(answer: dict, row: pd.Series) -> None:
    assert [answer[name] for name in WORDS] == list(row[WORDS])
    numbers = np.array([answer[name] for name in NUMBERS], float)
    np.testing.assert_allclose(numbers, row[NUMBERS].astype(float), rtol=0, atol=1e-3)


def test_each_answer_is_that_of_a_job_given_the_same_rows_in_files(line, tmp_path):
    batch, wafers = line.copy(tmp_path / "batch"), line.coming
    # The second to come began first, the third has a fault, and the last a sensor that no run had.
    changes = {4: {"head_pressure_kpa": 99.0}, 5: {"humidity": 40.0}}
    for turn in (1, 0, 4, 5):
        samples = line.samples(wafers[turn]).assign(**changes.get(turn, {}))
        if turn == 4:
            assert line.post("measurements", line.results(wafers[1])).json() == {"wafers": 1}
            batch.deliver("metrology", line.results(wafers[1]))
        (answer,) = line.post("runs", samples).json()
        batch.deliver("sensors", samples)
        assert batch.run().tally.refits == 0
        assert_equal(answer, batch.exported().loc[wafers[turn]])
        assert list(answer) == list(export.estimates(batch.config))
        assert turn != 4 or "tool fault: head_pressure_kpa" in answer["reason"]


def test_a_measurement_counts_from_the_next_request(line, tmp_path):
    tool = line.fab.summary.set_index("wafer").loc[line.coming, "tool"]
    first, second = tool.index[tool == tool.iloc[0]][:2]
    line.answer(first)
    unaware = line.copy(tmp_path / "unaware").start()
    high = line.results(first).assign(thickness_nm=lambda rows: rows["thickness_nm"] + 12)
    line.post("measurements", high)
    assert line.answer(second)[0]["estimate"] > unaware.answer(second)[0]["estimate"] + 0.1
    (found,) = line.client.get("/steps/polish/runs", params={"wafer": first}).json()
    assert found["measured"] == pytest.approx(high["thickness_nm"].iloc[0])


def test_a_measurement_may_come_before_its_run(line):
    wafer = line.coming[0]
    assert line.post("measurements", line.results(wafer)).status_code == 200
    (answer,) = line.answer(wafer)
    assert answer["measured"] == pytest.approx(line.results(wafer)["thickness_nm"].iloc[0])
    line.run()
    assert line.exported().loc[wafer, "measured"] == answer["measured"]


def test_a_run_that_has_just_ended_does_not_wait_to_go_quiet(line):
    samples = line.samples(line.coming[0])
    samples["sampled_at"] += pd.Timestamp.now("UTC") + pd.Timedelta("20s") - samples["sampled_at"].max()
    assert line.post("runs", samples).json()[0]["estimate"] is not None
    line.deliver("sensors", samples)
    outcome = line.run()
    assert (outcome.waiting, outcome.tally.estimated) == (0, 1)


def test_a_new_model_is_taken_up_with_the_posts_that_came_meanwhile(line, tmp_path):
    old = line.answer(*line.coming[:20])[0]["model"]
    line.post("measurements", line.results(*line.coming[:20]))
    assert line.answer(line.coming[20])[0]["model"] == old
    assert line.run().tally.refits == 1
    with ThreadPoolExecutor(1) as pool:
        refreshed = pool.submit(line.step.refresh)
        for wafer in line.coming[21:24]:
            line.answer(wafer)
    assert refreshed.result()
    assert not line.step.refresh()
    (answer,), restarted = line.answer(line.coming[26]), line.copy(tmp_path / "restarted")
    assert answer["model"] != old
    restarted.run()
    assert_equal(answer, restarted.exported().loc[line.coming[26]])


def test_a_step_may_get_all_its_data_by_http(empty_line):
    line, wafers = empty_line, list(empty_line.fab.summary["wafer"])
    assert line.run().read == 0
    assert line.answer(wafers[0])[0]["trust"] == "none"
    line.answer(*wafers[1:40])
    line.post("measurements", line.results(*wafers[:40:2]))
    (answer,) = line.answer(wafers[40])
    assert answer["lower"] < answer["estimate"] < answer["upper"]

    assert line.run().tally.taken == 41
    first = line.exported(first=True)
    assert_equal(answer, first.loc[wafers[40]])
    assert (len(first), first["measured"].count()) == (41, 20)
    assert answer["model"] in set(pd.read_parquet(line.folder / "store/data/series/live/models")["model"])


def test_summary_rows_with_text_and_their_results_in_one_file(fab):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"wafer": [f"{n:03}" for n in range(64)], "power": random.normal(10, 1, 64).round(3)})
    rows["time"] = pd.date_range("2025-01-01", periods=64, freq="10min").astype(str)
    rows["pad"], depth = random.choice(["hard", "soft"], 64), (3 * rows["power"]).round(3)
    rows["depth"] = depth.where(rows.index % 2 == 0)
    fab.set(
        sensors={"layout": "summary", "filename": "{line}-*.csv", "context": "line"}, metrology={"path": []}
    )
    fab.set(model={"horizon": "9000d"})
    batch = fab.another()
    for each in (fab, batch):
        each.write("fdc/A-0.csv", rows[:61])
        jobs.run(each.config)
    step = ServedStep(fab.config)
    for turn in range(61, 64):
        posted = rows[turn : turn + 1]
        if turn == 63:
            step.post("metrology", json.dumps([{"wafer": "061", "depth": depth[61]}]).encode())
            batch.write("fdc/A-61.csv", rows[61:62].assign(depth=depth[61]))
        (answer,) = step.as_export(
            step.post("sensors", posted.assign(line="A").to_json(orient="records").encode())
        )
        batch.write(f"fdc/A-{turn}.csv", posted)
        jobs.run(batch.config)
        expected = export.estimates(batch.config).iloc[-1]
        assert_equal(answer | {"model": expected["model"]}, expected)
    jobs.run(fab.config)
    assert list(export.estimates(fab.config)["measured"][60:63]) == list(depth[60:63])
