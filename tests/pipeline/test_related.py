"""A target that is seldom measured, beside one that is measured often."""

import numpy as np
import pandas as pd
import pytest

from vm.evaluation import protocols
from vm.evaluation.schedule import Schedule
from vm.evaluation.subject import Subject
from vm.pipeline import export, jobs

COUNT = 360
NUMBERS = np.arange(COUNT)
TIMES = pd.Timestamp("2025-03-14") + pd.to_timedelta(10 * NUMBERS, "min")
IS_RARE = NUMBERS % 18 == 0


def write(fab, *, slope=0.6, shared_noise=0.0, targets=("depth", "width"), later=0.0):
    """Write a step whose width follows its depth, and return each wafer's width.

    The noise of the width is 0.3. Depths that are measured on the last day are off by `later`.
    """
    random = np.random.default_rng(1)
    X = random.normal(size=(COUNT, 16))
    noise = random.normal(size=COUNT)
    depth = 200 + X[:, :6] @ [3, -3, 2, 2, -2, 2] + (0.5 + shared_noise) * noise
    width = 40 + slope * (depth - 200) + (0 if slope else 2 * X[:, 9]) + random.normal(0, 0.3, COUNT)
    wafers = pd.DataFrame({"wafer": [f"W{n}" for n in NUMBERS], "time": TIMES})
    fab.write("fdc/a.csv", wafers.join(pd.DataFrame(X).add_prefix("s")))
    results = wafers.assign(
        time=TIMES + pd.Timedelta("1h"),
        depth=depth + later * (TIMES > "2025-03-15 23:00"),
        width=np.where(IS_RARE, width, np.nan),
    )
    fab.write("lab/a.csv", results[::3])
    fab.set(sensors={"layout": "summary"}, metrology={"targets": list(targets), "time": "time"})
    return width


def widths(fab, **options):
    return export.estimates(fab.config, **options).query("target == 'width'").reset_index(drop=True)


def run(fab, **options):
    truth = write(fab, **options)
    jobs.run(fab.config)
    return widths(fab).assign(error=lambda rows: rows["estimate"] - truth, truth=truth)


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


def test_a_rare_target_gains_and_its_interval_holds(fab):
    together = run(fab)[~IS_RARE]
    alone = run(fab.another(), targets=["width"])[~IS_RARE]
    assert rms(together["error"]) < min(0.7, rms(alone["error"]) / 2)  # both noises make 0.42
    assert together["truth"].between(together["lower"], together["upper"]).mean() > 0.8
    assert together["drivers"].str.contains("depth").mean() > 0.5


def test_an_unrelated_target_changes_nothing(fab):
    together = run(fab, slope=0)
    alone = run(fab.another(), slope=0, targets=["width"])
    columns = ["estimate", "lower", "upper"]
    pd.testing.assert_frame_equal(together[columns], alone[columns])


def test_a_rare_target_may_be_measured_only_after_the_frequent_one_has_stopped(fab):
    truth = write(fab)
    results = pd.DataFrame({"wafer": [f"W{n}" for n in NUMBERS], "time": TIMES + pd.Timedelta("1h")})
    depth = np.where(NUMBERS < 200, truth / 0.6, np.nan)
    width = np.where((NUMBERS > 200) & (NUMBERS % 9 == 0), truth, np.nan)
    fab.write("lab/a.csv", results.assign(depth=depth, width=width).dropna(thresh=3))
    jobs.run(fab.config)
    assert rms(widths(fab)["estimate"] - truth) < 0.8


def test_noise_that_only_a_measurement_shows_flatters_no_error(fab):
    """A wafer's own depth would give its width to 0.3. Its sensors give it to 1.8 at best."""
    rows = run(fab, shared_noise=2.5)
    unmeasured = rms(rows["error"][NUMBERS % 3 > 0])
    assert rms(rows["error"][IS_RARE]) == pytest.approx(unmeasured, rel=0.35)
    assert rms(rows["error"][NUMBERS % 3 == 0]) > 1.5


def test_an_evaluation_has_the_gain_and_hides_every_result_of_a_scored_wafer(fab):
    truth = write(fab)
    subject = Subject.load(fab.config, None)
    fold = next(protocols.hindsight(subject.known, subject.window, subject.truth("width")))
    assert not fold.window.measurements["row"].isin(fold.scored).any()
    known = fold.known
    result = Schedule(fab.config, "width").estimate(fold.window, NUMBERS, known.cutoff, known.maintenance)
    assert rms(result.estimates["estimate"] - truth) < 0.8


def test_later_results_of_another_target_leave_first_estimates_identical(fab):
    other = fab.another()
    for step, later in ((fab, 0), (other, 4)):
        write(step, later=later)
        jobs.backfill(step.config, start="2025-03-16", every="12h")
    found, expected = (widths(step, first=True) for step in (other, fab))
    is_earlier = expected["known_at"] == expected["known_at"].min()
    assert expected["drivers"][is_earlier].str.contains("depth").any()
    pd.testing.assert_frame_equal(found[is_earlier], expected[is_earlier], check_exact=True)
    assert (found["estimate"] - expected["estimate"])[~is_earlier].mean() > 0.3
