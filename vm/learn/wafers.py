"""Wafers as the models see them: sensor features, and a place in the process order."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.util import hash_array

from vm.learn.arrays import Floats, Ints, Mask, Rows
from vm.learn.features.chain import Chain


@dataclass(frozen=True)
class Wafers(Rows):
    """Sensor features and labels. A label is an integer code that means the same in every call."""

    X: Floats  # NaN where a reading is missing
    name: Ints
    time: Floats  # in any unit; all equal where the order is unknown
    tool: Ints
    context: Ints
    lot: Ints
    era: Ints  # changes with each known break in a tool's behaviour, such as maintenance
    categories: Ints  # (wafers, text columns)

    @classmethod
    def of(
        cls,
        X: Floats,
        time: ArrayLike | None = None,
        categories: Ints | None = None,
        **labels: ArrayLike | None,
    ) -> Self:
        """Wrap `X`. A label that is left out is the same for all wafers, except `name`: the row number."""
        given = {"name": np.arange(len(X))} | {key: got for key, got in labels.items() if got is not None}
        codes = dict.fromkeys(("tool", "context", "lot", "era"), code([0.0]).repeat(len(X)))
        codes |= {key: code(values) for key, values in given.items()}
        moments = np.asarray(np.zeros(len(X)) if time is None else time, dtype=float)
        if any(len(column) != len(X) for column in (moments, *codes.values())):
            raise ValueError("time and labels need one value for each row of X")
        categories = np.zeros((len(X), 0), np.intp) if categories is None else categories
        return cls(X=X, time=moments, categories=categories, **codes)

    @cached_property
    def regime(self) -> Ints:
        """A code for each wafer's regime: one tool running one context."""
        return combine(self.tool, self.context)

    @cached_property
    def tool_chain(self) -> Chain:
        """The wafers in the order of each tool."""
        return Chain(self.time, self.tool)

    @cached_property
    def regime_chain(self) -> Chain:
        """The wafers in the order of each regime."""
        return Chain(self.time, self.regime)


@dataclass(frozen=True)
class Columns:
    """What the features are."""

    sensor: Ints  # a code for the sensor behind each
    is_level: Mask  # whether it is the sensor's mean or only value, rather than a spread or an extreme
    # A code for the trace that it is a part of, or 0.
    trace: Ints = field(default_factory=lambda: np.zeros(0, np.intp))
    # Whether a straight line is expected in it.
    is_linear: Mask = field(default_factory=lambda: np.zeros(0, bool))
    # Whether its sensor may be set from the measurements.
    is_control: Mask = field(default_factory=lambda: np.zeros(0, bool))
    nominal: int | None = None  # the column with the value that the target is meant to have
    # For a linear column that is itself an estimate, the column with its standard error.
    errors: dict[int, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("trace", "is_linear", "is_control"):  # one that is left out holds for no column
            if not len(given := getattr(self, name)):
                object.__setattr__(self, name, np.zeros(len(self.sensor), given.dtype))


def code(labels: ArrayLike) -> Ints:
    """Return a stable integer for each label."""
    if isinstance(labels, pd.Series):
        places, distinct = labels.array.factorize(use_na_sentinel=False)
    else:
        places, distinct = pd.factorize(np.asarray(labels, dtype=object), use_na_sentinel=False)
    hashes = hash_array(np.asarray(distinct, dtype=object), categorize=False)
    return np.asarray(hashes.view(np.intp)[places])


def combine(first: Ints, second: Ints) -> Ints:
    """Return a code for each pair of codes."""
    return first * 1_000_003 + second
