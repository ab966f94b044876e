"""One definition per table gives its contract, its Parquet schema and its place in the store."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from pandera.pandas import DataFrameSchema

TIME = "datetime64[us, UTC]"
# Why a fact is out of use: its file gives another value, or none; or the settings read it otherwise, or not.
CORRECTED, WITHDRAWN, REREAD, LEFT_OUT = "corrected", "withdrawn", "read again", "left out"

# What each stored type is made from without loss, as pandas infers it.
_LOSSLESS = {
    "str": ("string",),
    "int64": ("integer",),
    "float64": ("floating", "integer", "mixed-integer-float"),
    "bool": ("boolean",),
    TIME: ("datetime64", "datetime"),
}


class Column(NamedTuple):
    dtype: str
    description: str
    one_of: tuple[str, ...] = ()
    finite: bool = False
    nullable: bool = False
    default: object = None  # for files written before the column was; text is otherwise empty


@dataclass(frozen=True, eq=False)
class Table:
    """A stored table. `key` identifies a row; `week_of` names the time that picks the row's file.

    A derived table can be worked out again from the others, which are the record.
    """

    name: str
    description: str
    columns: dict[str, Column]
    key: tuple[str, ...]
    week_of: str | None = None
    is_derived: bool = False

    @cached_property
    def retired(self) -> "Table":
        """Where this table's rows go when they are taken out of use."""
        columns = {
            "retired_at": Column(TIME, "When it was taken out of use."),
            "retired_in": Column("int64", "The number of the intake that did so.", default=0),
            "cause": Column("str", "Why.", one_of=(CORRECTED, WITHDRAWN, REREAD, LEFT_OUT)),
            "settings": Column("str", "A digest of the settings under which it was in use until then."),
        }
        description = f"Rows of {self.name} that are out of use, each as it stood."
        return Table(
            f"retired_{self.name}",
            description,
            self.columns | columns,
            (*self.key, "retired_at"),
            self.week_of,
        )

    @cached_property
    def contract(self) -> "DataFrameSchema":
        import pandera.pandas as pa  # it is slow to import, and a reader of the store has no use for it

        def checked(column: Column) -> pa.Column:
            checks = [pa.Check.isin(column.one_of, n_failure_cases=10)] if column.one_of else []
            if column.finite:
                checks.append(pa.Check.in_range(-sys.float_info.max, sys.float_info.max, n_failure_cases=10))
            return pa.Column(column.dtype, checks, nullable=column.nullable, description=column.description)

        columns = {name: checked(column) for name, column in self.columns.items()}
        return pa.DataFrameSchema(
            columns, unique=list(self.key), name=self.name, description=self.description
        )

    @cached_property
    def dtypes(self) -> dict[str, str]:
        return {name: column.dtype for name, column in self.columns.items()}

    def empty(self) -> pd.DataFrame:
        return self._empty.copy(deep=False)

    @cached_property
    def _empty(self) -> pd.DataFrame:
        return pd.DataFrame({name: pd.Series(dtype=dtype) for name, dtype in self.dtypes.items()})

    def completed(self, rows: pd.DataFrame, names: Sequence[str] | None = None) -> pd.DataFrame:
        """Return an older file's rows, with the columns that the table has gained since."""
        added = {}
        for name in sorted((self.columns.keys() & (names or self.columns)) - set(rows.columns)):
            column = self.columns[name]
            is_empty_text = column.default is None and column.dtype == "str" and not column.nullable
            added[name] = pd.Series("" if is_empty_text else column.default, rows.index, column.dtype)
        return pd.concat([rows, pd.DataFrame(added)], axis=1) if added else rows

    def typed(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return the rows, fixed columns first and in their stored types.

        A type is changed only where no value can be: 2.7 does not become 2, nor "False" true.
        """
        rows = rows.reset_index(drop=True)
        fixed = columns_of(rows, self.columns)
        for name, found, dtype in zip(self.columns, fixed.dtypes, self._empty.dtypes, strict=True):
            if found != dtype:
                fixed[name] = _stored(fixed[name], self.dtypes[name])
        if rows.shape[1] == fixed.shape[1]:
            return fixed
        return pd.concat([fixed, rows.drop(columns=list(self.columns))], axis=1)

    def validate(self, *batches: pd.DataFrame) -> pd.DataFrame:
        """Return the rows as `typed`, or raise with every breach of the contract.

        A batch may replace the rows of an earlier one, but not repeat a key of its own.
        """
        rows = self.typed(pd.concat(batches))
        if len(batches) > 1:
            keys = rows[list(self.key)]
            batch = np.repeat(np.arange(len(batches)), list(map(len, batches)))
            rows = rows[~keys.duplicated(keep="last") | keys.assign(_batch=batch).duplicated(keep=False)]
        self.contract.validate(rows.iloc[:, : len(self.columns)], inplace=True, lazy=True)
        return rows


def columns_of(rows: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """Return `rows[names]`, where no name is there twice. Taking them by place takes half as long."""
    present, wanted = rows.columns.tolist(), list(names)
    if wanted == present:
        return rows.copy(deep=False)
    places = {name: place for place, name in enumerate(present)}
    return rows.take([places[name] for name in wanted], axis=1)


def ticks_of(times: pd.Series) -> np.ndarray:
    """Return stored times as microseconds since 1970. One that is missing comes before all others."""
    return np.asarray(times.to_numpy("datetime64[us]").view(np.int64))


def in_retired_order(retired: pd.DataFrame) -> pd.DataFrame:
    """Return retired rows in the order in which they left use, even if a clock was wrong meanwhile."""
    return retired.sort_values(["retired_in", "retired_at"])


def _stored(values: pd.Series, dtype: str) -> pd.Series:
    if values.isna().all():
        return values if len(values) and dtype in ("int64", "bool") else pd.Series(None, values.index, dtype)
    return values.astype(dtype) if pd.api.types.infer_dtype(values) in _LOSSLESS[dtype] else values
