"""One definition per table gives its contract, its Parquet schema and its place in the store."""

import sys
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

if TYPE_CHECKING:
    from pandera.pandas import DataFrameSchema

TIME = "datetime64[us, UTC]"


class Column(NamedTuple):
    dtype: str
    description: str
    one_of: tuple[str, ...] = ()
    finite: bool = False
    nullable: bool = False


@dataclass(frozen=True, eq=False)
class Table:
    """A stored table. `key` identifies a row; `week_of` names the time that picks the row's file."""

    name: str
    description: str
    columns: dict[str, Column]
    key: tuple[str, ...]
    week_of: str | None = None

    @cached_property
    def contract(self) -> "DataFrameSchema":
        """Nothing is coerced: pandera's coercions lose zeros and time zones silently."""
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

    def validate(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return the rows, fixed columns first and in their stored types, or raise if the contract breaks."""
        fixed = rows[list(self.columns)].astype(self.dtypes).reset_index(drop=True)
        self.contract.validate(fixed, inplace=True)
        others = rows.drop(columns=list(self.columns)).reset_index(drop=True)
        return pd.concat([fixed, others], axis=1) if others.shape[1] else fixed
