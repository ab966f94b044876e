"""How freshly summarised runs differ from the stored ones that they replace."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd

from vm.ingest.ledger import Ledger
from vm.schemas.inputs import RUNS
from vm.store import Store
from vm.store.lookup import is_in

_WHO = ["run_id", "key", "aliases", "started_at"]


@dataclass(frozen=True)
class Revision:
    """Rows to delete from and write to the runs table, and the runs that this changes or removes."""

    old_rows: pd.DataFrame
    new_rows: pd.DataFrame
    changed: pd.DataFrame
    removed: pd.DataFrame

    @classmethod
    def none(cls) -> "Revision":
        return cls(*[RUNS.empty()] * 4)

    def stage(self, store: Store) -> None:
        store.delete(RUNS, self.old_rows)
        store.upsert(RUNS, self.new_rows)


def stable_ids(texts: Iterable[str]) -> list[str]:
    return [hashlib.blake2b(text.encode(), digest_size=10).hexdigest() for text in texts]


def revise(ledger: Ledger, fresh: pd.DataFrame, replaced: pd.DataFrame) -> Revision:
    fresh = fresh.reset_index(drop=True)
    given = fresh.notna().any()
    features = sorted(name for name in given.index[given] if name not in RUNS.columns)
    fixed = fresh[[name for name in RUNS.columns if name in fresh]]
    fixed = fixed.assign(run_id=_ids(fixed, replaced), ingested_at=ledger.now).astype(RUNS.dtypes)
    fresh = pd.concat([fixed, fresh[features]], axis=1)
    if not len(replaced):
        return Revision(fixed[:0], fresh, fixed[_WHO].drop_duplicates("run_id", keep="last"), fixed[:0])

    stored = ledger.store.read(RUNS, since=replaced["started_at"].min(), until=replaced["started_at"].max())
    stored = stored[is_in(stored["run_id"], replaced["run_id"])]
    old, new = stored.set_index(list(RUNS.key)).align(fresh.set_index(list(RUNS.key)))
    differs = (old.ne(new) & (old.notna() | new.notna())).groupby(level="run_id").any()
    changed = differs.index[differs.drop(columns=["sources", "ingested_at"]).any(axis=1)]
    rewritten = changed.union(differs.index[differs["sources"]])
    # A run that has only moved to another file is no newer than it was.
    since = fresh["run_id"].map(stored.groupby("run_id")["ingested_at"].max())
    fresh["ingested_at"] = fresh["ingested_at"].where(is_in(fresh["run_id"], changed), since)

    runs = fresh[_WHO].drop_duplicates("run_id", keep="last")
    before = stored[_WHO].drop_duplicates("run_id")
    is_still = pd.MultiIndex.from_frame(before[["run_id", "started_at"]]).isin(
        pd.MultiIndex.from_frame(runs[["run_id", "started_at"]])
    )
    return Revision(
        stored[is_in(stored["run_id"], rewritten)],
        fresh[is_in(fresh["run_id"], rewritten)],
        runs[is_in(runs["run_id"], changed)],
        before[~is_still],
    )


def _ids(fresh: pd.DataFrame, replaced: pd.DataFrame) -> pd.Series:
    """A run inherits the id of the replaced run of its key that started nearest to it, or gets a new one."""
    who = ["key", "started_at"]
    own = stable_ids((fresh["key"] + "@" + fresh["started_at"].astype("int64").astype("str")).tolist())
    if not len(replaced):
        return pd.Series(own, dtype="str")
    runs = (
        fresh[who].drop_duplicates().merge(replaced[[*who, "run_id"]], how="left").astype({"run_id": "str"})
    )
    unclaimed = replaced.loc[~is_in(replaced["run_id"], runs["run_id"]), [*who, "run_id"]]
    pairs = runs.loc[runs["run_id"].isna(), who].reset_index().merge(unclaimed, on="key")
    pairs["apart"] = (pairs["started_at_x"] - pairs["started_at_y"]).abs()
    heirs: dict[int, str] = {}
    claimed = set()
    for row, run_id in pairs.sort_values(["apart", "run_id"])[["index", "run_id"]].itertuples(index=False):
        if row not in heirs and run_id not in claimed:
            heirs[row] = run_id
            claimed.add(run_id)
    runs["run_id"] = runs["run_id"].fillna(pd.Series(heirs, dtype="str"))
    return fresh[who].merge(runs, how="left")["run_id"].fillna(pd.Series(own, dtype="str"))
