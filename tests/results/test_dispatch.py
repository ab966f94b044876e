import pandas as pd

from vm.pipeline import jobs
from vm.results.estimates import open_store
from vm.results.status import measure_next
from vm.simulate import simulate


def test_lots_come_with_their_best_wafer_and_slots_far_apart(set_up, tmp_path, command):
    fab = simulate(wafers=200, share=0.15)
    config = set_up(fab, tmp_path)
    jobs.run(config)
    out = tmp_path / "lots.csv"
    code, printed = command("measure-next", tmp_path / "vm.toml", "--lots", 2, "--slots", 3, "--out", out)
    picks, runs = pd.read_csv(out), fab.summary.assign(slot=fab.summary.groupby("lot").cumcount() + 1)

    assert code == 0
    assert list(picks["rank"]) == [1, 1, 1, 2, 2, 2]
    assert len(picks.merge(runs, on=["wafer", "lot", "slot"])) == 6
    assert all(lot in printed for lot in picks["lot"])
    assert not picks["wafer"].isin(fab.metrology["wafer"]).any()
    assert measure_next(config, open_store(config))["key"][0] in set(picks["wafer"][:3])
    for lot, slots in picks.groupby("lot")["slot"]:
        assert slots.max() - slots.min() >= (runs["lot"] == lot).sum() / 2
