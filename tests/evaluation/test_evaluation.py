import numpy as np
import pandas as pd
import pytest

from vm.evaluation import protocols
from vm.evaluation.metrics import scores
from vm.evaluation.rivals import RIVALS, Case
from vm.evaluation.trial import Trial
from vm.history.known import History
from vm.history.window import latest_window
from vm.learn.wafers import Wafers
from vm.pipeline import jobs
from vm.report.share_image import share_png
from vm.simulate import simulate
from vm.store import Store

FAB = simulate(wafers=220, share=0.2, recipes=1)


def study(config):
    store = Store()
    jobs.ingest(config, store)
    history = History(config, store)
    known = history.at(pd.Timestamp.now("UTC"))
    return history, known, latest_window(history, known)


@pytest.mark.parametrize("together", [1, 4])
def test_hindsight_hides_neighbours_together_and_scores_each_measurement_once(set_up, tmp_path, together):
    fab = simulate(wafers=400, share=1, tools=1, recipes=1)
    metrology = fab.metrology.sort_values("wafer")[np.arange(400) % 40 < together]
    _, known, window = study(set_up(fab, tmp_path, metrology=metrology))
    folds = list(protocols.hindsight(known, window, window.measurements))
    assert sorted(np.concatenate([fold.scored for fold in folds])) == sorted(window.measurements["row"])
    for fold in folds:
        assert len(fold.scored) == 2 * together
        assert (
            np.abs(fold.scored[:, None] - fold.window.measurements["row"].to_numpy()).min() == 41 - together
        )


def test_forward_folds_know_only_what_had_arrived(set_up, tmp_path):
    history, _, window = study(set_up(FAB, tmp_path))
    folds = list(protocols.forward(history, protocols.forward_cutoffs(window, window.measurements, None)))
    assert len(folds) > 3
    arrived = FAB.metrology.set_index("wafer")["measured_at"]
    for fold in folds:
        seen = fold.window.runs["key"][fold.window.measurements["row"]]
        assert (arrived[seen] <= fold.known.cutoff).all()
        assert (fold.window.runs["ended_at"] <= fold.known.cutoff).all()
        assert set(seen).isdisjoint(fold.window.runs["key"][fold.scored])


def test_no_method_is_fitted_on_what_is_scored(set_up, tmp_path):
    def answers(folder, metrology):
        config = set_up(FAB, tmp_path / folder, metrology=metrology)
        _, known, window = study(config)
        fold = next(protocols.hindsight(known, window, window.measurements))
        trial = Trial(config, "thickness_nm", ["co-training only", "coreg", *RIVALS])
        return window.runs["key"][fold.scored], next(trial.answers([fold], is_in_time=False))

    scored, honest = answers("honest", FAB.metrology)
    spoiled = FAB.metrology.copy()
    spoiled.loc[spoiled["wafer"].isin(scored), "thickness_nm"] = 1e6
    pd.testing.assert_frame_equal(answers("spoiled", spoiled)[1], honest, check_exact=True)


def test_the_simple_rivals_by_hand():
    y = np.array([10, 20, np.nan, 99, np.nan, 60.0])
    case = Case(Wafers.of(np.zeros((6, 1)), np.arange(6), tool=[0, 0, 0, 1, 1, 0]), y, np.array([2, 4]))
    assert list(RIVALS["context mean"](case)) == [30, 99]
    assert list(RIVALS["last measurement"](case)) == [20, 99]
    assert RIVALS["moving average"](case)[0] == pytest.approx((20 + 0.7 * 10) / 1.7)


def test_the_metrics_by_hand(fab):
    answers = pd.DataFrame(
        {"truth": [0, 2, 100, 102.0], "vm": [1, 2, 100, 101.0], "baseline": [2, 2, 100, 102.0]}
    )
    answers = answers.assign(context=["a", "a", "b", "b"], tool="", started_at=range(4), share=0.1)
    fab.set(sensors={"context": ["recipe"]})
    fab.set(specs={"depth": {"lower": 1.5, "by": [{"recipe": "b", "lower": 99, "upper": 101.5}]}})
    (row,) = scores(answers, ["vm"], fab.config, "depth")
    expected = {"mse": 0.5, "mae": 0.5, "bias": 0, "r2": 0.5, "gain": 0.5, "recall": 0.5, "false_alarms": 0}
    assert {name: row[name] for name in expected} == expected


def test_a_history_too_short_to_thin_still_has_its_picture():
    assert share_png({"depth": pd.DataFrame(columns=["vm", "baseline", "moving average"])})[1:4] == b"PNG"


def test_the_command_ranks_methods_under_both_protocols_and_stores_nothing(set_up, tmp_path, command):
    config = set_up(FAB, tmp_path)
    arguments = ["--methods", "harmonic-knn,s3vm", "--every", "1d", "--out", tmp_path / "scores.csv"]
    code, printed = command("evaluate", tmp_path / "vm.toml", *arguments)
    assert code == 0
    for phrase in (
        "close neighbours together",
        "forward in time",
        "Verdict:",
        "Ablation",
        "by share",
        "Diagnosis",
        "Recall",
    ):
        assert phrase in printed
    rows = pd.read_csv(tmp_path / "scores.csv")
    assert set(rows["tool"]) == {"all", "CMP1", "CMP2"}
    assert set(rows["protocol"]) == {"hindsight", "forward", "thinned"}
    mse = rows.query("protocol == 'hindsight' and tool == 'all'").set_index("method")["mse"]
    assert {*RIVALS, "baseline", "graph only", "co-training only", "harmonic-knn", "s3vm"} < set(mse.index)
    assert mse["vm"] < mse["context mean"]
    assert (tmp_path / "scores-shares.png").read_bytes().startswith(b"\x89PNG")
    assert not config.store.exists()
