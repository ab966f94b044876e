"""Recipes that gain or lose a recipe step under the same name. The later numbers then mean other things."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from vm.history.window import Window
from vm.schemas.names import SEPARATOR, Feature

_FEWEST_RUNS = 10  # before and after a revision
_STRAY = 0.05  # of the shorter side; so many runs may be on the wrong one, such as aborted runs


def revised_steps(window: Window) -> dict[str, bool]:
    """Map the duration of each recipe step that came or went for good to whether it was there before."""
    columns, X = window.basics
    places = [place for place, name in enumerate(columns) if Feature.parse(name).statistic == "duration"]
    names = [columns[place] for place in places]
    has_step = ~np.isnan(X[:, places])
    revised: dict[str, bool] = {}
    for regime in np.flatnonzero(np.bincount(window.regime) >= 2 * _FEWEST_RUNS):
        own = has_step[window.regime == regime]
        if (np.minimum(own.sum(axis=0), (~own).sum(axis=0)) < _FEWEST_RUNS).all():  # as is usual
            continue
        before = np.arange(1, len(own) + 1)[:, None]
        shorter = np.minimum(before, len(own) - before)
        for was_there in (False, True):
            is_new = own != was_there
            strays = is_new.cumsum(axis=0) + (~is_new).sum(axis=0) - (~is_new).cumsum(axis=0)
            is_revised = ((shorter >= _FEWEST_RUNS) & (strays <= _STRAY * shorter)).any(axis=0)
            revised = {names[place]: was_there for place in np.flatnonzero(is_revised)} | revised
    return revised


def revised_contexts(window: Window, steps: Mapping[str, bool]) -> pd.Series:
    """Return each run's context, with a mark for each of the revised `steps` that is no longer as it was."""
    contexts = window.runs["context"]
    for name, was_there in steps.items():
        is_revised = np.isnan(window.matrix([name])[:, 0]) == was_there
        contexts = contexts.mask(is_revised, contexts + SEPARATOR + name)
    return contexts
