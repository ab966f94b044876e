"""Which run a result belongs to, or the likely reason that it belongs to none."""

from datetime import timedelta
from functools import cached_property

import pandas as pd

from vm.config.sources import Metrology
from vm.ingest.ledger import Ledger
from vm.ingest.metrology.readings import MeasuredFormat
from vm.ingest.record.kinds import among, each_file
from vm.schemas.inputs import MEASUREMENTS, QUARANTINE, READINGS, RUNS
from vm.schemas.names import SEPARATOR, key_values, shown
from vm.schemas.table import TIME
from vm.store.lookup import is_in

UNMATCHED = "matches no run"
_CLOCK_SLACK = timedelta(days=1)  # a wrong time zone can put a run after the arrival of its result


def join_keys(runs: pd.DataFrame, format: MeasuredFormat) -> pd.Series:
    """Return each run's values in the columns by which this source is joined."""
    return key_values(runs, format.config.sensors.key, list(format.key))


def loosely(keys: pd.Series) -> pd.Series:
    """Return the keys without what exports tend to change: case, punctuation and leading zeros."""
    plain = keys.str.lower().str.replace(r"(^|[^0-9])0+([0-9])", r"\1\2", regex=True)
    return plain.str.replace(r"[ _.#/-]", "", regex=True)


class Passes:
    """The stored runs, as one section of measurements is joined to them.

    Wafer ids come round again, so no result joins a run more than `max_delay` away. A result without a
    time is dated by `feed_at`: how far the section's measurements had come when it arrived.
    """

    def __init__(self, ledger: Ledger, format: MeasuredFormat) -> None:
        self.ledger = ledger
        self.format = format
        self._store = ledger.store
        self._reach = format.source.max_delay

    @cached_property
    def runs(self) -> pd.DataFrame:
        """Each run's last version, and its `join` key."""
        return self._runs_since(None)

    def readings_of(self, keys: pd.Series) -> pd.DataFrame:
        """Return the section's readings of some wafers.

        Each stored reading has left a measurement or a quarantine entry. So a post of a wafer that has
        neither is spared reading the weeks before.
        """
        is_first = self.ledger.is_of_posts and not self.ledger.state.must_rejoin_all
        for table in (MEASUREMENTS, QUARANTINE):
            is_first = is_first and not is_in(self._store.read(table, columns=["key"])["key"], keys).any()
        rows = self._store.read(READINGS, since=self.ledger.now if is_first else None)
        return rows[is_in(rows["key"], keys) & is_in(rows["target"], self.format.source.names)]

    def progress_on_arrival(self, shown: pd.DataFrame) -> pd.Series:
        """Return `feed_at` for readings in the order written. The rows above date a wafer's second result."""
        is_untimed = shown["measured_at"].isna() & shown["sampled_at"].isna()
        if not is_untimed.any():
            return pd.Series(None, shown.index, TIME)
        dates = pd.Series(self._progress, shown.index, TIME)
        is_second = is_untimed & shown.duplicated(["key", "target", "site"])
        is_second &= ~shown.duplicated(["key", "target", "site", "value"])
        if is_second.any():
            reached = self.pairs(shown[["key"]]).groupby("result")["started_at"].min().reindex(shown.index)
            reached = reached.cummax().ffill()
            dates = dates.mask(is_second & ~(dates > reached), reached)
        return dates

    def timeline(self, readings: pd.DataFrame) -> pd.DataFrame:
        """Place stored readings among their wafer's passes.

        `at` is the reading's time, or else its run's, and `run_at` the start of that run. A further result
        `is_awaited` if the wafer's last pass is a later one and has none. It `is_late` for this run if the
        section's measurements have since come further than `max_delay`.
        """
        pairs = self.pairs(readings[["key", "target"]].assign(joined=readings["run_id"]))

        def last_start(rows: pd.DataFrame) -> pd.Series:
            return rows.groupby("result")["started_at"].max().reindex(readings.index)

        at = readings["measured_at"].fillna(readings["sampled_at"])
        at = at.fillna(last_start(pairs[pairs["joined"] == pairs["run_id"]])).fillna(last_start(pairs))
        is_later = pairs["started_at"].array > at[pairs["result"]].array
        last = pairs[is_later].drop_duplicates("result", keep="last")
        waiting = last[~among(last, self._measured, ["run_id", "target"])]
        return pd.DataFrame(
            {
                "at": at,
                "run_at": last_start(pairs[~is_later]),
                "has_later_pass": readings.index.isin(last["result"]),
                "is_awaited": readings.index.isin(waiting["result"]),
                "is_late": at + self._reach < self._progress,
            }
        )

    def paused_during(self, measurements: pd.DataFrame) -> set[str]:
        """Return the files of the runs that paused before one of these measurements, and went on after it."""
        early = measurements[measurements["measured_at"] < measurements["available_at"]]
        if early.empty or self.format.role != "target":
            return set()
        since = early["measured_at"].min() - self._longest_run
        versions = self._store.read(RUNS, since=since, columns=list(RUNS.columns))
        pairs = early[["run_id", "measured_at"]].merge(versions)
        return set(each_file(pairs.loc[pairs["ended_at"] < pairs["measured_at"], "sources"]))

    def choose(self, untimed: pd.DataFrame) -> pd.DataFrame:
        """Return the `run_id` of each reading without a time: that it joined before, or the only likely one.

        The choice `is_final` unless that pass had its result already: this may be a rework's, come early.
        """
        columns = ["key", "target", "site", "feed_at", "ingested_at"]
        untimed = untimed.assign(came=_arrival_order(untimed))
        pairs = self.pairs(untimed[[*columns, "came"]].assign(joined=untimed["run_id"]))
        settled = pairs[pairs["joined"] == pairs["run_id"]].assign(is_final=True)
        pairs = pairs[~pairs["result"].isin(settled["result"])]
        pairs = pairs[self._is_within_reach(pairs)]
        what = ["run_id", "target", "site"]
        pairs = pairs.join(settled.groupby(what)["came"].min().rename("answer_came"), on=what)
        pairs["is_final"] = ~(pairs["answer_came"] < pairs["came"])
        # A pass that came after the reading has no claim to it if it began later, or has a result of its own.
        latest = untimed.groupby(["key", "target"])["came"].max().rename("latest_came")
        has_result = pairs.join(latest, on=["key", "target"])["latest_came"] >= pairs["run_came"]
        is_after = (pairs["started_at"] > pairs["ingested_at"]) | (
            (pairs["run_came"] > pairs["came"]) & has_result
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
        """Add `run_id`, `run_key`, `wafers` and `available_at`. `sampled_at` stands in for a lacking time."""
        source = self.format.source
        times = results["sampled_at"].fillna(results["measured_at"])
        since = None if times.hasnans or times.empty else times.min() - self._reach - self._longest_run
        pairs = self.pairs(results[["key", "measured_at", "sampled_at"]], since)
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
        matches = pairs.set_index("result")[["run_id", "run_key", "wafers", "available_at"]]
        joined = results.join(matches).reset_index(drop=True)
        return joined.assign(
            available_at=joined["available_at"].fillna(joined["measured_at"]),
            wafers=joined["wafers"].fillna(1).astype(int),
        )

    def likely_causes(self, unmatched: pd.DataFrame) -> list[str]:
        """Say why each result has no run."""
        format = self.format
        keys = unmatched["key"]
        joins = self.runs["join"]
        pairs = self.pairs(unmatched[["key", "measured_at", "feed_at", "ingested_at"]])
        is_timed = pairs["measured_at"].notna()
        is_input = format.role == "input"
        pairs["is_near"] = ~is_timed & self._is_within_reach(pairs)
        pairs["is_in_order"] = (pairs["started_at"] < pairs["measured_at"]) != is_input
        found = pairs.groupby("result")[["is_near", "is_in_order"]].sum().reindex(unmatched.index)
        spelling = joins.set_axis(loosely(joins))
        alike = loosely(keys).map(spelling[~spelling.index.duplicated()])
        parts = [set(joins.str.split(SEPARATOR).str[place]) for place in range(len(format.key))]
        zone = format.dialect.key("timezone")
        time = format.dialect.key("time")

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
                return (
                    f"a run has the id {shown(similar)!r}, which differs in zeros, case or punctuation. "
                    "If a number is padded with zeros, list its column in its section's numeric_ids"
                )
            columns = zip(format.key.values(), key.split(SEPARATOR), parts, strict=False)
            strange = " or ".join(
                f"{column} {value!r}" for column, value, seen in columns if value not in seen
            )
            return f"no run has {strange or 'this combination of ids'}; it joins when the run arrives"

        signs = keys, alike, unmatched["measured_at"], found["is_near"], found["is_in_order"]
        return [f"{UNMATCHED}: {cause(*row)}" for row in zip(*signs, strict=True)]

    def pairs(self, results: pd.DataFrame, since: pd.Timestamp | None = None) -> pd.DataFrame:
        """Pair each `result` with every run that has its key and began no earlier, in process order."""
        runs = self.runs if since is None else self._runs_since(since)
        runs = runs[is_in(runs["join"], results["key"])]
        pairs = results.reset_index(names="result").merge(runs, left_on="key", right_on="join")
        return pairs.sort_values(["result", "started_at", "run_key"])

    def _runs_since(self, since: pd.Timestamp | None) -> pd.DataFrame:
        runs = self._store.read(RUNS, since=since, columns=list(RUNS.columns))
        runs = runs.sort_values("ended_at").drop_duplicates("run_id", keep="last")
        runs = runs[["run_id", "started_at", "ended_at", "presence"]].assign(
            run_key=runs["key"], join=join_keys(runs, self.format), run_came=_arrival_order(runs), wafers=1
        )
        return _as_lots(runs, self.format.config.sensors.pass_gap) if self.format.is_of_lots else runs

    @property
    def _longest_run(self) -> timedelta:
        return timedelta(seconds=self.ledger.state.longest_run_s)

    @cached_property
    def _progress(self) -> pd.Timestamp:
        """The start of the newest run that has a measurement."""
        return self.runs.loc[is_in(self.runs["run_id"], self._measured["run_id"]), "started_at"].max()

    @cached_property
    def _measured(self) -> pd.DataFrame:
        rows = self._store.read(MEASUREMENTS)
        return rows.loc[rows["target"].isin(self.format.source.names), ["run_id", "target"]].dropna()

    def _is_within_reach(self, pairs: pd.DataFrame) -> pd.Series:
        is_long_past = pairs["ended_at"] + self._reach < pairs["feed_at"]
        return ~is_long_past & (pairs["started_at"] <= pairs["ingested_at"] + _CLOCK_SLACK)


def _as_lots(runs: pd.DataFrame, pass_gap: timedelta) -> pd.DataFrame:
    """Return a row for each pass of a lot, which spans its wafers' runs and has the id of the last."""
    runs = runs.sort_values(["join", "started_at", "run_key"])
    is_next = (runs["join"] != runs["join"].shift()) | (runs["started_at"].diff() > pass_gap)
    visit = is_next.cumsum()
    passes = runs.groupby([visit, runs.groupby([visit, "run_key"]).cumcount()])
    return passes.agg(
        run_id=("run_id", "last"), started_at=("started_at", "min"), ended_at=("ended_at", "max"),
        presence=("presence", "last"), run_key=("join", "last"), join=("join", "last"),
        run_came=("run_came", "min"), wafers=("run_id", "size"),
    ).reset_index(drop=True)  # fmt: skip


def _arrival_order(rows: pd.DataFrame) -> pd.Series:
    """Return each row's intake. Rows from before intakes were counted get negative numbers, by their time."""
    return rows["intake"].where(rows["intake"] > 0, -(2**52) + rows["ingested_at"].astype("int64"))
