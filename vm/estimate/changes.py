"""Breaks in a tool's behaviour: logged maintenance, reset wear counters and lasting shifts."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from vm.history.sampling import rows_by_tool
from vm.learn.arrays import Floats, Ints, Mask, members
from vm.learn.features.scaling import RobustScaler
from vm.schemas.names import SEPARATOR

# The CUSUM chart (Page 1954), in standard deviations. The cap keeps one excursion from raising an alarm.
_SLACK = 0.5
_ALARM = 4.5
_CAP = 3.5
_PRIOR_ERRORS = 20  # the model's std counts as much as this many errors
_MEDIAN_SIZE = 0.6745  # of a standard normal error

_STEP = 4.0  # standard deviations of the measurements before it
_BEFORE_STEP = 12  # measurements
_AFTER_STEP = 4


class Change(NamedTuple):
    """The key of a CHANGES row."""

    kind: str
    tool: str
    subject: str
    happened_at: pd.Timestamp


def from_rows(rows: pd.DataFrame) -> list[Change]:
    """Convert rows of CHANGES."""
    return list(map(Change._make, zip(*(rows[name].tolist() for name in Change._fields), strict=True)))


def logged(runs: pd.DataFrame, maintenance: pd.DataFrame) -> list[Change]:
    """Return the logged maintenance. Work on any chamber of a route concerns the whole route."""
    found = set()
    for tool, rows in rows_by_tool(runs).items() if len(maintenance) else ():
        started = runs["started_at"].array[rows]
        done = maintenance.loc[maintenance["tool"].isin(["", *tool.split(SEPARATOR)]), "done_at"]
        places = started.searchsorted(done.array)
        found |= {
            Change("maintenance", tool, "", at) for at in started[places[(places > 0) & (places < len(rows))]]
        }
    return sorted(found)


def counter_resets(runs: pd.DataFrame, is_reset: Mapping[str, Mask], known: list[Change]) -> list[Change]:
    """Return the resets that are no `known` change. `is_reset` marks the runs, for each counter."""
    noted = {(change.tool, change.happened_at) for change in known}
    tools, started = runs["tool"].array, runs["started_at"].array
    found = dict.fromkeys(  # runs may share a time
        Change("counter-reset", tool, counter, at)
        for counter, rows in is_reset.items()
        for tool, at in zip(tools[rows].tolist(), started[rows], strict=True)
    )
    return [reset for reset in found if (reset.tool, reset.happened_at) not in noted]


def shifts(runs: pd.DataFrame, residuals: Floats, target: str, known: pd.DataFrame) -> list[Change]:
    """Return the shifts that a CUSUM chart finds in each tool's `residuals`.

    They are the standardised errors of first estimates, and NaN for other runs. `known` holds the target's
    earlier shifts.
    """
    found = []
    is_charted = ~np.isnan(residuals)
    started = runs["started_at"].array
    # A model that always errs more than it expects has not shifted. It takes many errors to show that.
    sizes = np.abs(residuals[is_charted]) / _MEDIAN_SIZE
    scale = max(1.0, float(np.median(np.concatenate([sizes, np.ones(_PRIOR_ERRORS)]))))
    noticed = known.groupby("tool")["noticed_at"].max() if len(known) else {}
    for tool, on_tool in rows_by_tool(runs).items():
        rows = on_tool[is_charted[on_tool]]
        if tool in noticed:  # estimates made before then still show that shift
            rows = rows[started[rows] > noticed[tool]]
        if (onset := cusum_onset(residuals[rows] / scale)) is not None:
            found.append(Change("shift", tool, target, started[rows[onset]]))
    return found


def cusum_onset(errors: Floats) -> int | None:
    """Return where the first lasting shift in either direction began, if there is one."""
    sums = np.zeros(2)
    onsets = np.zeros(2, dtype=int)
    for position, error in enumerate(errors.clip(-_CAP, _CAP)):
        onsets[sums == 0] = position
        sums = np.maximum(sums + np.array([error, -error]) - _SLACK, 0)
        if sums.max() > _ALARM:
            return int(onsets[sums.argmax()])
    return None


def steps(runs: pd.DataFrame, y: Floats, target: str, known: Sequence[Change]) -> list[Change]:
    """Return shifts so plain that the measurements alone show them, between each tool's `known` changes.

    History that arrives in bulk has no first estimates to chart, and the model would smear a step over the
    wafers before it.
    """
    era = eras(runs, known)
    context = pd.factorize(runs["context"])[0]
    found = []
    for tool, on_tool in rows_by_tool(runs).items():
        measured = on_tool[~np.isnan(y[on_tool])]
        for rows in (measured[places] for places in members(era[measured]).values()):
            if (onset := step_onset(y[rows], context[rows])) is not None:
                found.append(Change("shift", tool, target, runs["started_at"].iloc[rows[onset]]))
    found = [change for change in found if change not in known]  # runs may share a time
    return found + steps(runs, y, target, [*known, *found]) if found else []


def step_onset(values: Floats, context: Ints) -> int | None:
    """Return the likeliest change point, if the values jump there at once, far, and for good."""
    if len(values) < _BEFORE_STEP + _AFTER_STEP:
        return None
    centred = values.copy()
    before = np.arange(1, len(values))
    for rows in members(context).values():
        centred[rows] -= np.median(values[rows[:_BEFORE_STEP]])
    contrast = np.cumsum(centred - centred.mean())[:-1] ** 2 / (before * (len(values) - before))
    onset = int(contrast.argmax()) + 1
    if not _BEFORE_STEP <= onset <= len(values) - _AFTER_STEP:
        return None
    z = RobustScaler.fit(values[:onset, None], context[:onset]).transform(values[:, None], context)[:, 0]
    z = z[~np.isnan(z)].clip(-1e6, 1e6)  # a context that is new has no level to step from
    if len(z) < onset + _AFTER_STEP:
        return None
    z *= np.sign(np.median(z[onset:]))
    is_sudden = z[onset - _AFTER_STEP : onset].mean() < _STEP / 2 < z[onset : onset + _AFTER_STEP].min()
    return onset if is_sudden and np.median(z[onset:]) > _STEP else None


def eras(runs: pd.DataFrame, changes: Sequence[Change]) -> Ints:
    """Return, for each run, the position in `changes` of the last one on its tool, or -1."""
    era = np.full(len(runs), -1)
    started = runs["started_at"].to_numpy("datetime64[us]")
    in_time = sorted(range(len(changes)), key=lambda number: changes[number].happened_at)
    for tool, rows in rows_by_tool(runs).items() if changes else ():
        numbers = [number for number in in_time if changes[number].tool == tool]
        times = np.array([changes[number].happened_at.asm8 for number in numbers], "datetime64[us]")
        era[rows] = np.array([-1, *numbers])[times.searchsorted(started[rows], "right")]
    return era
