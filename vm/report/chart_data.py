"""The numbers behind the charts and the search, as the page's scripts take them."""

from math import floor, isfinite, log10
from typing import Any

import pandas as pd

from vm.report import accuracy
from vm.report.contents import Contents, Target
from vm.report.levels import levels_of
from vm.report.reasons import MEANINGS
from vm.report.verdict import TONES
from vm.results.conformance import NOT_KNOWN, STATES
from vm.schemas.names import all_shown, shown
from vm.schemas.results import change_in_words

__all__ = ["STATE_BADGES", "data_of", "decimals_of", "newest_runs", "tools_of"]

STATE_BADGES = [{"name": state, "tone": TONES[state]} for state in STATES]  # a row gives its place here
_WAFER = ["key", "processed_at", "estimate", "measured"]
_TREND = [*_WAFER, "number", "lot", "context", "lower", "upper", "trust", "reason", "drivers"]
_STATE = ["state", "is_at_risk", "out_of_spec", "site_out_of_spec", "sites_outside", "other_result"]
_VERSION = ["number", "title", "made_at", "cause", "skipped", "estimate", "lower", "upper"]


def data_of(contents: Contents) -> dict[str, Any]:
    """Return all that the scripts of a step's page need."""
    return {
        "targets": [_charts(contents, target) for target in contents.targets],
        "unestimated": _columns(contents.unestimated.rename(columns={"at": "since_at"})),
        "states": STATE_BADGES,
        "unknownState": STATES.index(NOT_KNOWN),
        "meanings": MEANINGS,
    }


def newest_runs(contents: Contents) -> dict[str, list[Any]]:
    """Return a step's newest runs, each with its worst state, for the overview's search."""
    window = contents.config.model.window
    rows = pd.concat(target.estimates.tail(window) for target in contents.targets)
    rows = rows.sort_values("state").drop_duplicates("run_id")[["key", "lot", "processed_at", "state"]]
    others = contents.unestimated.tail(window).rename(columns={"at": "processed_at"})
    others = others.assign(state=pd.Series(NOT_KNOWN, others.index, rows["state"].dtype))
    return _columns(pd.concat([rows, others[rows.columns]]))


def tools_of(target: Target) -> pd.DataFrame:
    """Return each tool's count of runs and measurements: those with a finding first, then the busiest."""
    tools = target.estimates.groupby("tool")["measured"].agg(runs="size", measured="count")
    tools["has_finding"] = tools.index.isin([cause.finding["tool"] for cause in target.causes])
    return tools.sort_values(["has_finding", "runs"], ascending=False, kind="stable").reset_index()


def decimals_of(target: Target) -> int:
    """Return enough decimals to show a hundredth of the usual error, whatever the unit."""
    rows = target.estimates
    sizes = [(rows["estimate"] - rows["measured"]).abs().median(), rows["measured"].abs().median() / 100]
    size = next((size for size in sizes if size > 0), 1)
    return min(max(2 - floor(log10(size)), 0), 30)


def _charts(contents: Contents, target: Target) -> dict[str, Any]:
    decimals = decimals_of(target)
    levels = levels_of(target.estimates)
    rows = target.estimates
    evidence = target.comparison.evidence
    changes = contents.changes
    rows = rows.assign(number=range(len(rows)))  # by which a trail or a map names its run
    versions, events = (trail.merge(rows[["run_id", "number"]]) for trail in (target.versions, target.events))
    changes = changes[(changes["kind"] != "shift") | (changes["subject"] == target.name)]
    changes = changes.sort_values("happened_at")
    changes["words"] = list(map(change_in_words, changes["kind"], changes["subject"]))
    by_tool = dict(iter(rows.sort_values("processed_at", kind="stable").groupby("tool")))
    charts = {
        "name": target.name,
        "decimals": decimals,
        "coverage": contents.config.model.coverage,
        "maps": target.maps and target.maps.data,
        "causes": [
            {
                "kind": cause.finding["kind"],
                "since": int(cause.finding["since"].timestamp() * 1000),
                "titles": cause.titles,
                "wafers": _columns(cause.wafers),
            }
            for cause in target.causes
        ],
        "contexts": [shown(context) for context in rows["context"].value_counts().index],
        "levels": levels and dict(zip(map(shown, levels.by_context.index), levels.by_context, strict=True)),
        "versions": _columns(versions[_VERSION], decimals),
        "events": _columns(events[["number", "at", "what"]].rename(columns={"at": "recorded_at"})),
        "tools": [
            {
                "name": shown(tool),
                "limits": _limits(by_tool[tool], lower="lsl", upper="usl"),
                "siteLimits": _limits(by_tool[tool], lower="site_lsl", upper="site_usl"),
                "wafers": _columns(by_tool[tool][_TREND], decimals) | _columns(by_tool[tool][_STATE], 3),
                "changes": _columns(changes.loc[changes["tool"] == tool, ["kind", "words", "happened_at"]]),
            }
            for tool in tools_of(target)["tool"]
        ],
    }
    if evidence:
        checked = evidence.rows
        period, periods = accuracy.by_period(checked)
        charts |= {
            "pairs": _columns(accuracy.distinguishable(checked)[[*_WAFER, "tool", "context", "trust"]]),
            "period": period,
            "periods": _columns(periods),
            "biases": _columns(accuracy.by_tool(checked)),
        }
    return charts


def _limits(rows: pd.DataFrame, **columns: str) -> list[dict[str, Any]]:
    """List one tool's limits, each with the contexts that it holds for, or None if it holds for all."""
    regimes = rows.drop_duplicates("context")
    return [
        {
            "side": side,
            "value": value,
            "contexts": list(all_shown(contexts)) if len(contexts) < len(regimes) else None,
        }
        for side, column in columns.items()
        for value, contexts in regimes["context"].groupby(regimes[column])
        if isfinite(value)
    ]


def _columns(rows: pd.DataFrame, decimals: int | None = None) -> dict[str, list[Any]]:
    """Convert a table to JSON lists. Times become epoch milliseconds, and what is missing becomes null."""
    columns = {}
    for name, values in rows.items():
        if name.endswith("_at"):
            values = values.dt.as_unit("ms").astype("int64")
        elif isinstance(values.dtype, pd.CategoricalDtype):
            values = values.cat.codes
        elif pd.api.types.is_string_dtype(values):
            values = all_shown(values)
        elif decimals is not None:
            values = values.round(decimals)
        columns[name] = values.astype(object).where(values.notna(), None).tolist()
    return columns
