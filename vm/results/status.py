"""How a process step stands: what `vm status` prints, and the flows raise events for."""

from dataclasses import dataclass
from math import isnan
from typing import Any

import pandas as pd

from vm.config import Config
from vm.history.series import Series
from vm.results import alerts
from vm.results.alerts import RECENT, Alert, change_alert
from vm.results.comparison import Comparison, comparisons, newest_window
from vm.results.estimates import accepted_measurements, current_series, read_estimates, verdicts
from vm.results.evidence import Evidence
from vm.results.quarantine import read_quarantine
from vm.schemas.inputs import RUNS
from vm.schemas.results import CHANGES, PICKS
from vm.store import Store
from vm.store.lookup import is_in

__all__ = ["Status", "measure_next", "read_status"]


@dataclass(frozen=True)
class Status:
    name: str
    series: Series
    newest_run_at: pd.Timestamp | None
    runs: int
    measured: int
    recent_trust: dict[str, int]  # estimates of the last seven days of runs
    recent_faults: int  # of those runs, the ones whose sensors show a tool fault
    quarantine: pd.DataFrame
    comparisons: list[Comparison]
    routine: dict[str, Evidence]  # by target: the live estimates of the routine picks that were measured
    alerts: list[Alert]
    picks: pd.DataFrame

    def as_dict(self) -> dict[str, Any]:
        """What `vm status --json` prints."""
        return {
            "name": self.name,
            "targets": {comparison.target: _figures(comparison) for comparison in self.comparisons},
            "alerts": [{"kind": alert.kind, "message": alert.message} for alert in self.alerts],
        }


def read_status(config: Config, store: Store, now: pd.Timestamp) -> Status:
    series = current_series(store)
    runs = store.read(RUNS, columns=["run_id", "ended_at", "ingested_at"]).drop_duplicates(
        "run_id", keep="last"
    )
    past = runs.loc[runs["ended_at"] <= now, "ended_at"]  # a run with a wrong date is no sign of life
    newest = past.max() if len(past) else None
    since = newest and min(newest, series.reached or newest) - RECENT
    window, quarantine = newest_window(config, store, series), read_quarantine(store)
    compared, measured = comparisons(config, store, series, window), accepted_measurements(store, series)
    recent, changes = (
        read_estimates(store, series=series, since=since),
        store.read(CHANGES, series=series.name),
    )
    ever_measured = [
        target for target in config.metrology.all_targets if (measured["target"] == target).any()
    ]
    return Status(
        name=config.name,
        series=series,
        newest_run_at=newest,
        runs=len(runs),
        measured=accepted_measurements(store)["run_id"].nunique(),
        recent_trust=recent["trust"].value_counts().to_dict(),
        recent_faults=recent.loc[recent["reason"].str.contains("tool fault: "), "run_id"].nunique(),
        quarantine=quarantine,
        comparisons=compared,
        routine=_routine_evidence(store, series, compared),
        alerts=[
            *alerts.stale_feed(config, newest, now),
            *alerts.measurements_stopped(window, ever_measured),
            *alerts.gauge_change(window, verdicts(store, series)),
            *alerts.rows_missing(store),
            *alerts.quarantine_jump(quarantine, runs, now),
            *(alert for comparison in compared for alert in alerts.worse_than_baseline(comparison)),
            *map(change_alert, changes[changes["happened_at"] > (since or now)].to_dict("records")),
        ],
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


def _routine_evidence(store: Store, series: Series, compared: list[Comparison]) -> dict[str, Evidence]:
    picks = store.read(PICKS, series=series.name, columns=["run_id", "why"]).query("why == 'routine'")
    live = {comparison.target: comparison.live.rows for comparison in compared if comparison.live}
    routine = {target: rows[is_in(rows["run_id"], picks["run_id"])] for target, rows in live.items()}
    return {target: Evidence("live", rows) for target, rows in routine.items() if len(rows)}


def _figures(comparison: Comparison) -> dict[str, Any]:
    """What is unknown is None."""
    evidence = comparison.evidence
    return {
        "rmse": evidence and evidence.rmse,
        "baseline_rmse": evidence and evidence.baseline_rmse,
        "coverage": None if not evidence or isnan(evidence.coverage) else evidence.coverage,
        "count": evidence.count if evidence else 0,
        "evidence": evidence and evidence.kind,
        "first_at": evidence and evidence.first_at.isoformat(),
        "last_at": evidence and evidence.last_at.isoformat(),
        "verdict": comparison.verdict,
        "blind_spots": [
            {"wafers": spot.wafers, "runs": int(spot.is_within.sum())} for spot in comparison.blind_spots
        ],
    }
