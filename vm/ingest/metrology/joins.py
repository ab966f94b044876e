"""Which run a result belongs to, or the likely reason that it belongs to none."""

from datetime import timedelta
from functools import cached_property

import pandas as pd

from vm.config.sources import Metrology
from vm.ingest.metrology.readings import MeasuredFormat
from vm.ingest.record.feeds import among
from vm.schemas.inputs import MEASUREMENTS, RUNS
from vm.schemas.names import SEPARATOR, shown
from vm.schemas.table import TIME
from vm.store import Store
from vm.store.lookup import is_in

UNMATCHED = "matches no run"
_CLOCK_SLACK = timedelta(days=1)  # a wrong time zone can put a run after the arrival of its result


def join_keys(runs: pd.DataFrame, format: MeasuredFormat) -> pd.Series:
    """Each run's values in the columns by which this source is joined."""
    key = list(format.config.sensors.key)
    if list(format.key) == key or not len(runs):
        return runs["key"]
    keys = runs["key"].str.split(SEPARATOR, regex=False)
    aliases = SEPARATOR + runs["aliases"] + SEPARATOR
    first, *rest = (
        keys.str[key.index(name)]
        if name in key
        else aliases.str.partition(f"{SEPARATOR}{name}=")[2].str.partition(SEPARATOR)[0]
        for name in format.key
    )
    return (first.str.cat(rest, sep=SEPARATOR) if rest else first).astype("str")


def loosely(keys: pd.Series) -> pd.Series:
    """Keys without what exports tend to change: case, punctuation and leading zeros."""
    plain = keys.str.lower().str.replace(r"(^|[^0-9])0+([0-9])", r"\1\2", regex=True)
    return plain.str.replace(r"[ _.#/-]", "", regex=True)


class Passes:
    """The stored runs, as one section of measurements is joined to them.

    Wafer ids come round again, so no result joins a run more than `max_delay` away. A result without a
    time is dated by `feed_at`: how far the section's measurements had come when it arrived.
    """

    def __init__(self, store: Store, format: MeasuredFormat) -> None:
        self._store, self.format, self._reach = store, format, format.source.max_delay

    @cached_property
    def runs(self) -> pd.DataFrame:
        """Each run's last version, and its `join` key."""
        runs = self._store.read(RUNS, columns=list(RUNS.columns))
        runs = runs.sort_values("ended_at").drop_duplicates("run_id", keep="last")
        runs = runs.assign(join=join_keys(runs, self.format)).rename(
            columns={"key": "run_key", "ingested_at": "arrived_at"}
        )
        return runs[["run_id", "run_key", "join", "started_at", "ended_at", "presence", "arrived_at"]]

    @cached_property
    def feed_at(self) -> pd.Timestamp:
        return self.runs.loc[is_in(self.runs["run_id"], self._measured["run_id"]), "started_at"].max()

    @cached_property
    def _measured(self) -> pd.DataFrame:
        rows = self._store.read(MEASUREMENTS)
        return rows.loc[rows["target"].isin(self.format.source.names), ["run_id", "target"]].dropna()

    def feed_at_arrival(self, shown: pd.DataFrame) -> pd.Series:
        """For readings in the order written. A wafer's second result is dated by the rows before it too."""
        is_untimed = shown["measured_at"].isna() & shown["sampled_at"].isna()
        dates = pd.Series(self.feed_at if is_untimed.any() else None, shown.index, TIME)
        is_second = is_untimed & shown.duplicated(["key", "target", "site"])
        is_second &= ~shown.duplicated(["key", "target", "site", "value"])
        if is_second.any():
            reached = self._pairs(shown[["key"]]).groupby("result")["started_at"].min().reindex(shown.index)
            reached = reached.cummax().ffill()
            dates = dates.mask(is_second & ~(dates > reached), reached)
        return dates

    def timeline(self, readings: pd.DataFrame) -> pd.DataFrame:
        """Where stored readings lie in time, as `reconcile` asks."""
        pairs = self._pairs(readings[["key", "target"]].assign(joined=readings["run_id"]))

        def start(rows: pd.DataFrame, end: str) -> pd.Series:
            return rows.groupby("result")["started_at"].agg(end).reindex(readings.index)

        at = readings["measured_at"].fillna(readings["sampled_at"])
        at = at.fillna(start(pairs[pairs["joined"] == pairs["run_id"]], "max")).fillna(start(pairs, "max"))
        later = pairs[pairs["started_at"].array > at[pairs["result"]].array]
        waiting = later.drop_duplicates("result", keep="last")
        waiting = waiting[~among(waiting, self._measured, ["run_id", "target"])]
        return pd.DataFrame(
            {
                "at": at,
                "next_at": start(later, "min"),
                "awaits": readings.index.isin(waiting["result"]),
                "is_late": at + self._reach < self.feed_at,
            }
        )

    def choose(self, untimed: pd.DataFrame) -> pd.DataFrame:
        """The `run_id` of each reading without a time: the one that it joined before, or the only likely one.

        The choice `is_final` unless that pass had its result already: this may be a rework's, come early.
        """
        columns = ["key", "target", "site", "feed_at", "ingested_at"]
        pairs = self._pairs(untimed[columns].assign(joined=untimed["run_id"]))
        settled = pairs[pairs["joined"] == pairs["run_id"]].assign(is_final=True)
        pairs = pairs[~pairs["result"].isin(settled["result"])]
        pairs = pairs[self._is_within_reach(pairs)]
        what = ["run_id", "target", "site"]
        pairs = pairs.join(settled.groupby(what)["ingested_at"].min().rename("answered_at"), on=what)
        pairs["is_final"] = ~(pairs["answered_at"] < pairs["ingested_at"])
        # A pass that came after the reading has no claim to it if it began later, or has a result of its own.
        latest = untimed.groupby(["key", "target"])["ingested_at"].max().rename("latest_at")
        has_result = pairs.join(latest, on=["key", "target"])["latest_at"] >= pairs["arrived_at"]
        is_after = (pairs["started_at"] > pairs["ingested_at"]) | (
            (pairs["arrived_at"] > pairs["ingested_at"]) & has_result
        )
        is_second = ~pairs.groupby("result")["is_final"].transform("all")
        pairs = pairs[~(is_second & pairs["is_final"] & is_after)]
        # A pass that had its result before this one came does not compete with a later pass.
        is_earlier_pass = pairs.duplicated(["result", "run_key"], keep="last")
        pairs = pairs[pairs["is_final"] | ~is_earlier_pass].drop_duplicates("result", keep=False)
        chosen = pd.concat([settled, pairs]).set_index("result")
        return (
            chosen[["run_id"]]
            .reindex(untimed.index)
            .assign(is_final=chosen["is_final"].reindex(untimed.index, fill_value=False))
        )

    def join(self, results: pd.DataFrame) -> pd.DataFrame:
        """Add `run_id`, `run_key` and `available_at`. `sampled_at` stands in for a time that is lacking."""
        pairs, source = self._pairs(results[["key", "measured_at", "sampled_at"]]), self.format.source
        if isinstance(source, Metrology):
            at = pairs["sampled_at"].fillna(pairs["measured_at"])
            is_apart = pairs["sampled_at"] > pairs["ended_at"] + self.format.config.sensors.pass_gap
            is_near = at.between(pairs["started_at"], pairs["ended_at"] + self._reach)
            pairs = pairs[is_near & ~is_apart].drop_duplicates("result", keep="last")
            at = pairs["measured_at"].fillna(pairs["ended_at"] + source.delay)
            pairs["available_at"] = at.where(at > pairs["ended_at"], pairs["ended_at"])
        else:
            wait = pairs["started_at"] - pairs["measured_at"]
            is_apart = (wait < timedelta(0)) | (wait > self._reach)
            is_apart |= pairs["ended_at"] + self._reach < pairs["sampled_at"]
            pairs = pairs[~is_apart].drop_duplicates(["result", "run_key"])  # a lot's value serves each wafer
            pairs["available_at"] = pairs["measured_at"].fillna(pairs["started_at"])
        matches = pairs.set_index("result")[["run_id", "run_key", "available_at"]]
        joined = results.join(matches).reset_index(drop=True)
        return joined.assign(available_at=joined["available_at"].fillna(joined["measured_at"]))

    def likely_causes(self, unmatched: pd.DataFrame) -> list[str]:
        """Say why each result has no run."""
        format, keys, joins = self.format, unmatched["key"], self.runs["join"]
        pairs = self._pairs(unmatched[["key", "measured_at", "feed_at", "ingested_at"]])
        is_timed, is_input = pairs["measured_at"].notna(), format.role == "input"
        pairs["is_near"] = ~is_timed & self._is_within_reach(pairs)
        pairs["is_in_order"] = (pairs["started_at"] < pairs["measured_at"]) != is_input
        found = pairs.groupby("result")[["is_near", "is_in_order"]].sum().reindex(unmatched.index)
        spelling = joins.set_axis(loosely(joins))
        alike = loosely(keys).map(spelling[~spelling.index.duplicated()])
        parts = [set(joins.str.split(SEPARATOR).str[place]) for place in range(len(format.key))]
        zone, time = format.dialect.key("timezone"), format.dialect.key("time")

        def cause(key: str, similar: str, at: pd.Timestamp, near: float, in_order: float) -> str:
            if near > 1:
                return f"it fits several runs; set {time} or add to {format.section}.key"
            if pd.notna(at) and in_order == 0 and is_input:
                return f"measured after the wafer's last run began; it joins the next one. Check {zone}"
            if pd.notna(at) and in_order == 0:
                return f"measured before the wafer's run began; check {zone} and sensors.timezone"
            if pd.notna(near):
                return (
                    f"the run with its id lies over {self._reach / timedelta(days=1):g} days away, and "
                    "may be another wafer's. It joins when a nearer run arrives, or if "
                    f"{format.section}.max_delay is raised"
                )
            if pd.notna(similar):
                return f"a run has the id {shown(similar)!r}, which differs in zeros, case or punctuation"
            columns = zip(format.key.values(), key.split(SEPARATOR), parts, strict=False)
            strange = " or ".join(
                f"{column} {value!r}" for column, value, seen in columns if value not in seen
            )
            return f"no run has {strange or 'this combination of ids'}; it joins when the run arrives"

        signs = keys, alike, unmatched["measured_at"], found["is_near"], found["is_in_order"]
        return [f"{UNMATCHED}: {cause(*row)}" for row in zip(*signs, strict=True)]

    def _pairs(self, results: pd.DataFrame) -> pd.DataFrame:
        """Each `result` with every run that has its key, in process order."""
        runs = self.runs[is_in(self.runs["join"], results["key"])]
        pairs = results.reset_index(names="result").merge(runs, left_on="key", right_on="join")
        return pairs.sort_values(["result", "started_at", "run_key"])

    def _is_within_reach(self, pairs: pd.DataFrame) -> pd.Series:
        is_long_past = pairs["ended_at"] + self._reach < pairs["feed_at"]
        return ~is_long_past & (pairs["started_at"] <= pairs["ingested_at"] + _CLOCK_SLACK)
