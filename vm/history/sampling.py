"""How a fab samples: where its lots begin, and where its measurements have stopped.

`runs` is always a window's: in process order, indexed from 0, and with `tool`.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vm.learn.arrays import Mask, members
from vm.schemas.table import ticks_of
from vm.store.lookup import factorized

_PAUSE = 6  # times a tool's median gap between runs; without a lot column, a longer wait begins a lot
# A lapse in measuring exceeds all three of these.
_LONG_WAITS = 2  # times the second longest wait
_MEAN_WAITS = 3  # times the mean wait
_SHORTEST_LAPSE = 50  # runs


def is_first_of_lot(runs: pd.DataFrame) -> Mask:
    """Mark each lot's first run on a tool, which finds the tool cold or set up for another lot."""
    started = ticks_of(runs["started_at"])
    lots, names = factorized(runs["lot"])
    follows_pause, begins_lot = np.zeros((2, len(runs)), dtype=bool)
    for rows in rows_by_tool(runs).values():
        begins_lot[rows] = ~pd.Index(lots[rows]).duplicated()
        if (gaps := np.diff(started[rows])).any():
            is_pause = gaps > _PAUSE * np.median(gaps[gaps > 0])
            # A tool's oldest run counts only where there are pauses, since any history begins somewhere.
            follows_pause[rows] = np.append(is_pause.any(), is_pause)
    return np.asarray(np.where(np.array([not name for name in names])[lots], follows_pause, begins_lot))


def with_lot_mates(runs: pd.DataFrame, is_measured: Mask, of_lots: NDArray[np.intp]) -> Mask:
    """Mark the measured runs, and the other wafers of the runs `of_lots`, whose result is a lot's mean."""
    if not len(of_lots):
        return is_measured
    lots = _codes(runs["lot"])
    is_mate = np.isin(lots, lots[of_lots[is_measured[of_lots]]]) & (runs["lot"].array != "")
    return np.asarray(is_measured | is_mate)


def rows_by_tool(runs: pd.DataFrame) -> dict[str, NDArray[np.intp]]:
    """Return the ascending rows of each tool's runs."""
    codes, tools = factorized(runs["tool"])
    return {tool: np.flatnonzero(codes == code) for code, tool in enumerate(tools)}


def is_overdue(runs: pd.DataFrame, measurements: pd.DataFrame, asked: NDArray[np.intp]) -> Mask:
    """Tell whether each `asked` run is much further from a measurement than its tool's habit would have it.

    `measurements` has each one's `row` and `available_at`. The time until a result arrives is no lapse.
    """
    overdue = np.zeros(len(asked), dtype=bool)
    tool = _codes(runs["tool"])
    started = ticks_of(runs["started_at"])
    measured = measurements["row"].to_numpy()
    arrived = started.searchsorted(ticks_of(measurements["available_at"]), "right") - 1
    for code, own in members(tool[asked]).items():
        if (is_here := tool[measured] == code).any():
            rows = np.flatnonzero(tool == code)
            places = np.searchsorted(rows, measured[is_here])
            arrivals = np.maximum(np.searchsorted(rows, arrived[is_here], "right") - 1, places)
            limit = max(_longest_usual_wait(places), _longest_usual_wait(arrivals), _SHORTEST_LAPSE)
            overdue[own] = _distances(rows.searchsorted(asked[own]), np.append(places, arrivals)) > limit
    return overdue


def _codes(labels: pd.Series) -> NDArray[np.intp]:
    return factorized(labels)[0]


def _longest_usual_wait(places: NDArray[np.intp]) -> float:
    """Return the longest usual wait, in runs. It goes by the second longest, so one lapse is no habit."""
    waits = np.sort(np.diff(np.flatnonzero(np.bincount(places)), prepend=-1))
    occasions = np.count_nonzero(waits > waits.mean() / 4)  # the wafers of one lot are one occasion
    return float(max(_LONG_WAITS * waits[-2:][0], _MEAN_WAITS * waits.sum() / occasions))


def _distances(here: NDArray[np.intp], places: NDArray[np.intp]) -> NDArray[np.float64]:
    """Return the distance from each position `here` to the nearest of the `places`."""
    bounded = np.concatenate([[-np.inf], np.sort(places), [np.inf]])
    after = np.searchsorted(bounded, here)
    return np.asarray(np.minimum(bounded[after] - here, here - bounded[after - 1]))
