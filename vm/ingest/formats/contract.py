"""The pandera contract that a table's cells must meet once they are read as ids, times and numbers.

Reading coerces nothing: a cell that is no time is null, and one that is no number is NaN. What fails
here is what is set aside.
"""

import copy
from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime, timedelta
from functools import cache, partial

import pandera.polars as pa
import polars as pl
from pandera.config import ValidationDepth, config_context
from pandera.errors import SchemaErrorReason, SchemaErrors

from vm.config.sources import Source
from vm.errors import ConfigError
from vm.ingest.formats.epochs import INSTANT

# A rule for each column, by its name in the files. Columns of one kind share a rule.
Contract = dict[str, pa.Column]

WRONG_TYPE, OUT_OF_RANGE = "dtype", "in_range"
UNREADABLE, FUTURE, STRAY = "is_readable", "is_not_in_the_future", "is_near_the_other_rows"
# Instruments report an overflow as 9.9e37 or the largest 32-bit float.
OVERFLOW = 1e30
_CLOCK_SLACK = timedelta(days=1)  # a wrong time zone is no reason to lose rows
STRAY_SHARE = 0.2  # a larger share of rows far from the rest is another campaign, not a wrong clock
_CELLS = "cells"

IDENTIFIER = pa.Column(pl.String, description="An id, as text. Every row has one.")
LABEL = pa.Column(pl.String, nullable=True, description="A label, as text.")
DATE_OR_CLOCK = pa.Column(description="One of the two columns that together give the time.")


@cache
def number(lower: float = -OVERFLOW, upper: float = OVERFLOW) -> pa.Column:
    lower, upper = max(lower, -OVERFLOW), min(upper, OVERFLOW)
    if lower > upper:
        raise ConfigError(f"limits: those of one column contradict each other, from {lower:g} to {upper:g}.")
    is_possible = pa.Check.in_range(
        lower, upper, include_min=lower > -OVERFLOW, include_max=upper < OVERFLOW, n_failure_cases=1
    )
    description = "A number. Blanks and the config's `missing` codes are null."
    return pa.Column(pl.Float64, is_possible, nullable=True, required=False, description=description)


@cache
def instant(
    *, is_optional: bool = False, is_planned: bool = False, max_gap: timedelta | None = None
) -> pa.Column:
    """Return the rule for a column of times.

    With `is_planned`, a time may lie in the future. With `max_gap`, none may lie that far before the rest of
    its file.
    """
    checks = {}
    description = "A date and time"
    if is_optional:
        checks[UNREADABLE] = lambda data: data.lazyframe.select(
            pl.col(_CELLS).is_not_null() | ~pl.col("is_written")
        )
    if not is_planned:
        checks[FUTURE] = lambda data: data.lazyframe.select(
            pl.col(_CELLS) <= datetime.now(UTC) + _CLOCK_SLACK
        )
        description += ", not in the future"
    if max_gap:
        checks[STRAY] = partial(_is_near, max_gap=max_gap)
        description += f", and not over {max_gap / timedelta(days=1):g} days before the rest of its file"
    rules = [pa.Check(check, name=name, n_failure_cases=1) for name, check in checks.items()]
    return pa.Column(INSTANT, rules, nullable=is_optional, description=f"{description}.")


def of_table(
    source: Source, labels: Iterable[str], identifiers: Collection[str], time: pa.Column
) -> Contract:
    """Return the rules for a table's labels and times."""
    times = dict.fromkeys(source.time_columns, time if len(source.time_columns) == 1 else DATE_OR_CLOCK)
    return {name: IDENTIFIER if name in identifiers else LABEL for name in labels} | times


def breaches(rule: pa.Column, cells: pl.Series, **beside: pl.Series) -> dict[str, pl.Series]:
    """Return, for every check that fails, which cells fail it. `beside` has what else the checks need."""
    rows = pl.DataFrame({_CELLS: cells, **beside})
    try:
        # pandera's environment variables must not switch the checks off.
        with config_context(True, ValidationDepth.SCHEMA_AND_DATA, use_narwhals_backend=False):
            rule.set_name(_CELLS).validate(rows, lazy=True)
    except SchemaErrors as errors:
        failures = errors.schema_errors
        if any(error.reason_code == SchemaErrorReason.WRONG_DATATYPE for error in failures):
            return {WRONG_TYPE: pl.repeat(True, len(cells), eager=True)}
        if any(error.reason_code == SchemaErrorReason.CHECK_ERROR for error in failures):
            raise
        return {
            getattr(error.check, "name", error.check): ~error.check_output.to_series() for error in failures
        }
    return {}


def as_schema(contract: Mapping[str, pa.Column], name: str) -> pa.DataFrameSchema:
    """Return the contract as pandera can save it, with a time's checks only in its description."""
    columns = {}
    for column, rule in contract.items():
        # polars would take such a name for a pattern.
        is_pattern = column == "*" or (column.startswith("^") and column.endswith("$"))
        column = f"^{pl.escape_regex(column)}$" if is_pattern else column
        columns[column] = copy.copy(rule)
        columns[column].checks = [copy.copy(check) for check in rule.checks if check.name == OUT_OF_RANGE]
        for check in columns[column].checks:
            check.n_failure_cases = None
    return pa.DataFrameSchema(columns, name=name, description=f"What vm requires of the {name} files.")


def _is_near(data: pa.PolarsData, max_gap: timedelta) -> pl.LazyFrame | bool:
    """Fail the few rows that lie over `max_gap` before the rest of their file, as after a clock's reset."""
    at = pl.col(_CELLS)
    if not data.lazyframe.select(at.max() - at.min() > max_gap).collect().item():
        return True
    ordered = at.drop_nulls().sort()
    is_after_strays = (ordered.diff() > max_gap) & (ordered.cum_count() - 1 <= STRAY_SHARE * at.count())
    return data.lazyframe.select(at >= ordered.filter(is_after_strays).max().over("source"))
