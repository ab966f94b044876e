"""The wafers to measure as a fab can dispatch them: a few lots, and a few slots of each."""

import pandas as pd

from vm.config import Config
from vm.history.limits import chance_outside
from vm.history.sampling import is_first_of_lot
from vm.results.comparison import newest_window
from vm.results.conformance import with_states
from vm.results.estimates import current_series, read_estimates
from vm.results.status import measure_next
from vm.store import Store
from vm.store.lookup import is_in

__all__ = ["lots_to_measure"]

_COLUMNS = ["rank", "lot", "slot", "run_id", "key", "tool", "target", "processed_at", "why"]


def lots_to_measure(config: Config, store: Store, lots: int, slots: int) -> pd.DataFrame:
    """Return a row for each wafer, with its lot's `rank` and its `slot`: its place in process order.

    A lot ranks as its best wafer does among the picks, so that routine lots are as random as routine wafers.
    """
    series = current_series(store)
    window = newest_window(config, store, series)
    picks = measure_next(config, store, config.model.window)
    if picks.empty:
        return pd.DataFrame(columns=_COLUMNS).astype("str")
    runs = window.runs.rename(columns={"ended_at": "processed_at"})
    runs = runs.assign(lot_number=_lot_numbers(runs, config.plan.lot_size))
    runs = runs.assign(slot=runs.groupby("lot_number").cumcount() + 1)
    runs = runs[~is_in(runs["run_id"], window.measurements["run_id"])]
    runs = runs.merge(picks[["run_id", "target", "why", "rank"]], how="left")
    estimates = read_estimates(store, series=series, since=picks["processed_at"].min() - config.model.horizon)
    at_risk = with_states(config, store, estimates).query("is_at_risk")
    chances = pd.Series(chance_outside(at_risk), at_risk["run_id"]).fillna(1)
    runs["risk"] = runs["run_id"].map(chances.groupby(level=0).max())

    found = []
    for rank, best in enumerate(
        runs.dropna(subset="rank").sort_values("rank").drop_duplicates("lot_number")[:lots].itertuples(), 1
    ):
        lot = runs[runs["lot_number"] == best.lot_number]
        why = pd.Series(_choose_slots(lot, slots))
        found.append(lot.loc[why.index].assign(rank=rank, why=why, target=best.target).sort_values("slot"))
    return pd.concat(found, ignore_index=True)[_COLUMNS]


def _lot_numbers(runs: pd.DataFrame, lot_size: int) -> pd.Series:
    """Number each run's lot.

    Where lots have no name, one begins after a pause, with another context, or when the last is full.
    """
    is_new = is_first_of_lot(runs) | (runs["context"] != runs.groupby("tool")["context"].shift())
    stretch = is_new.groupby(runs["tool"]).cumsum()
    part = runs.groupby(["tool", stretch]).cumcount() // lot_size
    unnamed = runs.groupby(["tool", stretch, part]).ngroup()
    return pd.Series(pd.factorize(runs["lot"])[0], runs.index).where(runs["lot"] != "", -1 - unnamed)


def _choose_slots(lot: pd.DataFrame, count: int) -> dict[int, str]:
    """Choose `count` wafers of a lot, and return the reason for each by its row.

    First come its best pick and any in a blind spot or at risk. Then come the slots furthest from those,
    whose errors are the least correlated with theirs.
    """
    picked = lot.dropna(subset="rank").sort_values("rank")
    at_risk = lot.dropna(subset="risk")
    urgent = picked.loc[(picked["why"] == "blind spot") | (picked["rank"] == picked["rank"].min()), "why"]
    riskiest = pd.Series(
        "at risk", at_risk.sort_values("risk", ascending=False).index.drop(urgent.index, errors="ignore")
    )
    chosen = dict(pd.concat([urgent, riskiest])[:count].items())
    while len(chosen) < min(count, len(lot)):
        distances = [(lot["slot"] - slot).abs() for slot in lot.loc[list(chosen), "slot"]]
        chosen[pd.concat(distances, axis=1).min(axis=1).idxmax()] = "spread"
    return chosen
