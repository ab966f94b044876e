"""Breaks in a tool's behaviour: logged maintenance, reset wear counters and lasting shifts."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from vm.estimate.fitting import Fitted, sensors_of
from vm.learn.arrays import Floats, Ints
from vm.learn.chain import Chain
from vm.learn.wafers import Wafers
from vm.learn.wear import is_reset
from vm.schemas.names import SEPARATOR

# The CUSUM chart (Page 1954), in standard deviations. The cap keeps one excursion from raising an alarm.
_SLACK, _ALARM, _CAP = 0.5, 4.5, 3.5
_BENEFIT_OF_DOUBT = 20  # errors


class Change(NamedTuple):
    """The key of a CHANGES row."""

    kind: str
    tool: str
    subject: str
    happened_at: pd.Timestamp


def logged(runs: pd.DataFrame, maintenance: pd.DataFrame) -> list[Change]:
    """Maintenance on any chamber of a route concerns the whole route."""
    found = set()
    for tool, started in runs.groupby("tool")["started_at"] if len(maintenance) else ():
        done = maintenance.loc[maintenance["tool"].isin(["", *tool.split(SEPARATOR)]), "done_at"]
        found |= {
            Change("maintenance", tool, "", started.iloc[i])
            for i in started.searchsorted(done)
            if 0 < i < len(started)
        }
    return sorted(found)


def counter_resets(runs: pd.DataFrame, wafers: Wafers, fitted: Fitted, known: list[Change]) -> list[Change]:
    """Those that are no `known` change. Only long-lived parts count: the others go as a matter of course."""
    counters = fitted.model.semi_supervised.preparation.counters
    resets = is_reset(Chain(wafers.time, wafers.tool).steps(counters.wear(wafers.X))) & counters.is_long_lived
    names = sensors_of(fitted.columns)[counters.columns]
    tools, starts, noted = runs["tool"], runs["started_at"], {(own.tool, own.happened_at) for own in known}
    found = [Change("counter-reset", tools.iloc[i], names[c], starts.iloc[i]) for i, c in np.argwhere(resets)]
    return [reset for reset in found if (reset.tool, reset.happened_at) not in noted]


def shifts(runs: pd.DataFrame, surprises: Floats, target: str, known: pd.DataFrame) -> list[Change]:
    """Chart each tool's `surprises`: the standardised errors of first estimates, NaN for other runs.

    `known` holds the target's earlier shifts.
    """
    found = []
    charted = runs[~np.isnan(surprises)]
    # A model that always errs more than it expects has not shifted. It takes many errors to show that.
    sizes = 1.4826 * np.abs(surprises[charted.index])
    scale = max(1.0, float(np.median(np.concatenate([sizes, np.ones(_BENEFIT_OF_DOUBT)]))))
    for tool, own in charted.groupby("tool"):
        # Estimates made before a shift was noticed still show it.
        noticed = known.loc[known["tool"] == tool, "noticed_at"]
        rows = own.index[own["started_at"] > noticed.max()] if len(noticed) else own.index
        if (onset := cusum_onset(surprises[rows] / scale)) is not None:
            found.append(Change("shift", tool, target, runs["started_at"].iloc[rows[onset]]))
    return found


def cusum_onset(errors: Floats) -> int | None:
    """Where the first lasting shift in either direction began."""
    sums, onsets = np.zeros(2), np.zeros(2, dtype=int)
    for position, error in enumerate(errors.clip(-_CAP, _CAP)):
        onsets[sums == 0] = position
        sums = np.maximum(sums + np.array([error, -error]) - _SLACK, 0)
        if sums.max() > _ALARM:
            return int(onsets[sums.argmax()])
    return None


def eras(runs: pd.DataFrame, changes: list[Change]) -> Ints:
    """For each run, the position in `changes` of the last one on its tool; -1 before the first."""
    era, by_tool = np.full(len(runs), -1), runs.groupby("tool").indices
    for number in sorted(range(len(changes)), key=lambda number: changes[number].happened_at):
        _, tool, _, happened_at = changes[number]
        rows = by_tool.get(tool, era[:0])
        era[rows[rows >= runs["started_at"].searchsorted(happened_at)]] = number
    return era
