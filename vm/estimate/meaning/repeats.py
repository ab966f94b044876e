"""Results that an export repeats, told from the honest ties of a coarse gauge."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from vm.learn.arrays import Floats, Ints

_TIE_CHANCE = 0.127  # of two normal values, times the lower quartile of their distance, in resolutions
_HABITUAL = 0.3  # the share of ties from which an export may repeat as a rule
_BEYOND_CHANCE = 3.0  # and how many times as many as chance would give it then has
_SHORTEST_ALONE = 4  # results in a streak that is judged by itself
_UNLIKELY = 1e-4
_RARE = 0.15  # of the results; fewer repeats do little harm, and may be a process at rest


def repeated_streaks(values: Floats, groupings: Iterable[pd.Series]) -> list[Ints]:
    """Return the places of each streak of equal values that is one measurement, in process order.

    An export may hold a value until the next of all, or the next of its tool, context or lot. So streaks are
    looked for within whichever of the `groupings` has most ties.

    >>> repeated_streaks(np.repeat([5.31, 4.07, 6.92], 4), [])[1]
    array([4, 5, 6, 7])
    >>> repeated_streaks(np.repeat([5.0, 4.5, 5.0], 4), [])
    []
    """
    if len(np.unique(values)) == len(values):
        return []
    orders = [np.arange(len(values)), *(np.argsort(pd.factorize(g)[0], kind="stable") for g in groupings)]
    order = min(orders, key=lambda order: np.count_nonzero(np.diff(values[order])))
    starts = np.flatnonzero(np.diff(values[order], prepend=np.nan))
    lengths = np.diff(starts, append=len(values))
    levels = values[order[starts]]
    if len(levels) < 2 or (jump := np.quantile(np.abs(np.diff(levels)), 0.25) / _resolution(levels)) < 1.5:
        return []
    # A value that recurs elsewhere, such as the end of a gauge's range, ties more often than others.
    elsewhere = pd.Series(lengths).groupby(levels).transform("sum").to_numpy() - lengths
    chance = np.maximum(_TIE_CHANCE / jump, elsewhere / (len(values) - lengths))
    is_repeat = (lengths >= _SHORTEST_ALONE) & (len(values) * chance ** (lengths - 1) < _UNLIKELY)
    is_repeat &= elsewhere == 0
    ties = len(values) - len(levels)
    if ties >= max(_HABITUAL * len(values), _BEYOND_CHANCE * chance @ lengths, _SHORTEST_ALONE):
        is_repeat = lengths > 1
    if (lengths - 1) @ is_repeat < _RARE * len(values):
        return []
    streaks = np.split(order, starts[1:])
    return sorted((np.sort(streaks[n]) for n in np.flatnonzero(is_repeat)), key=lambda places: places[0])


def _resolution(levels: Floats) -> float:
    """Return the gauge's step: the least distance once it has given a value twice, or else the last digit."""
    distinct = np.unique(levels)
    if len(distinct) < len(levels):
        return float(np.diff(distinct).min())
    unit = 10.0 ** (np.ceil(np.log10(np.abs(distinct).max())) - 12)
    return float(np.gcd.reduce((distinct / unit).round().astype(np.int64)) * unit)
