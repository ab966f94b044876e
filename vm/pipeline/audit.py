"""Storing estimates so that what the fab was told, and when, and why that changed, stays on record."""

from collections.abc import Sequence

import pandas as pd

from vm.history.series import LIVE, Series
from vm.results.estimates import is_outdated, oldest_first
from vm.runtime import RELEASE
from vm.schemas.inputs import RUNS
from vm.schemas.results import (
    ESTIMATE_KEY,
    ESTIMATES,
    FIRST_ESTIMATES,
    MAP_BASES,
    MEASURED,
    MODELS,
    MOVED,
    NEW_SAMPLES,
    NEW_SETTINGS,
    POSTED,
    REVISIONS,
)
from vm.schemas.table import columns_of
from vm.store import Store
from vm.store.inbox import Post, Records, answers_in, as_rows
from vm.store.lookup import is_in

_TOLD = ["estimate", "baseline", "lower", "upper", "out_of_spec", "trust", "reason", "drivers"]
# An hourly job revises a wafer dozens of times. The store is to grow with the wafers, not with that.
_ALWAYS_KEPT = 4  # estimates of each run
_MATERIAL = 0.1  # of the interval's width, from the last estimate that was kept


def stage_estimates(store: Store, series: str, rows: pd.DataFrame) -> None:
    """Stage one cut-off's estimates as the latest and, for a run that has none, as the first.

    `rows` has the first estimates' columns, a `cause`, and whether each run `is_new` to the series.
    """
    rows = rows.assign(revision=0, revised_at=rows["known_at"]).reset_index(drop=True)
    if series == LIVE:
        rows = _as_revisions(store, rows)
    store.upsert(ESTIMATES, columns_of(rows, ESTIMATES.columns), series=series)

    is_first = rows["is_new"].to_numpy() & (rows["revision"].to_numpy() == 0)
    is_first &= rows["origin"].array != "hindsight"
    if is_first.any():
        since = rows["started_at"].array[is_first].min() - MOVED
        had = store.read(FIRST_ESTIMATES, series=series, since=since, columns=["run_id"])
        is_first &= ~is_in(rows["run_id"], had["run_id"])
        store.upsert(FIRST_ESTIMATES, columns_of(rows, FIRST_ESTIMATES.columns)[is_first], series=series)


def stage_models(store: Store, series: str, records: Records) -> None:
    """Stage the records of new models, and the spatial bases of those that have sites."""
    records = [{"release": RELEASE} | record for record in records]
    for table in (MODELS, MAP_BASES):
        rows = as_rows(table, [record for record in records if record.keys() >= table.columns.keys()])
        store.upsert(table, rows[list(table.columns)].drop_duplicates("model"), series=series)


def stage_answers(store: Store, posts: Sequence[Post]) -> None:
    """Put what the service answered among the live estimates, once the posts' runs are staged."""
    answers = answers_in(posts)
    if answers.empty:
        return
    since, until = _weeks_around(answers)
    answers = _of_stored_runs(answers, store.read(RUNS, since=since, until=until, columns=list(RUNS.columns)))
    # A job that met the wafer in a file meanwhile gives way, since the answer is what the fab acted on.
    first = answers[answers["is_first"]].drop_duplicates(ESTIMATE_KEY)
    store.upsert(FIRST_ESTIMATES, first[list(FIRST_ESTIMATES.columns)], series=LIVE)

    latest = store.read(ESTIMATES, series=LIVE, since=since, until=until, columns=[*ESTIMATE_KEY, "known_at"])
    latest = latest.groupby(ESTIMATE_KEY, as_index=False).max()
    stood_at = answers[ESTIMATE_KEY].merge(latest, how="left")["known_at"]
    answers = answers[~is_outdated(answers, stood_at)].drop_duplicates([*ESTIMATE_KEY, "known_at"])
    for _, rows in answers.groupby(answers.groupby(ESTIMATE_KEY).cumcount()):
        stage_estimates(store, LIVE, rows.assign(cause=POSTED, is_new=False))
    stage_models(store, LIVE, [model for post in posts for model in post.models])
    Series.live(store).save(store)


def _weeks_around(rows: pd.DataFrame) -> tuple[pd.Timestamp, pd.Timestamp]:
    return rows["started_at"].min() - MOVED, rows["started_at"].max() + MOVED


def _of_stored_runs(answers: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    """Give each answer its stored run's id, which a file may have set first. Drop those of pruned runs."""
    pairs = answers[["key", "started_at", "processed_at"]].reset_index().merge(runs, on="key")
    pairs = pairs[
        (pairs["started_at_x"] <= pairs["ended_at"]) & (pairs["started_at_y"] <= pairs["processed_at"])
    ]
    ids = pairs.drop_duplicates("index").set_index("index")["run_id"].reindex(answers.index)
    ids = answers["run_id"].where(is_in(answers["run_id"], runs["run_id"]), ids)
    return answers.assign(run_id=ids).dropna(subset="run_id")


def _as_revisions(store: Store, rows: pd.DataFrame) -> pd.DataFrame:
    """Number the rows after those that they replace, and put the replaced ones on record."""
    since, until = _weeks_around(rows)
    latest = oldest_first(store.read(ESTIMATES, series=LIVE, since=since, until=until))
    log = store.read(
        REVISIONS,
        series=LIVE,
        since=since,
        until=until,
        columns=[*ESTIMATE_KEY, "revision", "estimate", "trust"],
    )
    if latest.empty and log.empty:
        return rows
    old, kept = (
        rows[ESTIMATE_KEY].merge(earlier.drop_duplicates(ESTIMATE_KEY, keep="last"), how="left")
        for earlier in (latest, log.sort_values("revision"))
    )
    old["revised_at"] = old["revised_at"].fillna(old["known_at"])
    is_known = old["revision"].notna()
    is_same = is_known & (old[_TOLD].eq(rows[_TOLD]) | (old[_TOLD].isna() & rows[_TOLD].isna())).all(axis=1)
    is_same &= rows["cause"] != MEASURED
    is_material = ~((old["estimate"] - kept["estimate"]).abs() <= _MATERIAL * (old["upper"] - old["lower"]))
    is_material &= old["lower"].notna()
    is_notable = (old["revision"] < _ALWAYS_KEPT) | old["cause"].isin(
        [NEW_SETTINGS, NEW_SAMPLES, MEASURED, POSTED]
    )
    replaced = old[is_known & ~is_same & (is_notable | is_material | (old["trust"] != kept["trust"]))]
    store.upsert(REVISIONS, replaced.astype(REVISIONS.dtypes), series=LIVE)

    is_refit = is_known & (old["model"] != rows["model"]) & (rows["cause"] != NEW_SETTINGS)
    cause = rows["cause"].mask((old["cause"] == POSTED) & (rows["cause"] == NEW_SAMPLES), "a job took it in")
    cause = cause.mask(is_refit, cause + ", and the model was refitted")
    revision = (old["revision"].fillna(kept["revision"]) + ~is_same).fillna(0).astype(int)
    return rows.assign(
        revision=revision,
        cause=cause.mask(is_same, old["cause"]),
        revised_at=rows["revised_at"].mask(is_same, old["revised_at"]),
    )
