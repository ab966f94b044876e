"""The shapes of a run's traces and the gains of its running totals, packed into one text cell.

As columns they would triple the width of the runs table, and slow down everything that reads it. A cell is a
line of JSON, `[steps, sensors]`, and then base64 of little-endian 32-bit floats: the `PARTS` of each step and
sensor, followed by each sensor's gain.
"""

import base64
import json
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from vm.schemas.names import Feature

SHAPES = Feature("", "", "shapes").name  # the column
GAIN = "gain"
PARTS = tuple(f"part {number:02}" for number in range(16))  # the means over equal shares of a recipe step


def pack(steps: Sequence[str], sensors: Sequence[str], parts: np.ndarray, gains: np.ndarray) -> str:
    """Return one run's cell, given its `parts` as steps x sensors x parts."""
    numbers = parts.astype("<f4").tobytes() + gains.astype("<f4").tobytes()
    return f"{_header(tuple(steps), tuple(sensors))}\n{base64.b64encode(numbers).decode()}"


def unpack(cells: Sequence[object]) -> Iterator[tuple[np.ndarray, tuple[str, ...], np.ndarray]]:
    """Yield the rows, the features' names and their values, for each set of cells with one header."""
    bodies: dict[str, dict[int, bytes]] = {}
    for row, cell in enumerate(cells):
        if isinstance(cell, str):
            header, _, body = cell.partition("\n")
            bodies.setdefault(header, {})[row] = base64.b64decode(body)
    for header, rows in bodies.items():
        yield (
            np.array(list(rows)),
            _names(header),
            np.frombuffer(b"".join(rows.values()), "<f4").reshape(len(rows), -1),
        )


def share_of(part: str) -> str:
    """Return the share of its recipe step that a part covers, such as `44-50%`."""
    number = PARTS.index(part)
    return f"{number / len(PARTS) * 100:.0f}-{(number + 1) / len(PARTS):.0%}"


@lru_cache(maxsize=256)
def _header(steps: tuple[str, ...], sensors: tuple[str, ...]) -> str:
    return json.dumps([steps, sensors])


@lru_cache(maxsize=256)
def _names(header: str) -> tuple[str, ...]:
    steps, sensors = json.loads(header)
    parts = (Feature(sensor, step, part).name for step in steps for sensor in sensors for part in PARTS)
    return (*parts, *(Feature(sensor, "", GAIN).name for sensor in sensors))
