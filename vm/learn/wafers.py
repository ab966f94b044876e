"""Wafers as the models see them: sensor features, and a place in the process order."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from pandas.util import hash_array

from vm.learn.arrays import Floats, Ints, Mask


@dataclass(frozen=True)
class Wafers:
    """Row-aligned arrays. Labels are integer codes that mean the same from one call to the next."""

    X: Floats  # NaN where a reading is missing
    name: Ints
    time: Floats  # in any unit; all equal where the order is unknown
    tool: Ints
    context: Ints
    lot: Ints
    era: Ints  # changes with each known break in a tool's behaviour, such as maintenance

    @classmethod
    def of(cls, X: Floats, time: ArrayLike | None = None, **labels: ArrayLike | None) -> Self:
        """Wrap `X`. A label that is left out is the same for all wafers, except `name`: the row number."""
        given = {"name": np.arange(len(X))} | {
            key: value for key, value in labels.items() if value is not None
        }
        codes = {
            key: code(given.get(key, np.zeros(len(X)))) for key in ("name", "tool", "context", "lot", "era")
        }
        moments = np.asarray(np.zeros(len(X)) if time is None else time)
        if moments.dtype.kind == "M":
            moments = (moments - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        if any(len(column) != len(X) for column in (moments, *codes.values())):
            raise ValueError("time and labels need one value for each row of X")
        return cls(X=X, time=moments.astype(float), **codes)

    @cached_property
    def regime(self) -> Ints:
        """One tool running one context."""
        return combine(self.tool, self.context)

    def __len__(self) -> int:
        return len(self.X)

    def __getitem__(self, rows: Ints | Mask) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __add__(self, other: Self) -> Self:
        pairs = ((getattr(self, field.name), getattr(other, field.name)) for field in fields(self))
        return type(self)(*map(np.concatenate, pairs))


@dataclass(frozen=True)
class Columns:
    """What the features are."""

    sensor: Ints  # a code for the sensor behind each
    is_level: Mask  # whether it is the sensor's typical reading, rather than a spread, a count or an extreme


def code(labels: ArrayLike) -> Ints:
    """A stable integer for each label."""
    return np.asarray(hash_array(np.asarray(labels, dtype=object)).view(np.intp))


def combine(first: Ints, second: Ints) -> Ints:
    """A code for each pair of codes."""
    return first * 1_000_003 + second


def members(labels: Ints) -> dict[int, Ints]:
    """The rows of each label, in ascending order."""
    order = np.argsort(labels, kind="stable")
    unique, starts = np.unique(labels[order], return_index=True)
    return dict(zip(unique.tolist(), np.split(order, starts[1:]), strict=False))
