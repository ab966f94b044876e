"""Which run a result belongs to, or the likely reason that it belongs to none."""

import pandas as pd

from vm.config.sources import Metrology
from vm.ingest.metrology.readings import MeasuredFormat
from vm.schemas.names import SEPARATOR, shown
from vm.store.lookup import is_in

UNMATCHED = "matches no run"


def join_keys(runs: pd.DataFrame, format: MeasuredFormat) -> pd.Series:
    """Each run's values in the columns by which this source is joined."""
    own = list(format.config.sensors.key)
    if list(format.key) == own or not len(runs):
        return runs["key"]
    keys = runs["key"].str.split(SEPARATOR, regex=False)
    aliases = SEPARATOR + runs["aliases"] + SEPARATOR
    first, *rest = (
        keys.str[own.index(name)]
        if name in own
        else aliases.str.partition(f"{SEPARATOR}{name}=")[2].str.partition(SEPARATOR)[0]
        for name in format.key
    )
    return (first.str.cat(rest, sep=SEPARATOR) if rest else first).astype("str")


def loosely(keys: pd.Series) -> pd.Series:
    """Keys without what exports tend to change: case, punctuation and leading zeros."""
    plain = keys.str.lower().str.replace(r"(^|[^0-9])0+([0-9])", r"\1\2", regex=True)
    return plain.str.replace(r"[ _.#/-]", "", regex=True)


def join(results: pd.DataFrame, runs: pd.DataFrame, format: MeasuredFormat) -> pd.DataFrame:
    """Add `run_id`, `run_key` and `available_at`. `runs` has each run's last version and its `join` key."""
    runs = runs[["run_id", "key", "join", "started_at", "ended_at"]].rename(columns={"key": "run_key"})
    pairs = results[["key", "measured_at", "sampled_at", "held_by"]].reset_index(names="result")
    pairs = pairs.merge(runs, left_on="key", right_on="join").sort_values(["result", "started_at", "run_key"])
    if isinstance(format.source, Metrology):
        pairs = pairs[pairs["held_by"].isna() | (pairs["held_by"] == pairs["run_id"])]
        at = pairs["sampled_at"].fillna(pairs["measured_at"])
        is_clear = at.notna() | (pairs.groupby("result")["run_key"].transform("nunique") == 1)
        is_apart = pairs["sampled_at"] > pairs["ended_at"] + format.config.sensors.pass_gap
        pairs = pairs[is_clear & ~is_apart & ~(pairs["started_at"] > at)].drop_duplicates(
            "result", keep="last"
        )
        at = pairs["measured_at"].fillna(pairs["ended_at"] + format.source.delay)
        pairs["available_at"] = at.where(at > pairs["ended_at"], pairs["ended_at"])
    else:
        # A value for a whole lot serves each of its wafers.
        pairs = pairs[~(pairs["started_at"] < pairs["measured_at"])].drop_duplicates(["result", "run_key"])
        pairs["available_at"] = pairs["measured_at"].fillna(pairs["started_at"])
    matches = pairs.set_index("result")[["run_id", "run_key", "available_at"]]
    joined = results.join(matches).reset_index(drop=True)
    return joined.assign(available_at=joined["available_at"].fillna(joined["measured_at"]))


def likely_causes(unmatched: pd.DataFrame, runs: pd.DataFrame, format: MeasuredFormat) -> list[str]:
    """Say why each result has no run, given all the runs there are."""
    keys, zone = unmatched["key"], format.dialect.key("timezone")
    is_known = is_in(keys, runs["join"])
    spelling = runs["join"].set_axis(loosely(runs["join"]))
    alike = loosely(keys).map(spelling[~spelling.index.duplicated()])
    parts = [set(runs["join"].str.split(SEPARATOR).str[place]) for place in range(len(format.key))]
    causes = []
    for key, known, similar, at in zip(keys, is_known, alike, unmatched["measured_at"], strict=True):
        columns = zip(format.key.values(), key.split(SEPARATOR), parts, strict=True)
        strange = [f"{column} {value!r}" for column, value, seen in columns if value not in seen]
        if known and format.role == "input":
            cause = f"measured after the wafer's last run began; it joins the next one. Check {zone}"
        elif known and pd.notna(at):
            cause = f"measured before the wafer's run began; check {zone} and sensors.timezone"
        elif known:
            cause = f"it fits several runs; set {format.dialect.key('time')} or add to {format.section}.key"
        elif pd.notna(similar):
            cause = f"a run has the id {shown(similar)!r}, which differs in zeros, case or punctuation"
        elif strange:
            cause = f"no run has {' or '.join(strange)}; it joins when the run arrives"
        else:
            cause = "no run has this combination of ids; it joins when the run arrives"
        causes.append(f"{UNMATCHED}: {cause}")
    return causes
