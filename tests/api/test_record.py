"""What was answered is on record, once."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

from vm.api.served import ServedStep
from vm.config import load_config
from vm.pipeline import checking, export, jobs
from vm.report.contents import read_contents
from vm.results.trails import wafer_trails
from vm.schemas.inputs import MEASUREMENTS, RUNS
from vm.store import Store
from vm.store.folders import Disk

TOLD = ["estimate", "lower", "upper", "trust", "reason", "drivers", "model", "lot", "pass"]


def told(row) -> list:
    return [row[name] for name in TOLD]


def test_the_answer_is_the_first_estimate_before_and_after_a_job(line):
    wafer = line.coming[0]
    (answer,) = line.answer(wafer)
    assert told(line.exported(first=True).loc[wafer]) == told(line.exported().loc[wafer]) == told(answer)
    assert list(wafer_trails(line.config, [wafer])[0][0].estimates["estimate"]) == [answer["estimate"]]
    (target,) = read_contents(line.config, pd.Timestamp.now("UTC")).targets
    assert target.estimates.set_index("key").loc[wafer, ["estimate", "lot"]].tolist() == [
        answer["estimate"],
        answer["lot"],
    ]

    line.answer(*line.coming[1:6])
    line.run()
    assert told(line.exported(first=True).loc[wafer]) == told(answer)
    trail = wafer_trails(line.config, [wafer])[0][0].estimates
    assert list(trail["revision"]) == [0, 1]
    assert list(trail["estimate"]) == [answer["estimate"], line.exported().loc[wafer, "estimate"]]
    assert line.client.get("/steps/polish/runs", params={"wafer": wafer, "first": True}).json() == [answer]


def test_posting_twice_changes_nothing(line, files_in):
    wafer = line.coming[0]
    answer = line.answer(wafer)
    line.post("measurements", line.results(wafer))
    before = files_in(line.folder)
    for service in (line, line.start()):
        assert service.answer(wafer) == answer
        assert service.post("measurements", line.results(wafer)).status_code == 200
    assert files_in(line.folder) == before
    assert line.post("runs", line.samples(wafer)[::-1]).json() == answer
    assert line.run().tally.taken == 1
    assert (Store(line.config.store).read(MEASUREMENTS)["key"] == wafer).sum() == 1


@pytest.mark.parametrize("order", ["post file job", "file job post job"])
def test_a_wafer_that_also_comes_in_a_file_is_one_run(line, order):
    wafer = line.coming[0]
    samples = line.samples(wafer)
    for event in order.split():
        if event == "post":
            line.step.refresh()
            (answer,) = line.answer(wafer)
        elif event == "file":  # with digits that the post lacks
            line.deliver(
                "sensors", samples.assign(head_pressure_kpa=samples["head_pressure_kpa"] * (1 + 1e-12))
            )
        else:
            first = line.exported(first=True) if line.run() else None
    runs = Store(line.config.store).read(RUNS)
    assert list(runs.loc[runs["key"] == wafer, "samples"]) == [len(samples)]
    assert told(first.loc[wafer]) == told(answer)
    assert Store(line.config.store).read(RUNS.retired).empty


def test_a_wafer_that_has_a_first_estimate_gets_that_again(line):
    samples = line.samples(line.coming[0])
    samples["sampled_at"] += (
        pd.Timestamp.now("UTC").floor("s") - pd.Timedelta("1h") - samples["sampled_at"].max()
    )
    line.deliver("sensors", samples)
    line.run()
    line.step.refresh()
    first = line.exported(first=True).loc[line.coming[0]]
    (again,) = line.post("runs", samples).json()
    assert told(again) == told(first)
    (corrected,) = line.post(
        "runs", samples.assign(head_pressure_kpa=samples["head_pressure_kpa"] + 1)
    ).json()
    assert corrected["estimate"] != first["estimate"]
    line.run()
    assert told(line.exported(first=True).loc[line.coming[0]]) == told(first)
    assert corrected["estimate"] in list(
        wafer_trails(line.config, line.coming[:1])[0][0].estimates["estimate"]
    )


def test_a_reworked_wafer_keeps_each_result_with_its_pass(fab):
    step = ServedStep(fab.config)
    for day, depth in ((0, 5.0), (2, 7.0)):
        samples = fab.traces(["A"], start=fab.start + pd.Timedelta(days=day))
        post = step.post("sensors", samples.to_json(orient="records", date_format="iso").encode())
        assert step.as_export(post)[0]["pass"] == 1 + day // 2
        step.post("metrology", f'[{{"wafer": "A", "depth": {depth}}}]'.encode())
    jobs.run(fab.config)
    assert list(export.estimates(fab.config)["measured"]) == [5.0, 7.0]


def test_a_post_leaves_the_inbox_once_every_kept_commit_holds_it(line):
    wafer, before = line.coming[0], Store(line.config.store).head.commit
    answer = line.answer(wafer)
    line.run()
    checking.restore(line.config, before)
    assert told(line.exported(first=True).loc[wafer]) == told(answer[0])
    line.run()
    assert told(line.exported(first=True).loc[wafer]) == told(answer[0])
    assert len(line.inbox) == 1  # the commit that was gone back to is still kept

    line.answer(line.coming[1])
    for old in (line.folder / "store/commits").iterdir():
        old.unlink()
    line.run()
    assert len(line.inbox) == 1
    line.start()
    assert line.answer(wafer) == answer
    assert len(line.inbox) == 1


def test_a_backfill_takes_in_the_answers_too(line):
    (answer,) = line.answer(line.coming[0])
    jobs.backfill(line.config, start=answer["processed_at"], every="1d")
    assert told(line.exported(first=True).loc[line.coming[0]]) == told(answer)


def test_a_damaged_post_stops_nothing_and_can_be_sent_again(line):
    line.answer(line.coming[0])
    line.inbox[0].write_bytes(line.inbox[0].read_bytes()[:-20])
    assert line.coming[0] not in line.exported().index
    (answer,) = line.start().answer(line.coming[0])
    assert told(line.exported(first=True).loc[line.coming[0]]) == told(answer)


def test_clients_at_once_lose_and_double_nothing(line):
    wafers = line.coming[:12]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(line.answer, [wafer for wafer in wafers for _ in range(2)]))
    assert answers[::2] == answers[1::2]
    assert line.run().tally.taken == len(line.inbox) == 12
    first = line.exported(first=True)
    assert [told(first.loc[wafer]) for wafer in wafers] == [told(rows[0]) for rows in answers[::2]]


def test_what_cannot_be_stored_is_not_acknowledged_and_does_not_count(line, monkeypatch, tmp_path):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    unaware = line.copy(tmp_path / "unaware").start()
    with monkeypatch.context() as patch:
        patch.setattr(Disk, "swap", full)
        assert line.post("runs", line.samples(line.coming[0])).status_code == 503
        assert line.post("measurements", line.results(line.fab.summary["wafer"][199])).status_code == 503
    assert told(line.answer(line.coming[1])[0]) == told(unaware.answer(line.coming[1])[0])


def test_a_store_of_the_first_format_is_served(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "store/released/format-1.tar.xz", tmp_path)
    config = load_config(tmp_path / "vm.toml")
    rows = pd.read_parquet(max(tmp_path.glob("sensors/*")))
    rows = rows[rows["wafer"] == rows["wafer"].iloc[-1]].assign(wafer="new")
    step = ServedStep(config)
    (answer,) = step.as_export(
        step.post("sensors", rows.to_json(orient="records", date_format="iso").encode())
    )
    result = {"wafer": "new", "measured_at": answer["processed_at"].isoformat(), "thickness_nm": 500}
    step.post("metrology", json.dumps([result]).encode())
    jobs.run(config)
    first = export.estimates(config, first=True).set_index("wafer").loc["new"]
    assert (told(first), first["measured"]) == (told(answer), 500)
