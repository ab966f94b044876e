"""Array types, and tables of row-aligned arrays."""

from collections.abc import Callable
from dataclasses import dataclass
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
        return self._map(lambda array: array[rows])

    def __add__(self, other: Self) -> Self:
        return self._map(lambda *arrays: np.concatenate(arrays), other)

    @property
    def _names(self) -> tuple[str, ...]:
        return self.__match_args__  # the fields' names, which `dataclasses.fields` would look up each time

    def _map(self, function: Callable[..., Any], *others: Self) -> Self:
        def apply(first: Any, *rest: Any) -> Any:
            if isinstance(first, Rows):
                return first._map(function, *rest)
            if isinstance(first, dict):
                return {key: function(first[key], *(other[key] for other in rest)) for key in first}
            return function(first, *rest)

        tables = (self, *others)
        return type(self)(*(apply(*(getattr(t, name) for t in tables)) for name in self._names))


def evenly(count: int, most: int) -> Ints:
    """Return up to `most` positions spread over `count`: a sample that needs no seed."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)
