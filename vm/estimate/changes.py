"""Breaks in a tool's behaviour: logged maintenance, reset wear counters and lasting shifts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from vm.learn.arrays import Floats, Ints
from vm.schemas.names import SEPARATOR

# The CUSUM chart (Page 1954), in standard deviations. The cap keeps one excursion from raising an alarm.
_SLACK, _ALARM, _CAP = 0.5, 4.5, 3.5
_PRIOR_ERRORS = 20  # the model's std counts as much as this many errors
_MEDIAN_SIZE = 0.6745  # of a standard normal error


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


def counter_resets(runs: pd.DataFrame, is_reset: pd.DataFrame, known: list[Change]) -> list[Change]:
    """Those that are no `known` change. `is_reset` has a row for each run and a column for each counter."""
    noted = {(change.tool, change.happened_at) for change in known}
    found = [
        Change(
            "counter-reset", runs["tool"].iloc[row], is_reset.columns[column], runs["started_at"].iloc[row]
        )
        for row, column in np.argwhere(is_reset.to_numpy())
    ]
    return [reset for reset in found if (reset.tool, reset.happened_at) not in noted]


def shifts(runs: pd.DataFrame, residuals: Floats, target: str, known: pd.DataFrame) -> list[Change]:
    """Chart each tool's `residuals`: the standardised errors of first estimates, NaN for other runs.

    `known` holds the target's earlier shifts.
    """
    found = []
    charted = runs[~np.isnan(residuals)]
    # A model that always errs more than it expects has not shifted. It takes many errors to show that.
    sizes = np.abs(residuals[charted.index]) / _MEDIAN_SIZE
    scale = max(1.0, float(np.median(np.concatenate([sizes, np.ones(_PRIOR_ERRORS)]))))
    for tool, started in charted.groupby("tool")["started_at"]:
        # Estimates made before a shift was noticed still show it.
        noticed = known.loc[known["tool"] == tool, "noticed_at"]
        rows = started.index[started > noticed.max()] if len(noticed) else started.index
        if (onset := cusum_onset(residuals[rows] / scale)) is not None:
            found.append(Change("shift", tool, target, started[rows[onset]]))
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


def eras(runs: pd.DataFrame, changes: Sequence[Change]) -> Ints:
    """For each run, the position in `changes` of the last one on its tool; -1 before the first."""
    era, by_tool = np.full(len(runs), -1), runs.groupby("tool").indices
    for number in sorted(range(len(changes)), key=lambda number: changes[number].happened_at):
        _, tool, _, happened_at = changes[number]
        rows = by_tool.get(tool, era[:0])
        era[rows[rows >= runs["started_at"].searchsorted(happened_at)]] = number
    return era
