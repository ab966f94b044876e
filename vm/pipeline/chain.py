"""Inputs from upstream steps: a wafer's measurement there, or else its estimate, as known at a cut-off."""

from dataclasses import replace
from functools import cached_property, partial
from statistics import NormalDist

import numpy as np
import pandas as pd

from vm.config import Config
from vm.config.chain import load_upstream, upstream_first
from vm.config.sources import UpstreamStep
from vm.errors import ConfigError, VmError
from vm.history.known import History, Known, read_measurements, standing
from vm.history.series import LIVE, Series
from vm.history.window import bare_window, latest_span, load_window
from vm.results.estimates import read_estimates, read_screening
from vm.schemas.inputs import MEASUREMENTS
from vm.schemas.names import fold, key_values, shown
from vm.schemas.results import ESTIMATE_KEY, FIRST_ESTIMATES, REVISIONS
from vm.store import Store
from vm.store.identity import check_step
from vm.store.inbox import Inbox
from vm.store.lookup import is_in

_VALUE = [*ESTIMATE_KEY, "value", "error", "is_doubtful"]
_VERDICT = ["reason", "wafers", "gauge_offset", "gauge_error"]  # what screening makes of a measurement


class ChainedHistory(History):
    """A history whose known measurements include the inputs from upstream steps.

    Such an input also has its standard `error`, and whether it `is_doubtful`: an estimate of low trust.
    """

    def __init__(self, config: Config, store: Store) -> None:
        super().__init__(config, store)
        if config.upstream_steps and config.file:
            upstream_first({config.file: config})  # which refuses a cycle
        pairs = zip(config.upstream_steps, config.step_inputs, strict=True)
        self._links = [_Link(config, source, names) for source, names in pairs]

    def at(self, cutoff: pd.Timestamp, *, has_all_files: bool = False) -> Known:
        known = super().at(cutoff, has_all_files=has_all_files)
        if not self._links or known.runs.empty:
            return known
        inputs = [link.inputs(known.runs, None if has_all_files else cutoff) for link in self._links]
        return replace(known, measurements=pd.concat([known.measurements, *inputs], ignore_index=True))

    def digest(self, cutoff: pd.Timestamp) -> str:
        if not self._links:
            return super().digest(cutoff)
        ids = self.at(cutoff).measurements["measurement_id"]
        return f"{super().digest(cutoff)} {pd.util.hash_pandas_object(ids, index=False).sum()}"

    def notes(self, cutoff: pd.Timestamp | None) -> list[str]:
        """Say why an upstream step gives next to nothing: in a replay up to `cutoff`, or else now."""
        runs = self.versions.drop_duplicates("run_id", keep="last") if self._links else ()
        return [note for link in self._links if len(runs) and (note := link.note(runs, cutoff))]


class _Link:
    """One `[[upstream]]` table with a `config`. `names` maps its targets to their names as inputs."""

    def __init__(self, config: Config, source: UpstreamStep, names: dict[str, str]) -> None:
        self._config = config
        self._source = source
        self._names = names
        self._step = load_upstream(source)
        self._key = _joined_columns(source, config, self._step)
        self._record: _Record | None = None

    def inputs(self, runs: pd.DataFrame, cutoff: pd.Timestamp | None) -> pd.DataFrame:
        """Return the runs' inputs as rows of measurements: as of a `cutoff`, or else the newest."""
        record = self._read(is_afresh=cutoff is None)
        values = record.newest if cutoff is None else record.as_of(cutoff)
        rows = self._passes(runs, record).merge(values.rename(columns={"run_id": "upstream_run"}))
        rows["target"] = rows["target"].map(self._names).astype("str")
        ids = pd.util.hash_pandas_object(rows[_VALUE], index=False, categorize=False)
        rows = rows[_VALUE].assign(measurement_id=ids.astype("str"), role="input", decision="", reason="")
        return MEASUREMENTS.completed(rows.assign(sites=0, sequence=0))

    def note(self, runs: pd.DataFrame, cutoff: pd.Timestamp | None) -> str:
        """Say why the step gives next to nothing, or return empty text."""
        record = self._read(is_afresh=False)
        step = self._step
        if self._passes(runs, record).empty:
            return (
                f"No run follows one of {step.name} with its id, such as {shown(runs['key'].iloc[-1])!r}, "
                "so there are no inputs from it. Check upstream.key, upstream.max_delay and the time zones."
            )
        if cutoff is not None and not (record.told["known_at"] <= cutoff).any():
            return (
                f"{step.name} had made no estimate by these cut-offs, so only its measurements were inputs. "
                f"Run `vm backfill {step.file}` first."
            )
        return ""

    def _read(self, *, is_afresh: bool) -> "_Record":
        """Return the step's record. A replay keeps the one that it began with."""
        if self._record and not is_afresh:
            return self._record
        step = self._step
        store = Store(step.store)
        posts = [post.name for post in Inbox(store).pending()]
        if not Series.all(store) and not posts:
            raise VmError(
                f"upstream.config: the step {step.name!r} has no estimates yet. Run `vm run {step.file}` "
                "first, or give `vm run` both configs."
            )
        if not self._record or (self._record.commit, self._record.posts) != (store.head.commit, posts):
            check_step(store, step)
            self._record = _Record(step, store, list(self._names), posts)
        return self._record

    def _passes(self, runs: pd.DataFrame, record: "_Record") -> pd.DataFrame:
        """Pair each `run_id` with the wafer's latest `upstream_run` before it, which serves one pass only."""
        here = runs[["run_id", "key", "started_at"]].assign(
            wafer=key_values(runs, self._config.sensors.key, list(self._key))
        )
        there = record.runs[["started_at"]].assign(
            upstream_run=record.runs["run_id"],
            wafer=key_values(record.runs, self._step.sensors.key, list(self._key.values())),
        )
        if (is_unmatched := ~is_in(here["wafer"], there["wafer"])).any():
            spellings = there["wafer"].drop_duplicates()
            spellings = spellings.set_axis(_plainly(spellings))
            spellings = spellings[~spellings.index.duplicated(keep=False)]
            here.loc[is_unmatched, "wafer"] = _plainly(here["wafer"][is_unmatched]).map(spellings).fillna("")
        pairs = pd.merge_asof(here, there, on="started_at", by="wafer", tolerance=self._source.max_delay)
        pairs = pairs.dropna(subset="upstream_run").drop_duplicates(["upstream_run", "key"])
        return pairs[["run_id", "upstream_run"]]


class _Record:
    """What a step has measured and estimated of some targets, as of one commit and the `posts` since."""

    def __init__(self, step: Config, store: Store, targets: list[str], posts: list[str]) -> None:
        self.commit = store.head.commit
        self.posts = posts
        self._store = store
        self._targets = targets
        self._step = step
        latest = read_estimates(store, with_inbox=True)
        self._latest = latest[latest["target"].isin(targets)]
        self.runs = self._latest.drop_duplicates("run_id")[
            ["run_id", "key", "started_at"]
        ]  # in process order
        rows = read_measurements(store)
        self._measurements = rows[rows["target"].isin(targets)]
        self._verdicts = read_screening(store)[_VERDICT]

    @cached_property
    def newest(self) -> pd.DataFrame:
        """Each run's values as they stand."""
        return self._values(self._latest, self._measurements, self._verdicts)

    @cached_property
    def told(self) -> pd.DataFrame:
        """Every estimate on record, by ascending `known_at`: the live ones, and a backfill's first ones."""
        store = self._store
        backfills = [series.name for series in Series.by_precedence(store) if series.name != LIVE]
        first = [store.read(FIRST_ESTIMATES, series=name) for name in backfills]
        live = [store.read(REVISIONS, series=LIVE), self._latest[self._latest["origin"] != "backfill"]]
        rows = pd.concat(
            [
                pd.concat(first or [FIRST_ESTIMATES.empty()]).drop_duplicates(ESTIMATE_KEY),
                store.read(FIRST_ESTIMATES, series=LIVE),
                *(rows.assign(known_at=rows["revised_at"].fillna(rows["known_at"])) for rows in live),
            ]
        )
        return rows[rows["target"].isin(self._targets)].sort_values("known_at", kind="stable")

    def as_of(self, cutoff: pd.Timestamp) -> pd.DataFrame:
        """Return each run's values as they stood at a cut-off."""
        estimates = self.told[self.told["known_at"] <= cutoff].drop_duplicates(ESTIMATE_KEY, keep="last")
        measurements = self._measurements[self._measurements["available_at"] <= cutoff]
        return self._values(estimates, measurements, self._verdicts_as_of(cutoff))

    @cached_property
    def _history(self) -> History:
        return ChainedHistory(self._step, self._store)

    def _verdicts_as_of(self, cutoff: pd.Timestamp) -> pd.DataFrame:
        """Screen the window that was the newest at a cut-off. Later results change no older verdict."""
        from vm.estimate.screening import screen  # a job with nothing new loads no learning library

        known = self._history.at(cutoff)
        if known.runs.empty:
            return self._verdicts
        span = latest_span(self._history, known)
        bare = bare_window(known, span)
        with_sensors = partial(load_window, self._history, known, span)
        found = pd.concat(screen(bare, target, with_sensors) for target in self._targets)
        verdicts = pd.concat([found.set_index("measurement_id")[_VERDICT], self._verdicts])
        return verdicts[~verdicts.index.duplicated()]

    def _values(
        self, estimates: pd.DataFrame, measurements: pd.DataFrame, verdicts: pd.DataFrame
    ) -> pd.DataFrame:
        """Return each usable measurement, and else a model's estimate. A fallback says nothing of a run."""
        rows = standing(measurements).drop(columns="reason").rename(columns={"wafers": "stated_wafers"})
        rows = rows.join(verdicts, on="measurement_id")
        is_sound = (rows["reason"] == "") | (rows["decision"] == "release")
        is_exact = (rows["qualifier"] == "") & (rows["wafers"].fillna(rows["stated_wafers"]) == 1)
        rows = rows[is_sound & is_exact]
        measured = rows.assign(value=rows["value"] - _gauge_offsets(rows), error=0.0, is_doubtful=False)
        estimates = estimates[estimates["model"] != ""]
        width = (estimates["upper"] - estimates["lower"]) / (
            2 * NormalDist().inv_cdf((1 + self._step.model.coverage) / 2)
        )
        estimated = estimates.assign(
            value=estimates["estimate"],
            error=np.where(width.isna(), estimates["spread"], width),
            is_doubtful=estimates["trust"] != "ok",
        )
        return pd.concat([measured[_VALUE], estimated[_VALUE]]).drop_duplicates(ESTIMATE_KEY)


def _gauge_offsets(verdicts: pd.DataFrame) -> pd.Series:
    """Return each result's gauge offset where it is known, since the estimates are without it.

    It is rounded to about its standard error, or every new result would revise all runs downstream.
    """
    error = verdicts["gauge_error"]
    unit = 2 ** np.floor(np.log2(error.where(error.between(0, np.inf, "neither"))))
    return (verdicts["gauge_offset"] / unit).round().mul(unit).fillna(0)


def _joined_columns(source: UpstreamStep, config: Config, step: Config) -> dict[str, str]:
    """Pair the columns of `config` that name a wafer with those of the upstream `step`'s key.

    Without `upstream.key`, they are paired by name, and the rest in order.
    """
    here, there = config.sensors.key, step.sensors.key
    by_name = {fold(name): name for name in there}
    if source.key:
        for name in source.key.values():
            if fold(name) not in by_name:
                raise ConfigError(f"upstream.key: {name!r} is not in the key {list(there)} of {step.file}.")
        return {own: by_name[fold(name)] for own, name in source.key.items()}
    shared = {name: by_name[fold(name)] for name in here if fold(name) in by_name}
    if len(shared) == min(len(here), len(there)):
        return shared
    if len(here) == len(there):
        rest = iter(name for name in there if name not in shared.values())
        return {name: shared.get(name) or next(rest) for name in here}
    raise ConfigError(
        f"upstream.key: {step.file} names a wafer by {list(there)}, and this step by {list(here)}. "
        f'Say which columns are the same, like key = {{ COLUMN_HERE = "{there[0]}" }}.'
    )


def _plainly(ids: pd.Series) -> pd.Series:
    """Return ids without case, leading zeros and punctuation, but with their numbers kept apart."""
    numbered = ids.str.lower().str.replace(r"0*([0-9]+)", r"<\1>", regex=True)
    return numbered.str.replace(r"[ _.#/-]", "", regex=True)
