"""What someone should act on: conditions that hold now, and recent changes in a tool."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from vm.config import Config
from vm.history.limits import doubts, unused_rules
from vm.history.production import Production, in_force, unapproved
from vm.history.sampling import is_overdue
from vm.history.series import Series
from vm.history.window import Window
from vm.results.comparison import Comparison
from vm.schemas.findings import FINDINGS
from vm.schemas.names import shown, some
from vm.schemas.results import GAUGE_CHANGE, change_in_words
from vm.schemas.retired import missing_in_words
from vm.store import Store

RECENT = pd.Timedelta(days=7)
_DAY = pd.Timedelta(days=1)
_FEWEST_QUARANTINED = 5


@dataclass(frozen=True)
class Alert:
    kind: str
    message: str
    is_condition: bool = True  # it holds for a while, whereas a change happens once
    target: str = ""  # of a finding


def change_alert(change: dict[str, object]) -> Alert:
    """Put a CHANGES row into words."""
    what = change_in_words(str(change["kind"]), str(change["subject"]))
    message = f"At {change['happened_at']:%Y-%m-%d %H:%M} UTC{_on_tool(str(change['tool']))}: {what}."
    return Alert(str(change["kind"]), message, is_condition=False)


def finding_in_words(finding: dict[str, Any]) -> str:
    """Describe a row of FINDINGS."""
    size = f"{finding['size']:+.3g}"
    since = f"{finding['since']:%Y-%m-%d %H:%M} UTC"
    what = {
        "drift": f"has drifted by {size} since {since}",
        "shift": f"shifted by {size} at {since}",
        "mismatch": f"lies {size[1:]} {'above' if finding['size'] > 0 else 'below'} the other tools",
    }[finding["kind"]]
    step = f" in the recipe step {finding['step']}" if finding["step"] else ""
    sensor = f"{finding['sensor']}{step}" if finding["sensor"] else "no sensor"
    return f"{finding['target']}{_on_tool(finding['tool'])} {what}; {sensor} accounts for it."


def drift(store: Store, series: Series) -> list[Alert]:
    """Alert for a week after a finding was noticed, and for as long as a drift goes on."""
    rows = store.read(FINDINGS, series=series.name).to_dict("records")
    return [
        Alert("drift", finding_in_words(row), target=row["target"])
        for row in rows
        if row["is_growing"] or series.reached - row["noticed_at"] < RECENT
    ]


def stale_feed(config: Config, newest: pd.Timestamp | None, now: pd.Timestamp) -> list[Alert]:
    """Alert if no run has ended within `schedule.stale_after`."""
    if newest is not None and now - newest <= config.schedule.stale_after:
        return []
    age = "There is no run" if newest is None else f"The newest run ended at {newest:%Y-%m-%d %H:%M} UTC"
    return [Alert("stale-feed", f"{age}. Check that sensor files still arrive.")]


def measurements_stopped(window: Window, targets: list[str]) -> list[Alert]:
    """Alert for each running tool whose next measurement is overdue. `targets` were once measured."""
    alerts = []
    runs = window.runs
    newest = runs.drop_duplicates("tool", keep="last")
    newest = newest[newest["started_at"] >= runs["started_at"].max() - RECENT]

    def alert(target: str, lapse: str) -> Alert:
        advice = "Check that wafers are still measured, and that the results arrive."
        return Alert(
            "measurements-stopped", f"{target}: none of the last {lapse} has a measurement. {advice}"
        )

    for target in targets if len(runs) else ():
        measurements = window.measurements[window.measurements["target"] == target]
        if measurements.empty:
            alerts.append(alert(target, f"{len(runs):,} runs"))
        for tool in newest.loc[is_overdue(runs, measurements, newest.index.to_numpy()), "tool"]:
            started = runs.loc[runs["tool"] == tool, "started_at"]
            lapse = started[started.index > started.index.intersection(measurements["row"]).max()]
            alerts.append(
                alert(target, f"{len(lapse):,} runs{_on_tool(tool)}, since {lapse.min():%Y-%m-%d %H:%M} UTC,")
            )
    return alerts


def gauge_change(window: Window, verdicts: pd.Series) -> list[Alert]:
    """Alert while screening's `verdicts` set measurements in the window aside for their unit or gauge."""
    measurements = window.measurements
    reasons = verdicts.reindex(measurements["measurement_id"], fill_value="")
    set_aside = measurements[reasons.str.startswith(GAUGE_CHANGE).to_numpy(bool)]
    return [
        Alert(
            "gauge-change",
            f"{target}: {len(rows):,} measurements, from the run of "
            f"{window.runs['started_at'][rows.min()]:%Y-%m-%d %H:%M} UTC on, look like another unit or gauge "
            "and are set aside. See `vm quarantine`.",
        )
        for target, rows in set_aside.groupby("target")["row"]
    ]


def doubtful_limits(config: Config, window: Window, runs: pd.DataFrame) -> list[Alert]:
    """Alert for limits that put a regime in the window outside, and rules that fit none of the `runs`."""
    found = doubts(config, window.runs, window.measurements)
    if len(runs) and any(spec.by for spec in config.specs.values()):
        regimes = pd.concat([window.runs, runs.assign(tool=runs["route"])], join="inner")
        found += unused_rules(config, regimes, spares_tables=True)
    return [Alert("doubtful-limits", doubt) for doubt in found]


def quarantine_jump(quarantine: pd.DataFrame, runs: pd.DataFrame, now: pd.Timestamp) -> list[Alert]:
    """Alert when the last day brought a refused file, or unusually many quarantine entries.

    That is at least five, a twentieth of the day's runs, and three times the daily rate of the week before.
    """
    age = now - quarantine["found_at"]
    today = quarantine[age <= _DAY]
    before = quarantine[(age > _DAY) & (age <= _DAY + RECENT)]
    usual = max(
        _FEWEST_QUARANTINED, 3 * len(before) / RECENT.days, 0.05 * (now - runs["ingested_at"] <= _DAY).sum()
    )
    files = today.loc[today["kind"] == "file", "source"]
    if len(today) < usual and files.empty:
        return []
    refused = f"Refused whole: {some(files)}. " if len(files) else ""
    message = f"{refused}New entries in the quarantine within a day: {len(today):,}. See `vm quarantine`."
    return [Alert("quarantine-jump", message)]


def rows_missing(store: Store) -> list[Alert]:
    """Alert for each file that has lost many rows, until they are back or the user has decided."""
    missing = store.state.get("ingest", {}).get("missing", {})
    return [Alert("rows-missing", missing_in_words(source, count)) for source, count in missing.items()]


def of_settings(config: Config, store: Store) -> list[Alert]:
    """Alert while a change of settings has raised the error, and while the file's are not in force."""
    remedy = "Undo the edit, go back with `vm approve --back-to`, or accept it with `vm approve`."
    found = [
        Alert("worse-settings", f"{warning} {remedy}")
        for target, warning in Production.load(store).warnings.items()
        if target in in_force(config, store).metrology.all_targets
    ]
    if waiting := "; ".join(unapproved(config, store)):
        message = f"The config differs from production's settings ({waiting}). See `vm settings`."
        found.append(Alert("unapproved-settings", message))
    return found


def worse_than_baseline(comparison: Comparison) -> list[Alert]:
    """Alert if the first estimates are clearly worse than the baseline's.

    Held-out errors do not count, since the blend's weights were already chosen on them.
    """
    evidence = comparison.evidence
    if not evidence or evidence.kind == "held-out" or comparison.verdict != "hurts":
        return []
    message = (
        f"{comparison.target}: the {evidence.kind} RMSE of {evidence.rmse:.4g} is clearly above the "
        f"baseline's {evidence.baseline_rmse:.4g}, over {evidence.count:,} wafers."
    )
    return [Alert("worse-than-baseline", message)]


def _on_tool(tool: str) -> str:
    return f" on {shown(tool)}" if tool else ""
