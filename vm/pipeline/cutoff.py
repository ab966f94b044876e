"""Brings a series up to a cut-off: finds what is pending, has it estimated, and stages the results.

The learning libraries take a second to import, so they wait until something is due.
"""

from __future__ import annotations

import logging
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from vm.config import Config
from vm.config.settings import settings_of
from vm.history.known import History, Known
from vm.history.series import LIVE, Series
from vm.pipeline.audit import stage_estimates, stage_models
from vm.pipeline.hooks import Hooks
from vm.pipeline.pending import Pending
from vm.schemas.inputs import REPEAT
from vm.schemas.results import BLIND_SPOTS, CHANGES, CUTOFFS, PICKS, SCREENING
from vm.schemas.table import columns_of
from vm.store import Store
from vm.store.lookup import is_in, places_in
from vm.store.store import THIS_COMMIT

if TYPE_CHECKING:
    from vm.pipeline.estimator import Estimated, Estimator

__all__ = ["Advancer", "Tally", "check_settings"]

_SHORTEST_LIST = 20  # picks are stored for at least this budget

log = logging.getLogger(__name__)


@dataclass
class Tally:
    """What one or more cut-offs did."""

    taken: int = 0  # new or changed runs
    estimated: int = 0
    refused: int = 0
    revised: int = 0
    low_trust: int = 0
    gross: int = 0
    refits: int = 0
    changes: list[dict[str, object]] = field(default_factory=list)  # CHANGES rows


def check_settings(config: Config, store: Store, series: Series) -> None:
    """Refuse a method or a view that does not exist, unless the series has worked with these settings."""
    if not series.cutoff or series.settings != settings_of(config):
        from vm.estimate.challengers import check_method
        from vm.estimate.fitting import check_sensor_names

        check_method(config.model.method)
        check_sensor_names(config, store)


class Advancer:
    """Works on one series of a store, and leaves the commits to its caller."""

    def __init__(self, config: Config, store: Store, series: Series, hooks: Hooks | None = None) -> None:
        check_settings(config, store, series)
        self.config = config
        self.store = store
        self.series = series
        self.tally = Tally()
        self.gross_ids: set[str] = set()  # the measurements that it set aside, and has not taken back
        self._hooks = hooks or Hooks()

    def advance(self, history: History, known: Known, *, has_picks: bool = True) -> bool:
        """Stage the cut-off's work, and return whether there was any."""
        if self.series.reached and self.series.reached > known.cutoff:
            self._set_back(known.cutoff)
        pending = Pending(self.config, self.store, self.series, known)
        causes = pending.causes()
        if causes.empty:
            return False
        wanted = self.config.schedule.measure_next
        budget = max(wanted, _SHORTEST_LIST) if wanted and has_picks else 0
        judged = []
        done = 0
        self._hooks.report("Estimating runs", done, len(causes))
        for batch in self._estimator.estimate(history, known, causes.index.to_numpy(), budget=budget):
            self._stage_estimates(batch, pending.is_new[batch.positions], causes[batch.positions].to_numpy())
            for target, result in batch.results.items():
                self._stage_result(batch, target)
                rows = result.screened
                judged.append(rows if batch.is_newest else rows[rows["row"].isin(batch.asked)])
            if batch.is_newest:
                self._stage_blind_spots(batch)
            done += len(batch.asked)
            self._hooks.report("Estimating runs", done, len(causes))
        self._stage_screening(known, pending.screening, judged)
        pending.mark_done()
        self.reach(known.cutoff)
        return True

    def reach(self, cutoff: pd.Timestamp) -> None:
        """Stage that the series stands at this cut-off, and which commit brought it there."""
        self.series.cutoff = cutoff.isoformat()
        self.series.save(self.store)
        row = pd.DataFrame({"known_at": [cutoff], "commit": THIS_COMMIT})
        self.store.upsert(CUTOFFS, row, series=self.series.name)

    @cached_property
    def _estimator(self) -> Estimator:
        from vm.estimate.target import estimate_target
        from vm.pipeline.estimator import Estimator, estimate_keeping_only_the_model

        # A run has no further cut-off to keep a state for, and a worker would have to send it back.
        is_state_of_use = self.series.name != LIVE and not self._hooks.map_work
        estimate = estimate_target if is_state_of_use else estimate_keeping_only_the_model
        return Estimator(self.config, self.store, self.series.name, estimate, self._hooks)

    def _set_back(self, cutoff: pd.Timestamp) -> None:
        """Keep what was stamped by a clock that was ahead from outranking all that follows."""
        name = self.series.name
        picks = self.store.read(PICKS, series=name)
        self.store.delete(PICKS, picks[picks["known_at"] > cutoff], series=name)
        changes = self.store.read(CHANGES, series=name)
        self.store.upsert(
            CHANGES, changes[changes["noticed_at"] > cutoff].assign(noticed_at=cutoff), series=name
        )
        self.reach(cutoff)

    def _stage_estimates(self, batch: Estimated, is_new: np.ndarray, causes: np.ndarray) -> None:
        """Stage and count a window's estimates. `is_new` and `causes` have a value for each asked run."""
        targets = len(batch.results)
        rows = batch.rows()
        origin = self._origins(rows["ready_at"], batch.cutoff)
        rows = rows.assign(origin=origin, is_new=np.tile(is_new, targets), cause=np.tile(causes, targets))
        stage_estimates(self.store, self.series.name, rows)

        trust = rows["trust"].to_numpy().reshape(targets, -1)[:, is_new]
        is_refused = (trust == "none").all(axis=0)
        self.tally.taken += int(is_new.sum())
        self.tally.refused += int(is_refused.sum())
        self.tally.estimated += int((~is_refused).sum())
        self.tally.low_trust += int((trust == "low").any(axis=0).sum())
        self.tally.revised += int((~is_new).sum())

    def _origins(self, ready_at: pd.Series, cutoff: pd.Timestamp) -> np.ndarray | str:
        if self.series.name != LIVE:
            return "backfill"
        # After downtime, all that came in the meantime is live. History found on arrival is not.
        recent = min(cutoff - self.config.model.horizon, self.series.reached or cutoff)
        return np.where(ready_at > recent, "live", "hindsight")

    def _stage_result(self, batch: Estimated, target: str) -> None:
        """Stage a target's new model, the changes that it found, and its picks."""
        from vm.pipeline.weights import stage_weights

        name = self.series.name
        result = batch.results[target]
        if result.record:
            log.info("Fitted %s on %d measurements", target, result.record["measurements"])
            self.tally.refits += 1
            stage_models(self.store, name, [result.record])
            if batch.is_newest and result.state.fitted:
                stage_weights(self.store, name, target, result.state.fitted)
        stored = self.store.read(CHANGES, series=name)
        had = set(zip(*(stored[column].tolist() for column in CHANGES.key), strict=True))
        if new := sorted(set(result.changes) - had):
            changes = pd.DataFrame(new, columns=CHANGES.key).assign(noticed_at=batch.cutoff)
            self.store.upsert(CHANGES, changes, series=name)
            self.tally.changes += changes.to_dict("records")
        if result.picks:
            rows, why = zip(*result.picks, strict=True)
            picks = batch.window.runs.iloc[list(rows)].rename(columns={"ended_at": "processed_at"})
            picks = picks.assign(target=target, why=why, rank=range(1, len(rows) + 1), known_at=batch.cutoff)
            self.store.upsert(PICKS, picks[list(PICKS.columns)], series=name)

    def _stage_blind_spots(self, batch: Estimated) -> None:
        """Stage the blind spots, if they have changed. Without them, a status would need every feature."""
        run_ids = batch.window.runs["run_id"]
        found = [
            (run_id, target, spot.wafers, spot.reason)
            for target, result in batch.results.items()
            for spot in result.blind_spots
            for run_id in run_ids[spot.is_within].tolist()
        ]
        stored = self.store.read(BLIND_SPOTS, series=self.series.name)
        if set(found) != set(zip(*(stored[name].tolist() for name in BLIND_SPOTS.columns), strict=True)):
            rows = pd.DataFrame(found, columns=list(BLIND_SPOTS.columns), dtype="str")
            self.store.replace(BLIND_SPOTS, rows, series=self.series.name)

    def _stage_screening(self, known: Known, seen: pd.DataFrame, judged: list[pd.DataFrame]) -> None:
        """Stage every known measurement with its verdict: as `judged` now, or else as `seen` before."""
        own = known.measurements
        verdicts = pd.concat(columns_of(rows, SCREENING.columns) for rows in (*reversed(judged), seen))
        if not is_in(own["measurement_id"], verdicts["measurement_id"]).all():
            unjudged = SCREENING.completed(own.drop(columns="reason"))
            verdicts = pd.concat([verdicts, columns_of(unjudged, SCREENING.columns)])
        now = verdicts.take(places_in(own["measurement_id"], verdicts["measurement_id"]))
        now = SCREENING.typed(now.assign(run_id=own["run_id"].array, decision=own["decision"].array))
        if not now.equals(seen.reset_index(drop=True)):
            is_gross, was_gross = (
                set(rows.loc[~rows["reason"].isin(["", REPEAT]), "measurement_id"]) for rows in (now, seen)
            )
            self.gross_ids = is_gross - (was_gross - self.gross_ids)
            self.tally.gross = len(self.gross_ids)
            self.store.replace(SCREENING, now, series=self.series.name)
