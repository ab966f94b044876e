"""Many process steps at a glance, a row for each step and target, worst first."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from math import isnan, nan
from pathlib import Path
from typing import Any

import pandas as pd

from vm.config import load_config
from vm.errors import VmError
from vm.processes import in_processes
from vm.results.alerts import Alert
from vm.results.estimates import open_store
from vm.results.fitness import Fitness
from vm.results.status import Status, read_status

__all__ = ["Row", "broken_row", "read_steps", "rows_of", "worst_first"]


@dataclass(frozen=True)
class Row:
    step: str
    target: str = ""
    age: pd.Timedelta | None = None  # of the newest run
    fitness: Fitness = field(default_factory=Fitness)
    coverage: float = nan
    verdict: str = ""
    at_risk: int | None = None  # in the last seven days of runs; None without a spec
    alerts: list[Alert] = field(default_factory=list)  # conditions only
    error: str = ""  # why the step could not be read
    link: str = ""

    @property
    def age_in_words(self) -> str:
        if self.age is None:
            return ""
        hours = self.age / pd.Timedelta(hours=1)
        if hours < 1:
            return f"{hours * 60:.0f} min"
        return f"{hours:.0f} h" if hours < 48 else f"{hours / 24:,.0f} d"


def read_steps(paths: Sequence[Path], now: pd.Timestamp) -> tuple[list[Row], list[dict[str, Any]]]:
    """Return the overview's rows, and each step's figures as `vm status --json` prints them."""
    rows, figures = zip(*in_processes(partial(_read_step, now=now), paths), strict=True)
    return worst_first(list(chain(*rows))), list(figures)


def _read_step(path: Path, now: pd.Timestamp) -> tuple[list[Row], dict[str, Any]]:
    name = str(path)
    try:
        name = (config := load_config(path)).name
        status = read_status(config, open_store(config), now)
    except (VmError, OSError) as error:
        alert = {"kind": "broken", "message": str(error)}
        return [broken_row(name, error)], {"name": name, "targets": {}, "alerts": [alert]}
    return rows_of(status, now), status.as_dict()


def rows_of(status: Status, now: pd.Timestamp, link: str = "") -> list[Row]:
    rows = []
    for comparison in status.comparisons:
        target = comparison.target
        rows.append(
            Row(
                step=status.name,
                target=target,
                age=status.newest_run_at and now - status.newest_run_at,
                fitness=status.fitness[target],
                coverage=comparison.evidence.coverage if comparison.evidence else nan,
                verdict=comparison.verdict,
                at_risk=status.count_at_risk(target),
                alerts=status.conditions,
                link=link,
            )
        )
    return rows


def broken_row(step: str, error: Exception) -> Row:
    return Row(step, error=str(error))


def worst_first(rows: list[Row]) -> list[Row]:
    """Sort by broken steps, stale feeds, other alerts, wafers at risk, and then fitness for use."""

    def badness(row: Row) -> tuple[float, ...]:
        is_stale = any(alert.kind == "stale-feed" for alert in row.alerts)
        error = 0 if isnan(row.fitness.error_to_variation) else row.fitness.error_to_variation
        return bool(row.error), is_stale, len(row.alerts), row.at_risk or 0, row.fitness.shortfall, error

    return sorted(rows, key=badness, reverse=True)
