"""The audit trail of wafers. `vm explain` and the report's search both show these rows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import pandas as pd

from vm.config import Config
from vm.errors import VmError
from vm.history.production import in_force
from vm.history.series import LIVE
from vm.results.conformance import result_in_words, with_states
from vm.results.estimates import open_store, read_estimates, verdicts
from vm.results.quarantine import entries_by_wafer, gravest_first
from vm.schemas.inputs import MEASUREMENTS, READINGS, RUNS
from vm.schemas.names import SEPARATOR, all_shown
from vm.schemas.results import DECISIONS, ESTIMATE_KEY, ESTIMATES, MOVED, POSTED, REVISIONS
from vm.schemas.retired import CAUSES, as_entries
from vm.schemas.settings import SETTINGS
from vm.schemas.table import LEFT_OUT, WITHDRAWN
from vm.store import Store
from vm.store.lookup import is_in

__all__ = ["Trail", "read_events", "read_unestimated", "read_versions", "wafer_trails"]

_FIRST = {
    "live": "First estimate",
    "hindsight": "First estimate, in hindsight,",
    "backfill": "First estimate of a replay,",
}


@dataclass(frozen=True)
class Trail:
    """The audit trail of one run and target."""

    latest: pd.DataFrame  # its row of `with_states`, or no row if the run is out of use
    estimates: pd.DataFrame  # its rows of `read_versions`
    events: pd.DataFrame  # its rows of `read_events`


def wafer_trails(config: Config, key: Sequence[str]) -> tuple[list[Trail], pd.DataFrame]:
    """Return a wafer's trail for every pass and target, and its rows of `read_unestimated`."""
    store = open_store(config, with_inbox=True)
    config = in_force(config, store)
    keys = [SEPARATOR.join(key)]
    latest = read_estimates(store, with_inbox=True)
    unestimated = _of_wafers(read_unestimated(config, store, latest), keys)
    latest = with_states(config, store, _of_wafers(latest, keys))
    versions = read_versions(store, latest, keys)
    if versions.empty and unestimated.empty:
        raise VmError(
            f"No run has the key {list(key)}. Give one value for each of {list(config.sensors.key)}."
        )
    events = read_events(config, store, versions)
    trails = [
        Trail(
            latest[(latest["run_id"] == run_id) & (latest["target"] == target)],
            rows,
            events[(events["run_id"] == run_id) & (events["target"] == target)],
        )
        for (run_id, target), rows in versions.groupby(ESTIMATE_KEY, sort=False)
    ]
    return trails, unestimated


def read_versions(store: Store, latest: pd.DataFrame, keys: Collection[str]) -> pd.DataFrame:
    """Return the first estimate and each revision on record of some wafers, run by run and oldest first.

    Each has a `title`, the time it was `made_at`, its `cause` unless it is the first, and the number of
    smaller revisions that were `skipped` before it. `latest` has the latest estimates of those wafers.
    """
    latest = _of_wafers(latest, keys)
    first = _of_wafers(read_estimates(store, first=True, with_inbox=True), keys)
    retired = _of_wafers(_read_runs(store, retired=True), keys)
    since = pd.concat(rows["started_at"] for rows in (latest, first, retired)).min()
    since = None if pd.isna(since) else since - MOVED
    live = pd.concat(store.read(table, series=LIVE, since=since) for table in (REVISIONS, ESTIMATES))
    live = _of_wafers(live, keys)
    # A backfill's latest estimate stands in only where there is no live one.
    latest = latest[~is_in(latest["run_id"], live["run_id"]) | (latest["cause"] == POSTED)]
    rows = pd.concat([first.assign(revision=0), live, latest], ignore_index=True)[list(ESTIMATES.columns)]
    rows["made_at"] = rows["revised_at"].fillna(rows["known_at"])
    rows["run_at"] = rows.groupby("run_id")["started_at"].transform("min")
    rows["is_replay"] = rows["origin"] == "backfill"
    rows = rows.sort_values(["run_at", *ESTIMATE_KEY, "made_at"], kind="stable")
    rows = rows.drop_duplicates([*ESTIMATE_KEY, "made_at", "estimate"])
    lines = rows.groupby([*ESTIMATE_KEY, "is_replay"])["revision"]  # no live estimate revises a replay's
    is_first = lines.cumcount() == 0
    return rows.assign(
        title=rows["origin"].map(_FIRST).where(is_first, "Revised"),
        cause=rows["cause"].mask(is_first, "").fillna(""),
        skipped=(lines.diff() - 1).clip(lower=0).fillna(0).astype(int),
    )


def read_events(config: Config, store: Store, estimates: pd.DataFrame) -> pd.DataFrame:
    """Return `what` was taken in, set aside, decided or retired for some runs and targets, and `at` when."""
    wanted = estimates[ESTIMATE_KEY].drop_duplicates()
    runs = _read_runs(store).loc[lambda rows: is_in(rows["run_id"], wanted["run_id"])]
    measured = store.read(MEASUREMENTS).merge(wanted).sort_values("sequence")
    faults = ("; " + verdicts(store).replace("", None)).reindex(measured["measurement_id"]).fillna("")
    decided = store.read(DECISIONS).drop_duplicates([*ESTIMATE_KEY, "decided_at"])
    refused = entries_by_wafer(config, store).dropna(subset="run_id")

    names = pd.concat(rows[["key", "run_id"]] for rows in (measured, runs)).drop_duplicates()
    readings = store.read(READINGS.retired).merge(names, on="key", suffixes=("_joined", ""))
    readings = readings[readings["run_id_joined"].fillna(readings["run_id"]) == readings["run_id"]]
    of_readings = as_entries(READINGS, readings).assign(run_id=readings["run_id"].array)
    retired = _read_runs(store, retired=True).drop_duplicates(["run_id", "retired_at", "cause"])
    of_runs = as_entries(RUNS, retired).drop(columns="target").assign(run_id=retired["run_id"].array)

    edits = store.read(SETTINGS).query("differences != ''")
    edits = runs.groupby("run_id", as_index=False)["ingested_at"].min().merge(edits, how="cross")
    edits = edits[edits["recorded_at"] > edits["ingested_at"]]
    approval = (", approved by " + edits["approved_by"]).where(edits["approved_by"] != "", "")

    def events(rows: pd.DataFrame, at: str, what: pd.Series) -> pd.DataFrame:
        return rows.filter(ESTIMATE_KEY).assign(at=rows[at], what=what).merge(wanted)

    def retirement(entries: pd.DataFrame) -> pd.Series:
        causes = entries["cause"].map(CAUSES).astype("str")
        return entries["what"] + ", from " + all_shown(entries["source"]) + ": " + causes

    taken = "measurement " + result_in_words(measured) + ", from " + measured["source"] + faults.array
    values = decided["value"].map("{:.6g}".format).astype("str")
    decisions = "measurement " + values + " was " + decided["decision"] + "d: " + decided["reason"]
    settings = "settings " + edits["number"].astype("str") + approval + ": " + edits["differences"]
    found = [
        events(measured, "ingested_at", taken),
        events(refused, "found_at", _quarantined(refused)),
        events(decided, "decided_at", decisions),
        events(of_readings, "retired_at", "measurement " + retirement(of_readings)),
        events(of_runs, "retired_at", retirement(of_runs)),
        events(edits, "recorded_at", settings),
    ]
    return pd.concat(found, ignore_index=True).sort_values("at", kind="stable")


def read_unestimated(config: Config, store: Store, latest: pd.DataFrame) -> pd.DataFrame:
    """Return the `key`, `lot` and `why` of each run that is not in `latest`, and each result without a run.

    They are sorted by `at`: the end of a stored run, and else the time at which it was set aside.
    """
    runs = _read_runs(store).drop_duplicates("run_id", keep="last")
    gone = _read_runs(store, retired=True).sort_values("retired_at").drop_duplicates("run_id", keep="last")
    gone = gone[gone["cause"].isin([WITHDRAWN, LEFT_OUT]) & ~is_in(gone["run_id"], runs["run_id"])]
    waiting = runs[~is_in(runs["run_id"], latest["run_id"])]
    refused = entries_by_wafer(config, store).loc[lambda rows: rows["run_id"].isna()]
    refused = refused.groupby(["kind", "source", "key", "lot", "reason"], as_index=False).agg(
        target=("target", ", ".join), found_at=("found_at", "max")
    )
    refused = gravest_first(refused.astype({"target": "str"}))
    found = [
        refused.assign(at=refused["found_at"], why=_quarantined(refused)),
        gone.assign(
            at=gone["ended_at"], why="its run is out of use. " + gone["cause"].map(CAUSES).astype("str")
        ),
        waiting.assign(at=waiting["ended_at"], why="its run is stored, and no job has estimated it yet"),
    ]
    columns = ["key", "lot", "at", "why"]
    return (
        pd.concat([rows[columns] for rows in found]).astype({"why": "str"}).sort_values("at", kind="stable")
    )


def _quarantined(entries: pd.DataFrame) -> pd.Series:
    what = entries["kind"] + (" of " + entries["target"]).where(entries["target"] != "", "")
    return (
        "a " + what + " from " + all_shown(entries["source"]) + " is in the quarantine: " + entries["reason"]
    )


def _read_runs(store: Store, *, retired: bool = False) -> pd.DataFrame:
    table = RUNS.retired if retired else RUNS
    return store.read(table, columns=list(table.columns))


def _of_wafers(rows: pd.DataFrame, keys: Collection[str]) -> pd.DataFrame:
    return rows[is_in(rows["key"], keys)]
