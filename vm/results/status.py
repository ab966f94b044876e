"""How a process step stands: what `vm status` prints, and the flows raise events for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from math import isnan
from typing import Any

import pandas as pd

from vm.config import Config
from vm.history.production import in_force
from vm.history.series import Series
from vm.history.window import Window
from vm.results import alerts
from vm.results.alerts import RECENT, Alert, change_alert
from vm.results.capability import capability
from vm.results.comparison import Comparison, comparisons, newest_window
from vm.results.conformance import with_states
from vm.results.estimates import accepted_measurements, current_series, read_estimates, verdicts
from vm.results.evidence import Evidence
from vm.results.fitness import Fitness
from vm.results.quarantine import read_quarantine
from vm.schemas.inputs import RUNS
from vm.schemas.results import CHANGES, PICKS
from vm.store import Store
from vm.store.lookup import is_in

__all__ = ["Status", "has_tool_fault", "measure_next", "read_status"]


@dataclass(frozen=True, repr=False)
class Status:
    name: str
    series: Series
    newest_run_at: pd.Timestamp | None
    runs: int
    measured: int
    recent: pd.DataFrame  # the latest estimates of the last seven days of runs, `with_states`
    at_risk: dict[str, pd.DataFrame]  # by target with a spec: the recent wafers at risk, worst first
    quarantine: pd.DataFrame
    comparisons: list[Comparison]
    fitness: dict[str, Fitness]  # by target
    routine: dict[str, Evidence]  # by target: the live estimates of the routine picks that were measured
    _capability: Callable[[], pd.DataFrame]
    alerts: list[Alert]
    picks: pd.DataFrame

    def __repr__(self) -> str:
        lines = [f"<Status of {self.name}: {self.runs:,} runs, {self.measured:,} measured"]
        for comparison in self.comparisons:
            found = comparison.evidence
            error = (
                f"RMSE {found.expected_rmse:.4g} ({found.kind}, {found.count:,} wafers), " if found else ""
            )
            lines.append(f"  {comparison.target}: {error}{comparison.verdict}")
        return "\n".join([*lines, f"  alerts: {', '.join(alert.kind for alert in self.alerts) or 'none'}>"])

    @cached_property
    def capability(self) -> pd.DataFrame:
        """Return Cp and Cpk of each target and regime, over the newest window."""
        return self._capability()

    @property
    def conditions(self) -> list[Alert]:
        """Return the alerts that ask for action, leaving out routine changes."""
        return [alert for alert in self.alerts if alert.is_condition]

    @property
    def changes(self) -> list[Alert]:
        """Return the recent changes on the tools, such as maintenance."""
        return [alert for alert in self.alerts if not alert.is_condition]

    @property
    def recent_trust(self) -> dict[str, int]:
        return dict(self.recent["trust"].value_counts().to_dict())

    @property
    def recent_faults(self) -> int:
        """Count the recent runs that have a tool fault."""
        return int(self.recent.loc[has_tool_fault(self.recent), "run_id"].nunique())

    def count_at_risk(self, target: str) -> int | None:
        """Count a target's recent wafers at risk. Return None if it has no spec."""
        return len(self.at_risk[target]) if target in self.at_risk else None

    def as_dict(self) -> dict[str, Any]:
        """Return what `vm status --json` prints."""
        return {
            "name": self.name,
            "targets": {
                comparison.target: _figures(comparison, self.fitness[comparison.target])
                | {"at_risk": self.count_at_risk(comparison.target)}
                | {"capability": _records(self.capability, comparison.target)}
                for comparison in self.comparisons
            },
            "alerts": [{"kind": alert.kind, "message": alert.message} for alert in self.alerts],
        }


def read_status(
    config: Config, store: Store, now: pd.Timestamp, at_hand: Mapping[str, list[Comparison]] | None = None
) -> Status:
    """Read a step's status. `at_hand` has any comparisons that a job has just made, by series name."""
    on_settings = alerts.of_settings(config, store)
    config = in_force(config, store)
    series = current_series(store)
    runs = store.read(RUNS, columns=list(RUNS.columns)).drop_duplicates("run_id", keep="last")
    past = runs.loc[runs["ended_at"] <= now, "ended_at"]  # a run with a wrong date is no sign of life
    newest = past.max() if len(past) else None
    since = newest and min(newest, series.reached or newest) - RECENT
    window = newest_window(config, store, series)
    quarantine = read_quarantine(store)
    compared = (at_hand or {}).get(series.name) or comparisons(config, store, series, window)
    measured = accepted_measurements(store, series)
    recent = read_estimates(store, since=since, with_inbox=True)
    recent = with_states(config, store, recent[recent["target"].isin(config.metrology.all_targets)])
    at_risk = recent[recent["is_at_risk"]][::-1].sort_values("state", kind="stable")
    changes = store.read(CHANGES, series=series.name).sort_values("happened_at", kind="stable")
    ever_measured = [
        target for target in config.metrology.all_targets if (measured["target"] == target).any()
    ]
    return Status(
        name=config.name,
        series=series,
        newest_run_at=newest,
        runs=len(runs),
        measured=accepted_measurements(store)["run_id"].nunique(),
        recent=recent,
        at_risk={target: at_risk[at_risk["target"] == target] for target in config.specs},
        quarantine=quarantine,
        comparisons=compared,
        fitness={comparison.target: Fitness.of(comparison, config) for comparison in compared},
        routine=_routine_evidence(store, series, compared),
        _capability=partial(_capability, config, store, series, window),
        alerts=[
            *alerts.stale_feed(config, newest, now),
            *alerts.measurements_stopped(window, ever_measured),
            *alerts.gauge_change(window, verdicts(store, series)),
            *alerts.doubtful_limits(config, window, runs),
            *alerts.drift(store, series),
            *on_settings,
            *alerts.rows_missing(store),
            *alerts.quarantine_jump(quarantine, runs, now),
            *(alert for comparison in compared for alert in alerts.worse_than_baseline(comparison)),
            *map(change_alert, changes[changes["happened_at"] > (since or now)].to_dict("records")),
        ],
        picks=measure_next(config, store),
    )


def measure_next(config: Config, store: Store, budget: int | None = None) -> pd.DataFrame:
    """Return the best wafers to measure. Targets take turns, since one measuring usually gives them all."""
    series = current_series(store)
    picks = store.read(PICKS, series=series.name)
    picks = picks[picks["known_at"] == picks["known_at"].max()].sort_values(["rank", "target"])
    picks = picks[~is_in(picks["run_id"], accepted_measurements(store, series)["run_id"])]
    picks = picks.drop_duplicates("run_id").head(config.schedule.measure_next if budget is None else budget)
    return picks.assign(rank=range(1, len(picks) + 1)).reset_index(drop=True)


def has_tool_fault(estimates: pd.DataFrame) -> pd.Series:
    return estimates["reason"].str.contains("tool fault: ", regex=False)


def _capability(config: Config, store: Store, series: Series, window: Window) -> pd.DataFrame:
    since = window.runs["started_at"].min() if len(window.runs) else None
    return capability(config, read_estimates(store, series=series, since=since, as_evidence=True))


def _routine_evidence(store: Store, series: Series, compared: list[Comparison]) -> dict[str, Evidence]:
    picks = store.read(PICKS, series=series.name, columns=["run_id", "why"]).query("why == 'routine'")
    live = {comparison.target: comparison.live.rows for comparison in compared if comparison.live}
    routine = {target: rows[is_in(rows["run_id"], picks["run_id"])] for target, rows in live.items()}
    return {target: Evidence("live", rows) for target, rows in routine.items() if len(rows)}


def _records(regimes: pd.DataFrame, target: str) -> list[dict[str, Any]]:
    rows = regimes[regimes["target"] == target].drop(columns=["target", "tool", "context"])
    return list(rows.astype(object).where(rows.notna(), None).to_dict("records"))


def _figures(comparison: Comparison, fitness: Fitness) -> dict[str, Any]:
    """Return one target's entry in `vm status --json`, with None for what is unknown."""
    evidence = comparison.evidence
    return {
        "rmse": evidence and evidence.expected_rmse,
        "baseline_rmse": evidence and evidence.expected_baseline_rmse,
        "observed_rmse": evidence and evidence.rmse,
        "coverage": None if not evidence or isnan(evidence.coverage) else evidence.coverage,
        "count": evidence.count if evidence else 0,
        "evidence": evidence and evidence.kind,
        "first_at": evidence and evidence.first_at.isoformat(),
        "last_at": evidence and evidence.last_at.isoformat(),
        "verdict": comparison.verdict,
        "fitness": fitness.grade,
        "error_to_tolerance": None if isnan(fitness.error_to_tolerance) else fitness.error_to_tolerance,
        "error_to_variation": None if isnan(fitness.error_to_variation) else fitness.error_to_variation,
        "gauges": [gauge._asdict() for gauge in comparison.meanings.gauges],
        "blind_spots": [
            {"wafers": spot.wafers, "runs": int(spot.is_within.sum())} for spot in comparison.blind_spots
        ],
    }
