"""Looking up text and keys among very many values. pandas would convert them one by one."""

from collections.abc import Iterable, Sequence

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
    places = pc.index_in(_as_arrow(texts), value_set=_as_arrow(choices))
    return np.asarray(pc.coalesce(places, _NOWHERE), dtype=np.intp)


def has_key_of(rows: pd.DataFrame, others: pd.DataFrame, key: Sequence[str]) -> NDArray[np.bool_]:
    """Mark the rows that agree with one of the `others` in all the columns of `key`."""
    codes = np.zeros(len(rows) + len(others), np.intp)
    for name in key:
        values = pd.concat([rows[name], others[name]], ignore_index=True).array
        codes = pd.factorize(codes * len(codes) + values.factorize(use_na_sentinel=False)[0])[0]
    return np.isin(codes[: len(rows)], codes[len(rows) :], kind="table")


def factorized(texts: pd.Series) -> tuple[NDArray[np.intp], list[str]]:
    """Return each text's place among the distinct ones, and those in sorted order. None may be missing."""
    cells = _as_arrow(texts)
    encoded = (cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells).dictionary_encode()
    names = encoded.dictionary.to_numpy(zero_copy_only=False)
    order = names.argsort()
    return order.argsort().take(encoded.indices.to_numpy()), names[order].tolist()


def as_indexer(places: NDArray[np.intp]) -> NDArray[np.intp] | slice:
    """Return consecutive places as a slice, which picks them from a table without copying anything."""
    if len(places) and (np.diff(places) == 1).all():
        return slice(places[0], places[-1] + 1)
    return places


def _as_arrow(texts: Iterable[str]) -> pa.Array:
    if not hasattr(texts, "dtype"):
        return pa.array(list(texts), pa.large_string(), from_pandas=True)
    cells = getattr(texts, "array", texts)
    return pa.array(cells if isinstance(cells, pd.arrays.ArrowStringArray) else pd.array(cells, dtype="str"))
