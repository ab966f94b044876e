"""One definition per table gives its contract, its Parquet schema and its place in the store."""

import sys
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd
import pandera.pandas as pa

TIME = "datetime64[us, UTC]"


def column(dtype: str, description: str, *checks: pa.Check, nullable: bool = False) -> pa.Column:
    """Describe a column. Nothing is coerced: pandera's coercions lose zeros and time zones silently."""
    return pa.Column(dtype, list(checks), nullable=nullable, description=description)


def one_of(*values: str) -> pa.Check:
    return pa.Check.isin(values, n_failure_cases=10)


def finite() -> pa.Check:
    return pa.Check.in_range(-sys.float_info.max, sys.float_info.max, n_failure_cases=10)


@dataclass(frozen=True, eq=False)
class Table:
    """A stored table. `key` identifies a row; `week_of` names the time that picks the row's file."""

    name: str
    description: str
    columns: dict[str, pa.Column]
    key: tuple[str, ...]
    week_of: str | None = None

    @cached_property
    def contract(self) -> pa.DataFrameSchema:
        return pa.DataFrameSchema(
            self.columns, unique=list(self.key), name=self.name, description=self.description
        )

    @cached_property
    def dtypes(self) -> dict[str, Any]:
        return {name: "str" if "str" in str(c.dtype) else str(c.dtype) for name, c in self.columns.items()}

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
