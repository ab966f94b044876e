"""The sensors' levels, which are what the checks watch. A sensor's other statistics are noisier."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from threading import Lock
from typing import Any, Self, TypeVar, cast

import numpy as np
from cachetools import LRUCache, cached

from vm.history.window import Window
from vm.learn.arrays import Floats, Ints, Mask, members
from vm.schemas.names import Feature, matches
from vm.store.lookup import as_indexer

_JITTER = 1e-9  # relative differences below this are rounding
_MOST_CACHED = 64  # results of a function; a service has a few for each of its steps

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class SensorLevels:
    """Runs in process order, with a column for each sensor and step."""

    values: Floats
    sensors: np.ndarray  # the name behind each column
    regime: Ints

    @classmethod
    def of(cls, window: Window) -> Self:
        columns, sensors = _levels_among(window.basics.columns, window.controls)
        return cls(window.basics.X[:, as_indexer(columns)], sensors, window.regime)

    def __getitem__(self, rows: Ints) -> Self:
        return type(self)(self.values[rows], self.sensors, self.regime[rows])

    def select(self, columns: Ints) -> Self:
        return type(self)(self.values.take(columns, axis=1), self.sensors[columns], self.regime)

    def since(self, rows: Ints, margin: int | None = None) -> tuple[Self, Ints]:
        """Return the regimes of `rows`, whole or from `margin` runs before them, and the rows' places."""
        kept = []
        carried = {}
        for peers in self.regimes:
            if len(wanted := rows[self.regime[rows] == self.regime[peers[0]]]):
                first = 0 if margin is None else max(int(peers.searchsorted(wanted.min())) - margin, 0)
                kept.append(peers[first:])
                if first and len(gaps := np.flatnonzero(np.isnan(self.values[peers[first]]))):
                    carried[peers[first]] = gaps, _last_read(self.values[np.ix_(peers[:first], gaps)])
        chosen = np.sort(np.concatenate(kept))
        near = self[chosen]
        for row, (gaps, readings) in carried.items():  # so that `filled` does not depend on the margin
            near.values[chosen.searchsorted(row), gaps] = readings
        return near, chosen.searchsorted(rows)

    @cached_property
    def regimes(self) -> list[Ints]:
        """The rows of each regime."""
        return list(members(self.regime).values())

    @cached_property
    def filled(self) -> Floats:
        """The values, with each gap filled by the last reading in its regime, or else the first."""
        if not np.isnan(self.values).any():
            return self.values
        filled = self.values.copy()
        for rows in self.regimes:
            is_read = ~np.isnan(filled[rows])
            last = np.maximum.accumulate(np.arange(len(rows))[:, None] * is_read)
            filled[rows] = np.take_along_axis(filled[rows], np.maximum(last, is_read.argmax(axis=0)), 0)
        return filled

    @cached_property
    def moves(self) -> Floats:
        """The sign of each reading's change since the run before in its regime."""
        moves = np.zeros(self.values.shape)
        for rows in self.regimes:
            moves[rows[1:]] = np.sign(difference(self.filled[rows[1:]], self.filled[rows[:-1]]))
        return np.nan_to_num(moves, copy=False)

    @cached_property
    def is_counter(self) -> Mask:
        """The columns that nearly always move one way, as wear does. Noise falls as often as it rises."""
        lean = np.abs(self.moves.sum(axis=0))
        count = np.count_nonzero(self.moves, axis=0)
        return np.asarray(lean > np.maximum(count / 2, 2 * np.sqrt(count)))


@lru_cache(maxsize=64)
def _levels_among(names: tuple[str, ...], controls: tuple[str, ...]) -> tuple[Ints, np.ndarray]:
    """Return the places and the sensors of the levels. A control is meant to move, and is not watched."""
    features = [Feature.parse(name) for name in names]
    columns = np.flatnonzero(
        [feature.is_level and not matches(feature.sensor, controls) for feature in features]
    )
    return columns, np.array([features[column].sensor for column in columns], dtype=object)


def _last_read(values: Floats) -> Floats:
    return np.asarray(values[::-1][np.isnan(values[::-1]).argmin(axis=0), np.arange(values.shape[1])])


def difference(values: Floats, reference: Floats) -> Floats:
    """Subtract, giving exactly 0 where the two differ by rounding alone."""
    change = values - reference
    return np.where(np.abs(change) <= _JITTER * np.abs(reference), 0.0, change)


def cached_by_content(function: _Function) -> _Function:
    """Cache a pure function of arrays. A step's targets and successive runs mostly share their limits."""
    return cast(_Function, cached(LRUCache(_MOST_CACHED), key=_digest, lock=Lock())(function))


def _digest(*arrays: np.ndarray) -> bytes:
    digest = hashlib.sha1(repr([(array.shape, array.dtype.str) for array in arrays]).encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array).ravel().data)
    return digest.digest()
