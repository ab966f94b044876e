"""Array types, and tables of row-aligned arrays."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Ints = NDArray[np.intp]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Rows:
    """Each field has a row per wafer: an array, a dict of arrays, or other `Rows`."""

    def __len__(self) -> int:
        return len(getattr(self, self._names[0]))

    def __getitem__(self, rows: Ints | Mask | slice) -> Self:
        fields = (getattr(self, name) for name in self._names)
        return type(self)(*[_rows_of(field, rows) for field in fields])

    def __add__(self, other: Self) -> Self:
        return type(self)(*[_joined(getattr(self, name), getattr(other, name)) for name in self._names])

    @property
    def _names(self) -> tuple[str, ...]:
        return self.__match_args__  # the fields' names, which `dataclasses.fields` would look up each time


def _rows_of(field: Any, rows: Ints | Mask | slice) -> Any:
    return {key: array[rows] for key, array in field.items()} if isinstance(field, dict) else field[rows]


def _joined(first: Any, second: Any) -> Any:
    if isinstance(first, dict):
        return {key: np.concatenate([array, second[key]]) for key, array in first.items()}
    return first + second if isinstance(first, Rows) else np.concatenate([first, second])


def evenly(count: int, most: int) -> Ints:
    """Return up to `most` positions spread over `count`: a sample that needs no seed."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)


def members(labels: Ints) -> dict[int, Ints]:
    """Return the rows of each label, in ascending order."""
    order = np.argsort(labels, kind="stable")
    ordered = labels[order]
    bounds = [0, *(np.flatnonzero(ordered[1:] != ordered[:-1]) + 1).tolist(), len(labels)]
    return {ordered[start].item(): order[start:end] for start, end in pairwise(bounds) if start < end}
