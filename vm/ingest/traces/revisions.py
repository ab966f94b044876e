"""How freshly summarised runs change the runs table."""

import hashlib
from collections.abc import Iterable
from functools import partial

import numpy as np
import pandas as pd

from vm.config.sources import InputConfig
from vm.ingest.formats.columns import fold
from vm.ingest.ledger import Ledger
from vm.ingest.listing import Listing
from vm.ingest.record.absence import is_reread, settle_absent
from vm.ingest.record.settings import follow_settings, is_selected
from vm.ingest.traces.samples import SensorFormat
from vm.ingest.traces.succession import find_heirs, find_renamed, with_evidence
from vm.schemas.inputs import PRESENT, RUNS
from vm.schemas.names import SEPARATOR, Feature
from vm.schemas.table import CORRECTED, REREAD
from vm.store.lookup import is_in
from vm.store.manifest import POST

ROUNDING = pd.Timedelta(seconds=1)  # by which a time in JSON may differ from that in a file
_WHO = ["run_id", "key", "aliases", "started_at"]
_BOOKKEEPING = ["sources", "presence", "ingested_at"]


def stable_ids(texts: Iterable[str]) -> list[str]:
    return [hashlib.blake2b(text.encode(), digest_size=10).hexdigest() for text in texts]


def new_ids(runs: pd.DataFrame) -> list[str]:
    """Those that the runs get unless they inherit one."""
    keys, starts = runs["key"].tolist(), runs["started_at"].astype("int64").tolist()
    return stable_ids(f"{key}@{start}" for key, start in zip(keys, starts, strict=True))


def revise_runs(
    ledger: Ledger, listing: Listing, fresh: pd.DataFrame, outline: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Stage the fresh runs, given an `outline` of the stored ones that they bear on.

    Return who was added or has another summary, and who was retired.
    """
    fresh, store = fresh.reset_index(drop=True), ledger.store
    given = fresh.notna().any()
    features = sorted(name for name in given.index[given] if name not in RUNS.columns)
    fixed = fresh[[name for name in RUNS.columns if name in fresh]]
    fixed = fixed.assign(run_id=new_ids(fixed), presence=PRESENT, ingested_at=ledger.now).astype(RUNS.dtypes)
    fresh = pd.concat([fixed, fresh[features]], axis=1)
    if outline.empty:
        store.upsert(RUNS, fresh)
        return fixed[_WHO].drop_duplicates("run_id", keep="last"), fixed[_WHO][:0]

    stored = store.read(RUNS, since=outline["started_at"].min(), until=outline["started_at"].max())
    stored = stored[is_in(stored["run_id"], outline["run_id"])]
    outline = with_evidence(ledger, listing, outline, fixed)
    heirs = find_heirs(ledger, outline[~outline["is_kept"]], stored, fresh)
    fresh["run_id"] = fresh["run_id"].map(heirs).astype("str").fillna(fresh["run_id"])
    is_superseded = is_in(outline["run_id"], fresh["run_id"]) | (outline["is_shown"] & ~outline["is_kept"])
    is_superseded |= is_in(outline["run_id"], find_renamed(outline, stored, fresh))
    evidence = outline.set_index("run_id")

    old, new = (
        rows.set_index(list(RUNS.key))
        for rows in (stored[is_in(stored["run_id"], outline.loc[is_superseded, "run_id"])], fresh)
    )
    # A sensor that the config now ignores is not read, but what is stored of it stays.
    unused = [name for name in old if name not in new and _is_unused(SensorFormat(ledger.config), name)]
    new = new.join(old[unused])
    new["ready_at"] = _ready_at(ledger, old["ready_at"], new["ready_at"])
    before, after = old.align(new)
    differs = _differs(ledger, before, after).groupby(level="run_id").any()
    changed = differs.index[differs.drop(columns=_BOOKKEEPING).any(axis=1)]
    rewritten = changed.union(differs.index[differs["sources"] | differs["presence"]])
    old, fresh = old.reset_index(), new.reset_index()
    # A run that has only moved to another file is no newer than it was.
    since = fresh["run_id"].map(old.groupby("run_id")["ingested_at"].max().to_dict())
    fresh["ingested_at"] = fresh["ingested_at"].where(is_in(fresh["run_id"], changed), since)

    old = old[is_in(old["run_id"], changed)]
    cause = (
        old["run_id"]
        .map(evidence["is_unchanged"] | is_reread(ledger, listing))
        .map({True: REREAD, False: CORRECTED})
    )
    ledger.retire(RUNS, old, listing.section, cause)
    store.upsert(RUNS, fresh[is_in(fresh["run_id"], rewritten)])
    absent = stored[
        is_in(stored["run_id"], outline.loc[~is_superseded & (outline["presence"] == PRESENT), "run_id"])
    ]
    has_left = settle_absent(
        ledger, listing, RUNS, absent, evidence.loc[absent["run_id"]].set_index(absent.index)
    )
    who = fresh[_WHO].drop_duplicates("run_id", keep="last")
    return who[is_in(who["run_id"], changed)], pd.concat([old[_WHO], absent.loc[has_left, _WHO]])


def follow_sensor_settings(ledger: Ledger, listing: Listing) -> None:
    """Apply new settings to the runs that cannot be read again, as far as their summaries allow."""
    follow_settings(
        ledger, listing, RUNS, partial(_passes_settings, ledger.config), identity=["key", "started_at"]
    )
    format = SensorFormat(ledger.config)
    unused = {Feature.parse(name).sensor for name in ledger.store.read(RUNS) if _is_unused(format, name)}
    ledger.state["unused_sensors"] = sorted(unused)


def _differs(ledger: Ledger, before: pd.DataFrame, after: pd.DataFrame) -> pd.DataFrame:
    """Cell by cell. Between a post and a file, the digits that JSON writers drop are no difference."""
    differs = before.ne(after) & (before.notna() | after.notna())
    is_posted = before["sources"].str.match(POST.pattern, na=False) | ledger.has_whole_runs
    if is_posted.any():
        names = before.select_dtypes(float).columns.intersection(after.select_dtypes(float).columns)
        is_close = np.isclose(before[names], after[names], rtol=1e-9, atol=1e-7)
        rounded = pd.DataFrame(is_close & is_posted.to_numpy()[:, None], differs.index, names)
        differs &= ~rounded.reindex(columns=differs.columns, fill_value=False)
    return differs


def _ready_at(ledger: Ledger, old: pd.Series, new: pd.Series) -> pd.Series:
    """A post says that its run is finished, and a file does not undo that. Nor does a post date it back."""
    ready = old.reset_index().sort_values("ended_at")
    ready = ready[ready["ready_at"] <= (ledger.now if ledger.has_whole_runs else ready["ended_at"])]
    ready = ready.drop_duplicates("run_id", keep="last").set_index("run_id")
    ready = ready.reindex(new.index.get_level_values("run_id")).set_index(new.index)
    is_same_end = (ready["ended_at"] - new.index.get_level_values("ended_at")).abs() < ROUNDING
    return new.mask(is_same_end, ready["ready_at"])


def _is_unused(format: SensorFormat, column: str) -> bool:
    sensor = "" if column in RUNS.columns else Feature.parse(column).sensor
    return bool(sensor) and (not format.is_sensor(sensor) or fold(sensor) in map(fold, format.required))


def _passes_settings(config: InputConfig, runs: pd.DataFrame) -> pd.Series:
    sensors = config.sensors

    def column(name: str) -> pd.Series | None:
        labels = {
            "key": sensors.key,
            "context": sensors.context,
            "lot": [sensors.lot],
            "route": [sensors.tool],
        }
        for label, parts in labels.items():
            if fold(name) in (folded := [fold(part or "") for part in parts]):
                values = runs[label].str.split(SEPARATOR)
                return values.str[folded.index(fold(name))].where(values.str.len() == len(parts))
        for feature in map(Feature.parse, runs.columns.difference(list(RUNS.retired.columns))):
            if fold(feature.sensor) == fold(name) and feature.statistic in ("category", "value"):
                return runs[feature.name].astype("str").str.removesuffix(".0")
        return None

    return is_selected(sensors, column, runs.index)
