"""What a first run would make of the input files, found without storing anything."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from vm.config import Config
from vm.estimate.screening import screen
from vm.history.blind_spots import find_blind_spots
from vm.history.known import History, Known
from vm.history.limits import doubts, unused_rules
from vm.history.window import bare_window, latest_window, load_window, spans
from vm.ingest import Intake, take_in
from vm.onboarding.findings import Findings, examine
from vm.schemas.inputs import MEASUREMENTS, QUARANTINE, RUNS
from vm.store import Store
from vm.store.lookup import is_in


@dataclass(frozen=True)
class Preview:
    intake: Intake
    quarantine: pd.DataFrame
    findings: Findings | None  # None without a usable run


def preview(config: Config, progress: Callable[[int, int], None] | None = None) -> Preview:
    store = Store()
    now = pd.Timestamp.now("UTC")
    intake = take_in(config, store, now=now, progress=progress, is_preview=True)
    if intake.changed_runs.empty:
        return Preview(intake, store.read(QUARANTINE), None)
    history = History(config, store)
    known = history.at(now, has_all_files=True)
    quarantine = pd.concat([store.read(QUARANTINE), _gross_errors(history, known)], ignore_index=True)
    names = tuple(name for source in (config.metrology, *config.upstream) for name in source.all_names)
    findings = examine(store.read(RUNS), store.read(MEASUREMENTS), names)
    warnings = _blind_spot_warnings(history, known) + findings.warnings + _limit_warnings(config, known)
    return Preview(intake, quarantine, replace(findings, warnings=warnings))


def _blind_spot_warnings(history: History, known: Known) -> list[str]:
    if known.runs.empty:
        return []
    window = latest_window(history, known)
    return [
        f"{target}: blind spot: no measurement speaks for {spot}. "
        "`vm measure-next` proposes wafers that close it."
        for target in history.config.metrology.all_targets
        for spot in find_blind_spots(window, screen(window, target))
    ]


def _limit_warnings(config: Config, known: Known) -> list[str]:
    if not config.specs:
        return []
    window = bare_window(known, slice(None))
    return doubts(config, window.runs, window.measurements) + unused_rules(config, window.runs)


def _gross_errors(history: History, known: Known) -> pd.DataFrame:
    """Return the measurements that screening would set aside, as quarantine rows."""
    config = history.config
    now = known.cutoff
    is_measured = is_in(known.runs["run_id"], known.measurements["run_id"])
    found = []
    for span, members in spans(known, np.flatnonzero(is_measured), config.model.window):
        bare = bare_window(known, span)
        with_sensors = partial(load_window, history, known, span)
        for target in config.metrology.all_targets:
            screened = screen(bare, target, with_sensors)
            found.append(screened[(screened["reason"] != "") & screened["row"].isin(members)])
    if not found:
        return QUARANTINE.empty()
    return pd.concat(found).assign(kind="measurement", count=1, found_at=now)[list(QUARANTINE.columns)]
