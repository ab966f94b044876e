"""Reading estimates back, each beside its run's measurement."""

from functools import partial

import pandas as pd

from vm.config import Config
from vm.errors import VmError
from vm.history.known import read_measurements, standing
from vm.history.series import LIVE, Series
from vm.schemas.inputs import RUNS
from vm.schemas.results import ESTIMATES, FIRST_ESTIMATES, POSTED, SCREENING
from vm.store import Store
from vm.store.identity import check_step
from vm.store.inbox import Inbox, answers_in
from vm.store.lookup import is_in


def open_store(config: Config, *, with_inbox: bool = False) -> Store:
    """The config's store, for reading. To a reader `with_inbox`, it is not empty once a post has come."""
    store = Store(config.store)
    if not store.state and not (with_inbox and Inbox(store).pending()):
        raise VmError(f"{config.store} holds nothing yet. Start with `vm run` or `vm backfill`.")
    check_step(store, config)
    return store


def current_series(store: Store) -> Series:
    """The series that knows most: the live one, unless a backfill has gone further."""
    candidates = [series for series in Series.by_precedence(store) if series.reached]
    return max(candidates[:2], key=lambda series: series.cutoff or "", default=Series(LIVE))


def read_estimates(
    store: Store,
    *,
    first: bool = False,
    series: Series | None = None,
    since: pd.Timestamp | None = None,
    with_inbox: bool = False,
) -> pd.DataFrame:
    """One row per run and target, in process order, with `measured`.

    Without a `series`, a first estimate is the live one, else the newest backfill's. A latest estimate is
    that of the `current_series`, else chosen likewise. `with_inbox` adds the service's newest answers.
    """
    table = FIRST_ESTIMATES if first else ESTIMATES
    order = (
        [series] if series else [*([] if first else [current_series(store)]), *Series.by_precedence(store)]
    )
    names = dict.fromkeys(candidate.name for candidate in order)
    frames = [
        store.read(table, series=name, since=since).sort_values("known_at", ascending=first) for name in names
    ]
    rows = pd.concat(frames or [table.empty()])
    if not first:  # a corrected file may have withdrawn a run
        runs = store.read(RUNS, since=since, columns=list(RUNS.columns))  # as the store has them at hand
        rows = rows[is_in(rows["run_id"], runs["run_id"])]
    if with_inbox and len(answers := answers_in(Inbox(store).pending())):
        rows = _with_answers(rows, answers[answers["started_at"] >= since] if since else answers, first=first)
    rows = rows.drop_duplicates(["run_id", "target"])
    rows = rows.merge(accepted_measurements(store, series), on=["run_id", "target"], how="left")
    return rows.sort_values(["started_at", "key", "target"], ignore_index=True)


def _with_answers(rows: pd.DataFrame, answers: pd.DataFrame, *, first: bool) -> pd.DataFrame:
    """Put ahead of the stored rows those answers that the next job will put in their place."""
    if first:
        return pd.concat([answers.loc[answers["is_first"], [*FIRST_ESTIMATES.columns, "lot"]], rows])
    stored = answers[["run_id", "target"]].merge(rows.drop_duplicates(["run_id", "target"]), how="left")
    revision = (stored["revision"] + 1).fillna(0).astype(int).array
    answers = answers.assign(revision=revision, revised_at=answers["known_at"], cause=POSTED)
    is_outdated = answers["known_at"].array <= stored["known_at"].array
    return pd.concat([answers.loc[~is_outdated, [*ESTIMATES.columns, "lot"]][::-1], rows])


def accepted_measurements(store: Store, series: Series | None = None) -> pd.DataFrame:
    """`measured` for each run and target whose result the series, or any, took in and did not set aside."""
    return store.recall(("accepted", series and series.name), partial(_accepted, store, series))


def _accepted(store: Store, series: Series | None) -> pd.DataFrame:
    rows = read_measurements(store)
    rows = rows.assign(fault=rows["measurement_id"].map(verdicts(store, series)))
    rows = standing(rows[(rows["role"] == "target") & (rows["fault"].notna() | (rows["decision"] != ""))])
    rows = rows[(rows["fault"] == "") | (rows["decision"] == "release")]
    return rows[["run_id", "target", "value"]].rename(columns={"value": "measured"})


def verdicts(store: Store, series: Series | None = None) -> pd.Series:
    """By measurement_id, why screening set each aside; empty text for the sound ones."""
    order = [series] if series else [current_series(store), *Series.by_precedence(store)]
    rows = pd.concat(
        store.read(SCREENING, series=name) for name in dict.fromkeys(candidate.name for candidate in order)
    )
    return rows.drop_duplicates("measurement_id").set_index("measurement_id")["reason"]


def forecasts(first_estimates: pd.DataFrame) -> pd.DataFrame:
    """The first estimates whose measurement came afterwards, fallbacks aside. Live error is theirs."""
    is_forecast = ~first_estimates["was_measured"] & (first_estimates["model"] != "")
    return first_estimates[is_forecast].dropna(subset="measured")
