"""What a series has yet to do. It follows from what the store holds, never from a clock or a scheduler."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from vm.config import Config
from vm.config.settings import settings_of
from vm.history.known import Known, places_of_versions
from vm.history.series import LIVE, Series
from vm.learn.arrays import Mask
from vm.schemas.results import ESTIMATED_RUNS, ESTIMATES, MEASURED, NEW_SAMPLES, NEW_SETTINGS, SCREENING
from vm.store import Store
from vm.store.lookup import is_in

_REMEMBERED = 200  # the newest maintenance entries, which a series keeps in the manifest


@dataclass(frozen=True)
class Pending:
    """The difference between what is known and what a series last worked on."""

    config: Config
    store: Store
    series: Series
    known: Known

    @cached_property
    def is_new(self) -> Mask:
        """For each known run, whether it is new to the series, or its trace has changed."""
        runs = self.known.runs
        series = self.series
        if not series.cutoff:
            return np.ones(len(runs), dtype=bool)
        if series.name != LIVE:
            return np.asarray(runs["ready_at"] > series.cutoff)
        if series.ingested_at:  # an earlier release went by times, and so may have skipped runs
            is_later = (runs["ready_at"] > series.cutoff) | (runs["ingested_at"] > series.ingested_at)
            return np.asarray(is_later | self._lacks_estimate())
        return places_of_versions(runs, self._estimated) < 0

    @cached_property
    def screening(self) -> pd.DataFrame:
        """The measurements that the series has taken in."""
        return self.store.read(SCREENING, series=self.series.name)

    def causes(self) -> pd.Series:
        """Return why each run is due, by its position among the known ones. The others are left out."""
        runs = self.known.runs
        started = runs["started_at"]
        has_new_settings = bool(self.series.cutoff) and self.series.settings != settings_of(self.config)
        has_news = is_in(runs["run_id"], self._runs_with_other_measurements())
        causes = {
            NEW_SETTINGS: np.full(len(runs), has_new_settings),
            NEW_SAMPLES: self.is_new,
            MEASURED: has_news,
            "a measurement nearby came or changed": self._is_near(started[has_news]),
            "maintenance was logged or withdrawn": self._is_near(self._changed_maintenance()),
            "runs nearby came or changed": self._is_near(started[self.is_new])
            | self._is_near(self._outdated["started_at"]),
        }
        if has_news.any() and not has_new_settings:
            causes["there are more measurements"] = self._lacks_model(runs["run_id"][has_news])
        if self.series.has_gaps:
            causes["a damaged file was rebuilt"] = self._lacks_estimate()
        applies = np.array(list(causes.values()))
        if self.series.start:
            applies &= (runs["ready_at"] > self.series.start).to_numpy()
        due = np.flatnonzero(applies.any(axis=0))
        return pd.Series(pd.Index(causes).take(applies[:, due].argmax(axis=0)), due)

    def mark_done(self) -> None:
        """Note that the series has now worked on all that is known. The series is yet to be saved."""
        if self.series.name == LIVE:
            runs = self.known.runs
            unnoted = runs.loc[places_of_versions(runs, self._estimated) < 0, list(ESTIMATED_RUNS.columns)]
            self.store.delete(ESTIMATED_RUNS, self._outdated, series=LIVE)
            self.store.upsert(ESTIMATED_RUNS, unnoted, series=LIVE)
        self.series.settings = settings_of(self.config)
        self.series.maintenance = self._maintenance
        self.series.ingested_at = None
        self.series.has_gaps = False

    @cached_property
    def _estimated(self) -> pd.DataFrame:
        return self.store.read(ESTIMATED_RUNS, series=self.series.name)

    @cached_property
    def _outdated(self) -> pd.DataFrame:
        """The estimated versions of the runs that have changed or were withdrawn since."""
        return self._estimated[places_of_versions(self._estimated, self.known.runs) < 0]

    @cached_property
    def _maintenance(self) -> list[str]:
        """The log's newest entries, each as its time, a space and its tool."""
        log = self.known.maintenance
        times = np.datetime_as_string(log["done_at"].to_numpy("datetime64[us]"), "s").tolist()
        entries = (f"{time} {tool}" for time, tool in zip(times, log["tool"].tolist(), strict=True))
        return sorted(entries, reverse=True)[:_REMEMBERED]

    def _changed_maintenance(self) -> pd.Series:
        """Return the times of the entries that were added or withdrawn."""
        now, before = self._maintenance, self.series.maintenance
        if before and " " not in before[0]:  # a store of an earlier release has only the times
            now = [entry.partition(" ")[0] for entry in now]
        # What lies before the end of a full list has only dropped off it, or moved up into the other.
        oldest = max((entries[-1] for entries in (now, before) if len(entries) == _REMEMBERED), default="")
        times = [entry.partition(" ")[0] for entry in set(now) ^ set(before) if entry >= oldest]
        return pd.Series(np.array(times, "datetime64[us]"))

    def _runs_with_other_measurements(self) -> set[str]:
        now, before = (
            set(zip(*(rows[name].tolist() for name in ("run_id", "measurement_id", "decision")), strict=True))
            for rows in (self.known.measurements, self.screening)
        )
        return {run_id for run_id, _, _ in now ^ before}

    def _is_near(self, times: pd.Series) -> Mask:
        """Mark the known runs that started within the horizon of any of these times."""
        moments = np.sort(times.to_numpy("datetime64[us]"))
        started = self.known.runs["started_at"].to_numpy("datetime64[us]")
        horizon = np.timedelta64(self.config.model.horizon)
        return np.asarray(
            moments.searchsorted(started + horizon, "right") > moments.searchsorted(started - horizon)
        )

    def _lacks_estimate(self) -> Mask:
        estimates = self.store.read(ESTIMATES, series=self.series.name, columns=["run_id"])
        return ~is_in(self.known.runs["run_id"], estimates["run_id"])

    def _lacks_model(self, newly_measured: pd.Series) -> Mask:
        """Mark the runs that had no model, which get one as soon as there is one, however old they are."""
        runs = self.known.runs
        measurements = self.known.measurements
        targets = measurements["target"][is_in(measurements["run_id"], newly_measured)]
        since = runs["started_at"].iloc[-self.config.model.window :].min()
        latest = self.store.read(
            ESTIMATES, series=self.series.name, since=since, columns=["run_id", "target", "model"]
        )
        waiting = latest["run_id"][(latest["model"].array == "") & is_in(latest["target"], targets)]
        return np.asarray(is_in(runs["run_id"], waiting) & (runs["started_at"] >= since))
