"""Membership of text among very many values."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray


def is_in(texts: pd.Series | pd.Index, choices: Iterable[str]) -> NDArray[np.bool_]:
    """`Series.isin`, which takes ten seconds for a million choices, as it converts them one by one."""
    listed = choices if hasattr(choices, "dtype") else list(choices)
    cells, wanted = (pa.array(pd.array(side, dtype="str")) for side in (texts, listed))
    return np.asarray(pc.is_in(cells, value_set=wanted), dtype=bool)
