"""Looking up text among very many values. pandas would convert them one by one."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_NOWHERE = pa.scalar(-1, pa.int32())


def is_in(texts: pd.Series | pd.Index, choices: Iterable[str]) -> NDArray[np.bool_]:
    """Mark the texts that are among the `choices`. `Series.isin` takes ten seconds for a million."""
    return places_in(texts, choices) >= 0


def places_in(texts: pd.Series | pd.Index, choices: Iterable[str]) -> NDArray[np.intp]:
    """Return each text's first place among the `choices`, or -1."""
    listed = choices if hasattr(choices, "dtype") else list(choices)
    places = pc.index_in(_as_arrow(texts), value_set=_as_arrow(listed))
    return np.asarray(pc.coalesce(places, _NOWHERE), dtype=np.intp)


def factorized(texts: pd.Series) -> tuple[NDArray[np.intp], list[str]]:
    """Return each text's place among the distinct ones, and those in sorted order. None may be missing."""
    codes, distinct = texts.array.factorize()
    names = distinct.to_numpy()
    order = names.argsort()
    return order.argsort()[codes], names[order].tolist()


def _as_arrow(texts: Iterable[str]) -> pa.Array:
    cells = getattr(texts, "array", texts)
    return pa.array(cells if isinstance(cells, pd.arrays.ArrowStringArray) else pd.array(cells, dtype="str"))
