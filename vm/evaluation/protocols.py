"""Ways to hide measurements. A hidden one is removed from the window, so nothing can be fitted on it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import timedelta

import numpy as np
import pandas as pd

from vm.estimate.fitting import as_wafers
from vm.history.known import History, Known
from vm.history.window import Window, latest_window
from vm.learn.arrays import Ints
from vm.learn.folds import find_groups
from vm.pipeline.moments import EVERY

FOLDS = 5
_WARM_UP = 0.25  # of the window; forward scoring starts after it
_MOST_CUTOFFS = 80


@dataclass(frozen=True)
class Fold:
    """What a method is given, and the rows of the window on which it is scored."""

    known: Known
    window: Window  # without the hidden measurements
    scored: Ints


def hindsight(known: Known, window: Window, truth: pd.DataFrame) -> Iterator[Fold]:
    """Hide a fifth of the measurements at a time, in the groups that the model itself holds out together.

    Each other target loses the groups that have a scored wafer, as an unmeasured wafer would lack them.
    """
    wafers = as_wafers(window, [])
    rows = truth["row"].to_numpy()
    folds = find_groups(wafers, np.isin(window.runs.index, rows)) % FOLDS
    others = window.measurements[~window.measurements["target"].isin(truth["target"][:1])]
    groups = [
        (own, find_groups(wafers, np.isin(window.runs.index, own["row"])))
        for _, own in others.groupby("target")
    ]
    for fold in np.unique(folds):
        scored = rows[folds == fold]
        shown = [
            window.measurements.loc[truth.index[folds != fold]],
            *(own[~np.isin(group, group[own["row"].isin(scored)])] for own, group in groups),
        ]
        yield Fold(known, replace(window, measurements=pd.concat(shown).sort_values("row")), scored)


def forward_cutoffs(window: Window, truth: pd.DataFrame, every: timedelta | None) -> pd.Series:
    """Return the cut-off at which each measured run is first estimated, indexed by run_id."""
    ready = window.runs.set_index("run_id")["ready_at"]
    every = every or EVERY * max(1, int(np.ceil((ready.max() - ready.min()) / EVERY / _MOST_CUTOFFS)))
    return ready[truth.loc[truth["row"] >= _WARM_UP * len(ready), "run_id"]].dt.ceil(every)


def forward(history: History, cutoffs: pd.Series) -> Iterator[Fold]:
    """Estimate each run at its cut-off, from the samples taken and the measurements available by then."""
    window = None
    for cutoff, due in cutoffs.groupby(cutoffs):
        known = history.at(cutoff)
        window = latest_window(history, known, window)
        if len(scored := np.flatnonzero(window.runs["run_id"].isin(due.index))):
            yield Fold(known, _without(window, scored), scored)


def _without(window: Window, rows: Ints) -> Window:
    return replace(window, measurements=window.measurements[~window.measurements["row"].isin(rows)])
