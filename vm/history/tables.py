"""Tables of numbers that gain rows without being copied, as a list does.

A window's tables hold up to a hundred megabytes, and mostly the next window only adds a few runs. So a table
is the start of a larger buffer. No row is given out twice, and so no earlier table ever changes.
"""

import numpy as np
from numpy.typing import DTypeLike

_SPARE_ROWS = 500
_UNUSED = np.inf  # fills the spare rows; no run has it in every column


def blank(rows: int, columns: int, dtype: DTypeLike) -> np.ndarray:
    """Return a table of NaN, with room for more rows."""
    buffer = np.full((rows + _SPARE_ROWS, columns), np.nan, dtype)
    buffer[rows:] = _UNUSED
    return buffer[:rows]


def extended(table: np.ndarray, rows: int) -> np.ndarray:
    """Return the table with NaN added up to so many rows. The two share the first rows if there is room."""
    buffer = table.base
    if (
        isinstance(buffer, np.ndarray)
        and _is_start_of(table, buffer)
        and rows <= len(buffer)
        and (buffer[len(table) : rows] == _UNUSED).all()
    ):
        buffer[len(table) : rows] = np.nan
        return buffer[:rows]
    longer = blank(rows, table.shape[1], table.dtype)
    longer[: len(table)] = table
    return longer


def are_same(a: np.ndarray, b: np.ndarray) -> bool:
    """Return whether two tables are the same bit for bit, NaN included."""
    bits = f"i{a.itemsize}"
    return a.shape == b.shape and (_is_start_of(a, b) or np.array_equal(a.view(bits), b.view(bits)))


def _is_start_of(table: np.ndarray, buffer: np.ndarray) -> bool:
    return table.__array_interface__ == buffer[: len(table)].__array_interface__
