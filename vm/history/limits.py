"""The spec limits that hold for each wafer, and those that look like a mistake."""

from collections.abc import Callable, Iterable, Mapping
from math import inf
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vm.config import Config
from vm.config.specs import Bounds, Rule
from vm.schemas.names import SEPARATOR, fold, matches, shown

__all__ = [
    "SpecLimits",
    "chance_outside",
    "doubts",
    "regime_in_words",
    "spec_limits",
    "spec_nominals",
    "unused_rules",
]

_NEARLY_ALL = 0.8  # of a regime's wafers; no process in production scraps so many
_FEWEST = 5


class SpecLimits(NamedTuple):
    """The limits of some wafers, row for row. A limit that a wafer lacks is infinite."""

    lower: NDArray[np.float64]
    upper: NDArray[np.float64]

    @property
    def is_set(self) -> NDArray[np.bool_]:
        return np.asarray(np.isfinite(self.lower) | np.isfinite(self.upper))

    def excludes(self, values: Any) -> Any:
        """Return whether each wafer's value lies outside. NaN does not."""
        return (values < self.lower) | (values > self.upper)


def chance_outside(estimates: pd.DataFrame | Mapping[str, Any]) -> NDArray[np.float64]:
    """Return the larger of two chances: that the wafer's value is out of spec, and that some site is."""
    return np.asarray(np.fmax(estimates["out_of_spec"], estimates["site_out_of_spec"]), float)


def spec_limits(config: Config, target: str, runs: pd.DataFrame, *, of_sites: bool = False) -> SpecLimits:
    """Return the limits of rows with a `tool` and a `context`. A site without its own has its wafer's."""

    def pair(fitting: list[Bounds]) -> tuple[float, float]:
        pairs = (bounds.pair(of_sites=kind) for kind in (of_sites, False) for bounds in fitting)
        return next(filter(None, pairs), (-inf, inf))

    return SpecLimits(*_by_rule(config, target, runs, pair).T)


def spec_nominals(config: Config, target: str, runs: pd.DataFrame) -> NDArray[np.float64]:
    """Return the nominal that the specs give each row with a `tool` and a `context`, or NaN."""

    def nominal(fitting: list[Bounds]) -> tuple[float]:
        return (next((bounds.nominal for bounds in fitting if bounds.nominal is not None), np.nan),)

    return _by_rule(config, target, runs, nominal)[:, 0]


def _by_rule(
    config: Config, target: str, runs: pd.DataFrame, choose: Callable[[list[Bounds]], tuple[float, ...]]
) -> NDArray[np.float64]:
    """Return for each row what `choose` takes from the rules that fit it, the most specific first."""
    spec = config.specs.get(target)
    default: list[Bounds] = [spec] if spec else []
    if not spec or not spec.by or runs.empty:
        return np.tile(choose(default), (len(runs), 1))
    rules = sorted(spec.by, key=lambda rule: rule.specificity, reverse=True)
    places, regimes = pd.MultiIndex.from_frame(runs[["tool", "context"]]).factorize()
    chosen = [
        choose([*(rule for rule in rules if _fits(config, rule, *regime)), *default]) for regime in regimes
    ]
    return np.asarray(np.array(chosen)[places])


def doubts(config: Config, runs: pd.DataFrame, measurements: pd.DataFrame) -> list[str]:
    """Question the limits that put nearly a whole regime outside. The tables are a window's."""
    found = []
    for target in config.specs:
        rows = measurements[measurements["target"] == target].join(runs[["tool", "context"]], on="row")
        limits = spec_limits(config, target, rows)
        rows = rows.assign(is_outside=limits.excludes(rows["value"]), **limits._asdict())
        regimes = rows.groupby(["tool", "context", "lower", "upper"]).agg(
            wafers=("value", "size"), outside=("is_outside", "sum"), median=("value", "median")
        )
        is_doubtful = (regimes["wafers"] >= _FEWEST) & (regimes["outside"] >= _NEARLY_ALL * regimes["wafers"])
        found += [
            f"{target}: {row.outside:,} of {row.wafers:,} measured wafers"
            f"{_of(config, row.tool, row.context)} lie outside the limits {row.lower:g} to {row.upper:g}, at "
            f"about {row.median:.4g}. If those are wrong for them, add a rule to specs.{target}.by."
            for row in regimes[is_doubtful].reset_index().itertuples()
        ]
    return found


def unused_rules(config: Config, runs: pd.DataFrame, *, spares_tables: bool = False) -> list[str]:
    """Name the rules that fit no run, as a misspelt recipe does not.

    A table of limits often lists products that have yet to run. `spares_tables` passes over one that leaves
    no run without a rule.
    """
    regimes = runs[["tool", "context"]].drop_duplicates().to_numpy()
    found = []
    for target, spec in config.specs.items():
        is_covered = (any(_fits(config, rule, *pair) for rule in spec.by) for pair in regimes)
        if spares_tables and spec.path and all(is_covered):
            continue
        unused = [str(rule) for rule in spec.by if not any(_fits(config, rule, *pair) for pair in regimes)]
        if unused:
            more = f", and {len(unused) - 3:,} more" if len(unused) > 3 else ""
            found.append(f"specs.{target}: no run has {'; '.join(unused[:3])}{more}. Check the spelling.")
    return found


def regime_in_words(config: Config, tool: str, context: str) -> str:
    """Return a name such as "CHAMBER 1 / 2, STAGE A", which is empty without a tool or a context."""
    labels = _labels(config, tool, context)
    return ", ".join(f"{name} {shown(value) or '(blank)'}" for name, value in labels.items())


def _of(config: Config, tool: str, context: str) -> str:
    return f" of {words}" if (words := regime_in_words(config, tool, context)) else ""


def _labels(config: Config, tool: str, context: str) -> dict[str, str]:
    sensors = config.sensors
    contexts = dict(zip(sensors.context, context.split(SEPARATOR), strict=False))
    return ({sensors.tool: tool} if sensors.tool else {}) | contexts


def _fits(config: Config, rule: Rule, tool: str, context: str) -> bool:
    """Return whether a rule names a regime. A route is named as it is shown, or by any chamber on it."""
    labels = {fold(name): value for name, value in _labels(config, tool, context).items()}

    def fits(value: str, patterns: Iterable[str]) -> bool:
        return any(matches(name, patterns) for name in (shown(value), *value.split(SEPARATOR)))

    return all(fits(labels.get(fold(name), ""), patterns) for name, patterns in rule.where.items())
