from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from vm.evaluation.curve import learning_curve, lot_correlation, rmse_draws, with_chance
from vm.evaluation.holds import outcomes
from vm.evaluation.planning import recommend
from vm.evaluation.sampling import Plan, Sampling
from vm.evaluation.subject import Subject
from vm.history.limits import SpecLimits
from vm.simulate import simulate

FAB = simulate(wafers=500, share=1, recipes=1)
RUNS = pd.DataFrame({"tool": "", "context": "", "lot": (np.arange(2000) // 25).astype(str)})


def by_lot(fab):
    """The first three wafers of every other lot."""
    runs = fab.summary
    is_taken = (runs.groupby("lot").cumcount() < 3) & (runs["lot"].str[1:].astype(int) % 4 < 2)
    return fab.metrology[fab.metrology["wafer"].isin(runs.loc[is_taken, "wafer"])]


@pytest.mark.parametrize(("lot", "start"), [(RUNS["lot"], 0), ("", 22)])
def test_todays_plan_is_recognised_and_thinned_with_or_without_a_lot_column(lot, start):
    sampling = Sampling.of(RUNS.assign(lot=lot), np.flatnonzero((RUNS.index - start) % 100 < 5), 25)
    assert str(sampling.today) == "5 wafers from every 4th lot"
    plans = sampling.plans()
    assert {Plan(5, 8), Plan(1, 4), Plan(1, 1), Plan(2, 2)} < set(plans)
    assert [sampling.share(plan) for plan in (plans[0], Plan(1, 1))] == [0.05, 0.04]
    assert sampling.visits_kept(Plan(1, 1)) > 1
    for phase in (0.1, 0.7):
        kept = np.bincount(sampling.visit[sampling.thinned(Plan(2, 8), phase)])
        assert list(kept[kept > 0]) == [2] * 10
        assert set(np.diff(np.flatnonzero(kept))) == {2}


def test_scored_lots_are_weighted_to_lie_as_far_from_a_visit_as_under_the_plan():
    sampling = Sampling.of(RUNS, np.flatnonzero(RUNS.index % 100 < 5), 25)
    kept, scored = sampling.rows[sampling.lot[sampling.rows] % 16 == 0], np.arange(100, 500, 100)
    assert list(sampling.weights(Plan(5, 16), kept, scored)) == [1, 1, 1, 0.5]  # 4, 8, 12 and 16 lots on
    assert sampling.weights(Plan(5, 8), kept, scored)[2:].max() < 0.05
    assert list(sampling.weights(sampling.today, kept, scored)) == [1] * 4


def test_a_replay_sees_no_later_run_no_result_of_its_lot_and_none_that_its_plan_drops(set_up, tmp_path):
    replay = Subject.load(set_up(FAB, tmp_path, metrology=by_lot(FAB)), None).replay("thickness_nm", None)
    honest = replay.answers(replay.sampling.today)
    row = honest.index[len(honest) // 2]
    is_spoiled = (replay.truth["row"] >= row) | (replay.sampling.visit == honest["visit"][row])
    is_later = replay.window.runs["ready_at"] > replay.window.runs["ready_at"][row].ceil("6h")
    spoiled = replace(
        replay,
        truth=replay.truth.assign(value=replay.truth["value"] + 5 * is_spoiled),
        window=replace(replay.window, X=replay.window.X * np.where(is_later, 2, 1)[:, None]),
    )
    answers = spoiled.answers(spoiled.sampling.today)
    methods = ["vm", "baseline", "moving average"]
    pd.testing.assert_frame_equal(answers.loc[:row, methods], honest.loc[:row, methods], check_exact=True)
    assert (answers["vm"] != honest["vm"]).any()

    one_each = replay.answers(Plan(1, 2))
    assert one_each.index.equals(honest.index)
    assert one_each["moving average"].ne(honest["moving average"]).all()


def test_the_curve_follows_a_power_law_and_never_rises():
    worth = np.log([1, 4, 16])
    assert np.exp(learning_curve(worth, -worth / 2, np.log([0.25, 2]))) == pytest.approx([2, 0.707], rel=0.02)
    assert list(learning_curve(worth, np.array([3.0, 1, 2]), worth)) == [3, 1.5, 1.5]


@pytest.mark.parametrize("shared", [0.1, 0.9])
def test_spreading_pays_as_far_as_a_lots_errors_are_alike(shared):
    rng, visit = np.random.default_rng(0), np.arange(2000) // 5
    errors = shared**0.5 * rng.normal(size=400)[visit] + (1 - shared) ** 0.5 * rng.normal(size=2000)
    answers = pd.DataFrame({"vm": errors, "truth": 0, "visit": visit, "weight": 1})
    assert lot_correlation(answers) == pytest.approx(shared, abs=0.05)
    replays = {Plan(5, 10): answers, Plan(5, 40): answers.assign(vm=2 * errors)}
    draws = rmse_draws(replays, "vm", [Plan(5, 10), Plan(1, 10)])
    assert draws[0, 1] / draws[0, 0] == pytest.approx((5 / (1 + 4 * shared)) ** 0.5, rel=0.08)
    assert np.quantile(draws[:, 0], 0.05) < errors.std() < np.quantile(draws[:, 0], 0.95)


def test_the_interval_holds_the_error_of_another_sample_and_is_wider_for_a_sparse_plan():
    rng, held = np.random.default_rng(0), []
    for past, future in rng.normal(size=(1000, 2, 100)):
        sample = np.sqrt(rng.dirichlet(np.ones(100), 200) @ past**2)
        draws = with_chance(
            np.tile(np.append(np.sqrt(np.mean(past**2)), sample), (2, 1)).T, np.array([1e6, 6])
        )
        low, high = np.quantile(draws, [0.05, 0.95], axis=0)
        held.append(low[0] < np.sqrt(np.mean(future**2)) < high[0])
        assert high[1] - low[1] > high[0] - low[0]
    assert np.mean(held) == pytest.approx(0.9, abs=0.04)


def test_escapes_and_false_holds_against_their_closed_forms():
    count, plans = 5000, [Plan(25, 1), Plan(1, 1e9), Plan(1, 1)]
    estimate = 0.8 * norm.ppf((np.random.default_rng(0).permutation(count) + 0.5) / count)
    wafers = pd.DataFrame({"regime": 0, "lot": np.arange(count) // 25, "estimate": estimate})
    limits = SpecLimits(np.full(count, -np.inf), np.full(count, 2.0))
    rmse = np.full((40, 3), 0.6)
    found = outcomes(wafers.assign(measured=np.nan, std=0.6), limits, plans, rmse, correlation=0, hold_at=0.5)
    everything, nothing, one = pd.DataFrame({name: draws.mean(axis=0) for name, draws in found.items()}).iloc

    bad, chances = norm.sf(2), norm.sf((2 - estimate) / 0.6)
    assert not everything.any()
    assert nothing["escapes_without_vm"] == pytest.approx(1000 * bad, rel=0.1)
    assert nothing["escapes"] == pytest.approx(1000 * np.mean(chances * (estimate < 2)), rel=0.1)
    assert nothing["false_holds"] == pytest.approx(1000 * np.mean((1 - chances) * (estimate >= 2)), rel=0.2)
    assert one["false_holds_without_vm"] == pytest.approx(960 * bad * (1 - bad), rel=0.2)


def test_the_cheapest_plan_that_surely_meets_the_tolerance_is_recommended(fab):
    rows = pd.DataFrame({"plan": list("abc"), "hours": [9, 4, 2], "rmse": [2, 2.05, 2.9], "cost": np.nan})
    rows = rows.assign(
        rmse_low=1, rmse_high=rows["rmse"] + 0.4, is_today=rows.index == 0, evidence="replayed"
    )
    rows = rows.assign(escapes=1, escapes_high=[1, 5, 9])
    assert [recommend(fab.config, rows, tolerance)[0] for tolerance in (None, 3, 4, 2)] == [1, 1, 2, None]
    assert recommend(fab.config, rows, 2)[1].startswith("No plan")
    assert recommend(fab.config, rows.assign(cost=[1, 2, 3]), 4)[0] == 0
    fab.set(plan={"max_escapes": 2}, specs={"depth": {"upper": 1}})
    assert recommend(fab.config, rows, 4)[0] == 0


def test_the_command_prices_each_plan_and_stores_nothing(set_up, tmp_path, command):
    costs = "[plan]\nminutes_per_wafer = 6\nminutes_per_lot = 0\nhour_cost = 10\nescape_cost = 100"
    config = set_up(FAB, tmp_path, metrology=by_lot(FAB), extra_config=costs)
    code, printed = command("plan", tmp_path / "vm.toml", "--tolerance", 20, "--out", tmp_path / "plans.csv")
    rows = pd.read_csv(tmp_path / "plans.csv").set_index("plan")
    assert code == 0
    assert f"Recommended: {rows['cost'].idxmin()}" in printed
    today = rows.loc["today: about 3 wafers from every 2nd lot"]
    assert today["share"] == len(by_lot(FAB)) / 500
    assert today["rmse_low"] < today["rmse"] < min(today["rmse_high"], today["rmse_without_vm"])
    assert today["escapes"] < today["escapes_without_vm"]
    assert set(rows.loc[rows["share"] > today["share"], "evidence"]) == {"extrapolated"}
    assert (rows["evidence"] == "replayed").sum() >= 3
    assert rows["cost"].to_numpy() == pytest.approx(rows["share"] * 1000 + rows["escapes"] * 100)
    assert not config.store.exists()
    (picks,) = rows[rows["follows_picks"]].itertuples()
    assert (picks.evidence, picks.share) == ("replayed", pytest.approx(today["share"] / 2))
    # Only 33 wafers are scored, which cannot rank the thinner plans against a moving average.
    assert 0.8 * today["rmse"] < picks.rmse < rows["rmse_high"]["3 wafers from every 4th lot"]  # as many
    assert picks.rmse_low < picks.rmse < picks.rmse_high


def test_too_few_measurements_are_said_to_be(tmp_path, command):
    code, printed = command("plan", simulate(wafers=60).write(tmp_path, layout="summary"))
    assert (code, "Too few measurements" in printed) == (1, True)
