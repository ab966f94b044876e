"""Array types."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Mask = NDArray[np.bool_]


def evenly(count: int, most: int) -> Ints:
    """Up to `most` positions spread over `count`: a sample that needs no seed."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)
