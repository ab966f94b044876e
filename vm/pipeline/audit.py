"""Storing estimates so that what the fab was told, and when, and why that changed, stays on record."""

from collections.abc import Sequence

import pandas as pd

from vm.history.series import LIVE, Series
from vm.schemas.inputs import RUNS
from vm.schemas.results import (
    ESTIMATES,
    FIRST_ESTIMATES,
    MAP_BASES,
    MEASURED,
    MODELS,
    NEW_SAMPLES,
    NEW_SETTINGS,
    POSTED,
    REVISIONS,
)
from vm.store import Store
from vm.store.inbox import Post, Records, answers_in, as_rows
from vm.store.lookup import is_in

_WHO = ["run_id", "target"]
_TOLD = ["estimate", "baseline", "lower", "upper", "out_of_spec", "trust", "reason", "drivers"]
# An hourly job revises a wafer dozens of times. The store is to grow with the wafers, not with that.
_ALWAYS_KEPT = 4  # estimates of each run
_MATERIAL = 0.1  # of the interval's width, from the last estimate that was kept
_MOVED = pd.Timedelta(weeks=1)  # how far a corrected trace is looked for, since a row lives in its week


def stage_estimates(store: Store, series: str, rows: pd.DataFrame) -> None:
    """`rows` has the first estimates' columns, a `cause`, and whether each run `is_new` to the series.

    A backfill's rows may be those of several cut-offs, oldest first.
    """
    rows = rows.assign(revision=0, revised_at=rows["known_at"]).reset_index(drop=True)
    since, until = rows["started_at"].min() - _MOVED, rows["started_at"].max() + _MOVED
    if series == LIVE:
        rows = _as_revisions(store, rows, since, until)
    store.upsert(ESTIMATES, rows.drop_duplicates(_WHO, keep="last")[list(ESTIMATES.columns)], series=series)

    first = rows[rows["is_new"] & (rows["origin"] != "hindsight") & (rows["revision"] == 0)]
    if len(first):
        since = first["started_at"].min() - _MOVED
        had = store.read(FIRST_ESTIMATES, series=series, since=since, columns=["run_id"])
        first = first[~is_in(first["run_id"], had["run_id"])].drop_duplicates(_WHO)
        store.upsert(FIRST_ESTIMATES, first[list(FIRST_ESTIMATES.columns)], series=series)


def stage_models(store: Store, series: str, records: Records) -> None:
    for table in (MODELS, MAP_BASES):
        rows = as_rows(table, [record for record in records if record.keys() >= table.columns.keys()])
        store.upsert(table, rows[list(table.columns)].drop_duplicates("model"), series=series)


def stage_answers(store: Store, posts: Sequence[Post]) -> None:
    """Put what the service answered among the live estimates, once the posts' runs are staged."""
    answers = answers_in(posts)
    if answers.empty:
        return
    since, until = answers["started_at"].min() - _MOVED, answers["started_at"].max() + _MOVED
    answers = _of_stored_runs(answers, store.read(RUNS, since=since, until=until, columns=list(RUNS.columns)))
    # A job that met the wafer in a file meanwhile gives way, since the answer is what the fab acted on.
    first = answers[answers["is_first"]].drop_duplicates(_WHO)
    store.upsert(FIRST_ESTIMATES, first[list(FIRST_ESTIMATES.columns)], series=LIVE)

    latest = store.read(ESTIMATES, series=LIVE, since=since, until=until, columns=[*_WHO, "known_at"])
    stood_at = answers[_WHO].merge(latest.groupby(_WHO, as_index=False).max(), how="left")["known_at"]
    answers = answers[~(answers["known_at"].array <= stood_at.array)].drop_duplicates([*_WHO, "known_at"])
    for _, rows in answers.groupby(answers.groupby(_WHO).cumcount()):
        stage_estimates(store, LIVE, rows.assign(cause=POSTED, is_new=False))
    stage_models(store, LIVE, [model for post in posts for model in post.models])
    Series.live(store).save(store)


def _of_stored_runs(answers: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    """A run that a file brought first has its id from there, and one that was pruned has none."""
    pairs = answers[["key", "started_at", "processed_at"]].reset_index().merge(runs, on="key")
    pairs = pairs[
        (pairs["started_at_x"] <= pairs["ended_at"]) & (pairs["started_at_y"] <= pairs["processed_at"])
    ]
    ids = pairs.drop_duplicates("index").set_index("index")["run_id"].reindex(answers.index)
    ids = answers["run_id"].where(is_in(answers["run_id"], runs["run_id"]), ids)
    return answers.assign(run_id=ids).dropna(subset="run_id")


def _as_revisions(store: Store, rows: pd.DataFrame, since: pd.Timestamp, until: pd.Timestamp) -> pd.DataFrame:
    """Number the rows after those that they replace, and put the replaced ones on record."""
    latest = store.read(ESTIMATES, series=LIVE, since=since, until=until).sort_values("known_at")
    log = store.read(
        REVISIONS, series=LIVE, since=since, until=until, columns=[*_WHO, "revision", "estimate", "trust"]
    )
    if latest.empty and log.empty:
        return rows
    old, kept = (
        rows[_WHO].merge(earlier.drop_duplicates(_WHO, keep="last"), how="left")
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
