"""The estimates over time as a small SVG, for places that cannot run the report's charts.

The reader's browser draws the text, so a name in any script finds a font.
"""

import html
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from vm.config import Config
from vm.history.limits import spec_limits
from vm.report.levels import Levels, levels_of
from vm.report.sentences import limits_in_words
from vm.schemas.names import shown

_Spec = tuple[float, float]  # a limit that is not set is infinite

_MOST_TARGETS = 4
_MOST_PANELS = 8  # of a target
_MOST_RUNS = 2000  # of a target
_WIDTH, _LEFT, _RIGHT = 810, 64, 786
_LEGEND, _TITLE, _PLOT, _LABELS = 28, 24, 130, 26  # heights
_FARTHEST_LIMIT = 3  # in ranges of the data. One beyond would flatten it, and is only named
_TIME_STEPS = [pd.Timedelta(step) for step in ("1min", "10min", "1h", "3h", "12h", "1D", "2D", "7D")]
_DOT, _CROSS = "h0", "m-3-3l6 6m0-6l-6 6"
_STROKES = {
    "interval": 'stroke="#cfe0f1" stroke-width="2"',
    "estimate": 'stroke="#0072b2" stroke-width="4" stroke-linecap="round"',
    "low trust": 'stroke="#e69f00" stroke-width="4" stroke-linecap="round"',
    "measured": 'stroke="black" stroke-width="1.2"',
    "spec limit": 'stroke="#c0272d" stroke-dasharray="6 4"',
    "grid": 'stroke="#e6e6e6"',
}


@dataclass(frozen=True)
class _Axes:
    """Axes map times and values to positions in a panel. Tools with the same spec share them."""

    since: pd.Timestamp
    until: pd.Timestamp
    low: float
    high: float

    def x(self, at: Any) -> Any:
        """Return the horizontal position of a time, or of a column of times."""
        return np.int64(_LEFT + (_RIGHT - _LEFT) * ((at - self.since) / (self.until - self.since)))

    def y(self, value: float) -> int:
        return round(_TITLE + _PLOT * (self.high - value) / (self.high - self.low))


def trend_svg(config: Config, estimates: pd.DataFrame) -> str:
    """Draw a panel for each target, tool and spec, with the newest rows that `read_estimates` gave."""
    targets = list(estimates.dropna(subset=["estimate", "measured"], how="all").groupby("target"))
    panels = []
    left_out = [target for target, _ in targets[_MOST_TARGETS:]]
    for target, all_rows in targets[:_MOST_TARGETS]:
        rows = all_rows.tail(_MOST_RUNS)
        limits = spec_limits(config, target, rows)
        rows = rows.assign(lsl=limits.lower, usl=limits.upper)
        if levels := levels_of(rows):
            columns = ["estimate", "lower", "upper", "measured", "lsl", "usl"]
            rows[columns] = rows[columns].sub(rows["context"].map(levels.by_context), axis=0)
            rows[["lsl", "usl"]] = rows[["lsl", "usl"]].astype(
                "float32"
            )  # so that equal tolerances stay equal
        groups = dict(iter(rows.groupby(["lsl", "usl", "tool"])))
        drawn = sorted(groups, key=lambda key: -len(groups[key]))[:_MOST_PANELS]
        for (lower, upper, tool), group in groups.items():
            title = _title(target, group, (lower, upper), levels)
            if (lower, upper, tool) in drawn:
                alike = rows[(rows["lsl"] == lower) & (rows["usl"] == upper)]
                axes = _axes(rows["processed_at"], alike, (lower, upper))
                panels.append("".join(_panel(title, group, (lower, upper), axes)))
            else:
                left_out.append(title)
    tops = [_LEGEND + number * (_TITLE + _PLOT + _LABELS) for number in range(len(panels) + 1)]
    parts = [
        f'<g transform="translate(0 {top})">{panel}</g>' for top, panel in zip(tops, panels, strict=False)
    ]
    if left_out:
        parts.append(
            _text(_LEFT, tops[-1] + 10, f"Only in `vm report`: {len(left_out)} more, such as {left_out[0]}")
        )
    size = f'width="{_WIDTH}" height="{tops[-1] + 18}" viewBox="0 0 {_WIDTH} {tops[-1] + 18}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
        f'<rect width="100%" height="100%" fill="white"/>{"".join([*_legend(), *parts])}</svg>'
    )


def _title(target: str, rows: pd.DataFrame, spec: _Spec, levels: Levels | None) -> str:
    tool = rows["tool"].iloc[0]
    contexts = rows["context"].unique()
    parts = [
        f"{target} on {shown(tool)}" if tool else target,
        shown(contexts[0]) if len(contexts) == 1 else "",
        f"less {levels.name}" if levels else "",
        f"spec {limits_in_words(*spec)}" if np.isfinite(spec).any() else "",
    ]
    return ", ".join(filter(None, parts))


def _axes(times: pd.Series, rows: pd.DataFrame, spec: _Spec) -> _Axes:
    values = rows[["estimate", "lower", "upper", "measured"]].to_numpy(float)
    low, high = np.nanmin(values), np.nanmax(values)
    reach = _FARTHEST_LIMIT * (high - low)
    shown_values = [low, high, *(limit for limit in spec if low - reach <= limit <= high + reach)]
    low, high = min(shown_values), max(shown_values)
    margin = 0.05 * ((high - low) or abs(high) or 1)
    since = times.min()
    until = times.max()
    slack = pd.Timedelta("1min")
    return _Axes(since - slack, until + slack, low - margin, high + margin)


def _panel(title: str, rows: pd.DataFrame, spec: _Spec, axes: _Axes) -> Iterator[str]:
    yield _text(_LEFT, _TITLE - 8, title, 'font-weight="bold"')
    yield from _grid(axes)
    rows = rows.assign(x=axes.x(rows["processed_at"]))
    spans = rows[["x", "lower", "upper"]].dropna().itertuples(index=False)
    yield _path("interval", (f"M{x} {axes.y(lower)}V{axes.y(upper)}" for x, lower, upper in spans))
    is_ok = rows["trust"] == "ok"
    for kind, marker, points in (
        ("estimate", _DOT, rows.loc[is_ok, ["x", "estimate"]]),
        ("low trust", _DOT, rows.loc[~is_ok, ["x", "estimate"]]),
        ("measured", _CROSS, rows[["x", "measured"]]),
    ):
        yield _path(
            kind, (f"M{x} {axes.y(value)}{marker}" for x, value in points.dropna().itertuples(index=False))
        )
    limits = (limit for limit in spec if axes.low < limit < axes.high)
    yield _path("spec limit", (f"M{_LEFT} {axes.y(limit)}H{_RIGHT}" for limit in limits))


def _grid(axes: _Axes) -> Iterator[str]:
    rough = (axes.high - axes.low) / 5
    step = next(step for step in np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10(rough)) if step >= rough)
    for value in step * np.arange(int(np.ceil(axes.low / step)), int(np.floor(axes.high / step)) + 1):
        yield _path("grid", [f"M{_LEFT} {axes.y(value)}H{_RIGHT}"])
        yield _text(_LEFT - 6, axes.y(value) + 4, f"{value:.8g}", 'text-anchor="end"')
    gap = next((gap for gap in _TIME_STEPS if 8 * gap > axes.until - axes.since), axes.until - axes.since)
    for at in pd.date_range(axes.since.ceil(gap), axes.until, freq=gap):
        yield _path("grid", [f"M{axes.x(at)} {_TITLE}v{_PLOT}"])
        label = f"{at:%m-%d}" if at == at.normalize() else f"{at:%m-%d %H:%M}"
        yield _text(axes.x(at), _TITLE + _PLOT + 15, label, 'text-anchor="middle"')


def _legend() -> Iterator[str]:
    marks = {
        "interval": "m0-6v12",
        "estimate": _DOT,
        "low trust": _DOT,
        "measured": _CROSS,
        "spec limit": "m-10 0h16",
    }
    for number, (kind, mark) in enumerate(marks.items()):
        x = _LEFT + 100 * number
        yield _path(kind, [f"M{x} 14{mark}"]) + _text(x + 10, 18, kind)
    yield _text(_RIGHT, 18, "Times in UTC", 'text-anchor="end"')


def _path(kind: str, strokes: Iterable[str]) -> str:
    return f'<path class="{kind}" {_STROKES[kind]} d="{"".join(strokes)}"/>'


def _text(x: int, y: int, text: str, style: str = "") -> str:
    legal = re.sub("[\x00-\x1f\ufffe\uffff]", " ", text)  # XML has no way to write these
    return f'<text x="{x}" y="{y}" {style}>{html.escape(legal)}</text>'
