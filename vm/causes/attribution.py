"""Which sensor accounts for a move of the target: its own move, times its usual effect on the target."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from vm.learn.arrays import Floats
from vm.schemas.names import Feature
from vm.schemas.shapes import PARTS, share_of

_MOST_FEATURES = 40  # by each of two rankings
_RIDGE = 0.02  # of a feature's variance
_STILL = 100  # standard deviations, by which only a setpoint moves
_SHARES = (0.4, 4.0)  # of the move: sensors that give less, or far more, do not account for it


class Culprit(NamedTuple):
    """A sensor in a recipe step, and the column of it that tells most. All are blank for none."""

    sensor: str = ""
    step: str = ""
    feature: str = ""


def attribute(names: list[str], X: Floats, y: Floats, moves: Floats, size: float) -> Culprit:
    """Name the sensor that accounts for a move of `size`, along which the features have moved by `moves`.

    `X` and `y` are free of the move itself, so a sensor gains nothing by merely changing at the same time.
    The levels are tried first, since among all statistics one sensor's near copies may crowd out the others.
    """
    levels = np.flatnonzero([Feature.parse(name).is_level for name in names])
    by_level = _largest_share([names[column] for column in levels], X[:, levels], y, moves[levels], size)
    return by_level if by_level.sensor else _largest_share(names, X, y, moves, size)


def _largest_share(names: list[str], X: Floats, y: Floats, moves: Floats, size: float) -> Culprit:
    scale = X.std(axis=0)
    usable = np.flatnonzero((scale > 1e-9 * np.abs(moves)) & np.isfinite(moves))
    X = X[:, usable] / scale[usable]
    moves = moves[usable] / scale[usable]
    covariances = X.T @ y / len(y)
    rankings = (np.argsort(-np.abs(scores)) for scores in (covariances, covariances * moves))
    kept = np.unique(np.concatenate([ranking[:_MOST_FEATURES] for ranking in rankings]))
    if not len(kept):
        return Culprit()
    gram = X[:, kept].T @ X[:, kept] / len(y)
    slopes = np.linalg.solve(gram + _RIDGE * np.eye(len(kept)), covariances[kept])

    features = pd.DataFrame([_described(names[column]) for column in usable[kept]])
    features["share"] = slopes * moves[kept] / size
    by_sensor = features.groupby("sensor")["share"].sum()
    if not any(_SHARES[0] <= share <= _SHARES[1] for share in (by_sensor.max(), by_sensor.sum())):
        return Culprit()
    own = features[features["sensor"] == by_sensor.idxmax()]
    own = own[own["step"] == own.groupby("step")["share"].sum().idxmax()]
    return Culprit(*own.loc[own["share"].idxmax(), list(Culprit._fields)])


def changed_setpoint(names: list[str], X: Floats, moves: Floats) -> Culprit:
    """Name a sensor that stood still but for the move. Nothing but that coincidence can tell its effect."""
    ratios = np.abs(moves) / np.maximum(X.std(axis=0), 1e-9 * np.abs(moves) + 1e-300)
    return _described(names[ratios.argmax()]) if (ratios > _STILL).any() else Culprit()


def feature_in_words(name: str) -> str:
    """Describe a column, such as `pressure[etch 44-50%]` or `mean of pressure[etch]`."""
    sensor, step, statistic = Feature.parse(name)
    if statistic in PARTS:
        return f"{sensor}[{f'{step} {share_of(statistic)}'.strip()}]"
    place = f"{sensor or 'recipe step'}[{step}]" if step else sensor or "run"
    return place if statistic == "value" else f"{statistic.replace('_', ' ')} of {place}"


def _described(name: str) -> Culprit:
    feature = Feature.parse(name)
    return Culprit(feature.sensor or "step duration", feature.step, name)
