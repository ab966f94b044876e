import numpy as np
import pandas as pd
import pytest

from vm.estimate.changes import Change
from vm.estimate.screening import screen
from vm.estimate.trust import blind_spot_flags, judge
from vm.history.blind_spots import blind_spots
from vm.report.reasons import kinds_of, meaning_of

pytestmark = pytest.mark.parametrize("seed", range(3))
RUNS = np.arange(400)


@pytest.fixture
def rng(seed):
    return np.random.default_rng(seed)


@pytest.fixture
def levels(rng):
    return rng.normal(100, 1, (400, 6))


@pytest.fixture
def judged(window_of):
    def run(levels, measured=RUNS[::6], reliance=None, **options):
        window = window_of(levels, measured=measured, **options)
        asked = RUNS[: len(levels)]
        flags = blind_spot_flags(blind_spots(window.runs, np.isin(asked, measured)), asked)
        rows = pd.DataFrame(
            judge(window, screen(window, "t"), asked, np.zeros(len(levels)), flags, (), reliance)
        )
        assert all(meaning_of(kind) for reason in set(rows["reason"]) - {""} for kind in kinds_of(reason))
        return rows

    return run


def named(rows, text):
    return list(np.flatnonzero(rows["reason"].str.contains(text)))


def test_healthy_wafers_keep_their_trust_however_wide_or_heavy_tailed_the_sensors(judged, rng, levels):
    levels[:, 0] = RUNS % 150  # a wear counter
    levels[:, 1] += np.cumsum(rng.normal(0, 0.3, 400))
    assert (judged(levels)["trust"] != "ok").mean() < 0.01
    assert (judged(rng.normal(size=(400, 500)))["trust"] != "ok").mean() < 0.01
    assert (judged(rng.standard_t(2, size=(400, 50)))["trust"] != "ok").mean() < 0.1


def test_measuring_a_few_whole_lots_lowers_no_trust(judged, levels):
    assert (judged(levels, RUNS[RUNS % 100 < 5])["trust"] != "ok").mean() < 0.02


def test_faults_are_named_against_the_recent_state_with_nothing_measured(judged, levels):
    levels[:, 2] += RUNS / 10
    levels[250:, 3] += 30  # a new state is no fault
    faults = [100, 101, 102, 300, 399]
    levels[faults, 2] -= 12  # well within the sensor's overall range
    rows = judged(levels, [])
    assert named(rows, "tool fault: s2$") == named(rows, "tool fault") == faults


def test_a_fifth_of_a_short_campaign_may_be_faulty(judged, levels):
    faults = np.array([14, 15, 16, 17, 35, 36, 37, 38, 39])
    levels[faults, np.arange(9) % 6] += 12
    assert named(judged(levels[:43], []), "tool fault") == list(faults)


def test_a_whole_faulty_lot_is_named(judged, levels):
    levels[200:225, 4] += 12
    assert named(judged(levels, []), "tool fault: s4") == list(range(200, 225))


def test_a_mild_fault_lowers_the_trust_until_two_measured_wafers_have_had_a_worse_one(judged, levels):
    levels[[60, 120, 181, 301], 0] = 112, 112, 109, 1e6
    for measured, trust in ((RUNS[2::6], "low"), (RUNS[::6], "ok")):
        rows = judged(levels, measured).iloc[[181, 301]]
        assert rows["reason"].str.startswith("tool fault: s0").all()
        assert list(rows["trust"]) == [trust, "low"]


def test_a_lasting_step_is_outside_experience_until_it_is_measured(judged, levels):
    levels[300:, 1] += 15
    assert named(judged(levels, RUNS[:300:6]), "outside experience: s1") == list(range(300, 400))
    assert named(judged(levels), "s1") == []


@pytest.mark.parametrize("measured", [[], RUNS[::6]])
def test_a_set_point_is_named_when_it_first_moves(judged, levels, measured):
    levels[:, 5] = 100 + 1e-13 * levels[:, 5]
    levels[200:220, 5] = levels[300:320, 5] = 100.1
    assert named(judged(levels, measured), "set point moved: s5") == list(range(200, 220))


def test_a_vanished_sensor_stays_named_but_a_fickle_or_late_one_is_not(judged, rng, levels):
    levels[100:, 0] = levels[rng.random(400) < 0.2, 1] = levels[:150, 2] = np.nan
    rows = judged(levels)
    assert named(rows, "no reading from: s0$") == named(rows, "no reading") == list(range(100, 400))
    assert set(rows["trust"][100:]) == {"low"}


def test_a_stuck_sensor_stays_named_but_a_coarse_one_is_not(judged, levels):
    levels[100:, 0], levels[:, 1] = 100.0, (levels[:, 1] / 4).round()
    assert named(judged(levels), "stuck: s0$") == named(judged(levels), "stuck") == list(range(112, 400))


def test_blind_spots_are_marked_on_the_wafers_concerned(judged, levels):
    is_first = RUNS % 25 == 0
    assert list(judged(levels, RUNS[is_first])["trust"] == "low") == list(~is_first)
    assert list(judged(levels, RUNS[np.isin(RUNS % 25, [3, 12, 21])])["trust"] == "low") == list(is_first)


def test_wafers_after_a_change_of_unit_are_marked(judged, levels):
    rows = judged(levels, values=levels[::6, 0] * np.where(RUNS[::6] < 360, 1, 10))
    assert named(rows, "another unit or gauge") == list(range(360, 400))


def test_a_sensor_that_is_often_in_a_second_mode_is_not_at_fault(judged, levels):
    levels[::3, 0] += 30
    assert named(judged(levels[:90], []), "tool fault") == []


def test_a_dropout_that_is_over_is_harmless_once_two_such_wafers_are_measured(judged, levels):
    levels[[60, 120, 181], 0] = np.nan
    for measured, trust in ((RUNS[2::6], "low"), (RUNS[::6], "ok")):
        assert list(judged(levels, measured).iloc[181][["trust", "reason"]]) == [trust, "no reading from: s0"]


def test_a_new_part_lowers_the_trust_until_two_new_parts_have_been_measured(window_of, levels):
    window = window_of(levels, measured=RUNS[:300:6])
    resets = [Change("counter-reset", "", "pad", at) for at in window.runs["started_at"][[100, 200, 390]]]
    for changes, flagged in ((resets[1:], list(range(390, 400))), (resets, [])):
        rows = pd.DataFrame(judge(window, window.measurements, RUNS, np.zeros(400), [], changes))
        assert named(rows, "since pad was reset") == flagged


def test_the_newest_run_of_a_long_history_is_judged_against_its_rare_recipes_state(window_of, rng):
    levels, is_rare = rng.normal(size=(3000, 2)), (np.arange(3000) < 80) | (np.arange(3000) == 2999)
    levels[is_rare] += 50
    levels[2999, 1] += 12
    window = window_of(levels, context=is_rare.astype(str))
    rows = judge(window, window.measurements, np.array([2998, 2999]), np.zeros(2), [])
    assert list(rows["reason"]) == ["", "tool fault: s1"]


def test_a_sensors_trouble_lowers_the_trust_only_if_the_estimate_relies_on_it(judged, levels):
    levels[100:, 0], levels[200:, 1], levels[51, 2], levels[301:, 3] = np.nan, 100.0, 112, 115
    unused = judged(levels[:340], RUNS[:300:6], reliance={"s5": 3.0})
    assert set(unused["trust"]) == {"ok"}
    assert named(unused, "no reading from: s0") == [100]
    assert named(unused, "stuck: s1") == [212]
    assert named(unused, "tool fault: s2") == [51]
    for sensor, low in {"s0": RUNS[100:340], "s1": RUNS[212:340], "s2": [51], "s3": RUNS[301:340]}.items():
        rows = judged(levels[:340], RUNS[:300:6], reliance={sensor: 3.0})
        assert list(np.flatnonzero(rows["trust"] == "low")) == list(low)


@pytest.mark.parametrize(("count", "share"), [(40, 0.18), (400, 0.1)])
def test_a_second_usual_state_is_no_fault_but_a_reading_beyond_both_is(judged, rng, levels, count, share):
    levels[rng.choice(count, int(share * count), replace=False), 0] += 20
    levels[30, 0] = 170
    assert named(judged(levels[:count], []), "tool fault: s0") == [30]
