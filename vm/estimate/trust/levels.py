"""The sensors' levels, which are what the checks watch. A sensor's other statistics are noisier."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from vm.history.window import Window
from vm.learn.arrays import Floats, Ints, Mask
from vm.schemas.names import Feature

_JITTER = 1e-9  # relative differences below this are rounding


@dataclass(frozen=True)
class SensorLevels:
    """Runs in process order, with a column for each sensor and step."""

    values: Floats
    sensors: np.ndarray  # the name behind each column
    regime: Ints

    @classmethod
    def of(cls, window: Window) -> Self:
        features = [Feature.parse(name) for name in window.columns]
        columns = [column for column, feature in enumerate(features) if feature.is_level]
        sensors = np.array([features[column].sensor for column in columns], dtype=object)
        return cls(window.X[:, columns], sensors, window.regime)

    def __getitem__(self, rows: Ints) -> Self:
        """Every regime must keep a run, so that regimes keep their numbers."""
        return type(self)(self.values[rows], self.sensors, self.regime[rows])

    @cached_property
    def regimes(self) -> list[Ints]:
        """The rows of each."""
        return list(pd.Series(self.regime).groupby(self.regime).indices.values())

    @cached_property
    def filled(self) -> Floats:
        """A missing reading is the last one in its regime, or else the first."""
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
        lean, count = np.abs(self.moves.sum(axis=0)), np.count_nonzero(self.moves, axis=0)
        return np.asarray(lean > np.maximum(count / 2, 2 * np.sqrt(count)))


def difference(values: Floats, reference: Floats) -> Floats:
    """Exactly 0 where the two differ by rounding alone."""
    change = values - reference
    return np.where(np.abs(change) <= _JITTER * np.abs(reference), 0.0, change)
