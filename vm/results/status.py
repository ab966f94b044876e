"""How a process step stands: what `vm status` prints, and the flows raise events for."""

from dataclasses import dataclass, replace

import pandas as pd

from vm.config import Config
from vm.history.series import Series
from vm.results.comparison import Comparison, comparisons
from vm.results.estimates import accepted_measurements, current_series, forecasts, read_estimates
from vm.results.quarantine import read_quarantine
from vm.schemas.inputs import RUNS
from vm.schemas.names import shown
from vm.schemas.results import CHANGES, PICKS, change_in_words
from vm.store import Store
from vm.store.lookup import is_in

__all__ = ["Alert", "Status", "measure_next", "read_status"]

_DAY = pd.Timedelta(days=1)
_RECENT = pd.Timedelta(days=7)
_FEWEST_QUARANTINED = 5


@dataclass(frozen=True)
class Alert:
    kind: str  # stale-feed, quarantine-jump, worse-than-baseline, or a kind of change
    message: str


@dataclass(frozen=True)
class Status:
    series: Series
    evidence: Series  # whose first estimates give the live error
    newest_run_at: pd.Timestamp | None
    runs: int
    measured: int
    recent_trust: dict[str, int]  # estimates of the last seven days of runs
    quarantine: pd.DataFrame
    comparisons: list[Comparison]
    routine_rmse: dict[str, tuple[int, float]]  # by target: the measured routine picks, and their error
    alerts: list[Alert]
    picks: pd.DataFrame


def read_status(config: Config, store: Store, now: pd.Timestamp) -> Status:
    series = current_series(store)
    runs = store.read(RUNS, columns=["run_id", "ended_at", "ingested_at"]).drop_duplicates(
        "run_id", keep="last"
    )
    past = runs.loc[runs["ended_at"] <= now, "ended_at"]  # a run with a wrong date is no sign of life
    newest = past.max() if len(past) else None
    since = newest and min(newest, series.reached or newest) - _RECENT
    quarantine, (evidence, compared) = read_quarantine(store), _best_evidence(config, store, series)
    changes = store.read(CHANGES, series=series.name)
    changes = changes[changes["happened_at"] > (since or now)]
    alerts = [
        *_stale_feed(config, newest, now),
        *_quarantine_jump(quarantine, runs, now),
        *_worse_than_baseline(compared),
        *map(change_alert, changes.to_dict("records")),
    ]
    return Status(
        series=series,
        evidence=evidence,
        newest_run_at=newest,
        runs=len(runs),
        measured=accepted_measurements(store)["run_id"].nunique(),
        recent_trust=read_estimates(store, series=series, since=since)["trust"].value_counts().to_dict(),
        quarantine=quarantine,
        comparisons=compared,
        routine_rmse=_routine_rmse(store, series, since and since - 3 * _RECENT),
        alerts=alerts,
        picks=measure_next(config, store),
    )


def measure_next(config: Config, store: Store, budget: int | None = None) -> pd.DataFrame:
    """The best wafers to measure. Targets take turns, since one measuring usually gives them all."""
    series = current_series(store)
    picks = store.read(PICKS, series=series.name)
    picks = picks[picks["known_at"] == picks["known_at"].max()].sort_values(["rank", "target"])
    picks = picks[~is_in(picks["run_id"], accepted_measurements(store, series)["run_id"])]
    picks = picks.drop_duplicates("run_id").head(config.schedule.measure_next if budget is None else budget)
    return picks.assign(rank=range(1, len(picks) + 1)).reset_index(drop=True)


def change_alert(change: dict[str, object]) -> Alert:
    """Put a CHANGES row into words."""
    where = f" on {shown(str(change['tool']))}" if change["tool"] else ""
    what = change_in_words(str(change["kind"]), str(change["subject"]))
    return Alert(str(change["kind"]), f"At {change['happened_at']:%Y-%m-%d %H:%M} UTC{where}: {what}.")


def _best_evidence(config: Config, store: Store, series: Series) -> tuple[Series, list[Comparison]]:
    """Until a series has live errors, a backfill under the same settings stands in for them."""
    compared = comparisons(config, store, series)
    backfills = [own for own in Series.by_precedence(store) if own.start and own != series]
    alike = [own for own in backfills if own.settings == series.settings]
    if not alike or any(own.live for own in compared):
        return series, compared
    return alike[0], [
        replace(own, live=replayed.live, coverage=replayed.coverage) if replayed.live else own
        for own, replayed in zip(compared, comparisons(config, store, alike[0]), strict=True)
    ]


def _stale_feed(config: Config, newest: pd.Timestamp | None, now: pd.Timestamp) -> list[Alert]:
    if newest is not None and now - newest <= config.schedule.stale_after:
        return []
    age = "There is no run" if newest is None else f"The newest run ended at {newest:%Y-%m-%d %H:%M} UTC"
    return [Alert("stale-feed", f"{age}. Check that sensor files still arrive.")]


def _quarantine_jump(quarantine: pd.DataFrame, runs: pd.DataFrame, now: pd.Timestamp) -> list[Alert]:
    """A refused file, or entries for a twentieth of the day's runs and at thrice last week's rate."""
    age = now - quarantine["found_at"]
    today, before = quarantine[age <= _DAY], quarantine[(age > _DAY) & (age <= _DAY + _RECENT)]
    usual = max(
        _FEWEST_QUARANTINED, 3 * len(before) / _RECENT.days, 0.05 * (now - runs["ingested_at"] <= _DAY).sum()
    )
    if len(today) < usual and not (today["kind"] == "file").any():
        return []
    return [
        Alert(
            "quarantine-jump",
            f"New entries in the quarantine within a day: {len(today):,}. See `vm quarantine`.",
        )
    ]


def _worse_than_baseline(compared: list[Comparison]) -> list[Alert]:
    return [
        Alert(
            "worse-than-baseline",
            f"{own.target}: the live MSE of {own.live.estimate_mse:.4g} is clearly above the baseline's "
            f"{own.live.baseline_mse:.4g}, over {own.live.count} measurements.",
        )
        for own in compared
        if own.live and own.live.verdict == "hurts"
    ]


def _routine_rmse(store: Store, series: Series, since: pd.Timestamp | None) -> dict[str, tuple[int, float]]:
    picks = store.read(PICKS, series=series.name, since=since)
    rows = forecasts(read_estimates(store, first=True, series=series, since=since))
    rows = rows[is_in(rows["run_id"], picks.loc[picks["why"] == "routine", "run_id"])]
    squares = ((rows["estimate"] - rows["measured"]) ** 2).groupby(rows["target"])
    return {target: (len(own), float(own.mean() ** 0.5)) for target, own in squares}
