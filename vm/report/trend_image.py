"""The estimates over time as a small picture, for places that cannot run the report's charts."""

import io
import warnings

import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_MOST_TARGETS = 4
_MOST_RUNS = 2000


@rc_context({"date.converter": "concise"})
def trend_png(estimates: pd.DataFrame) -> bytes:
    """A panel for each of the first targets, with the newest of the rows that `read_estimates` gave."""
    targets = list(estimates.groupby("target"))[:_MOST_TARGETS]
    figure = Figure(figsize=(9, 0.6 + 2.4 * len(targets)), dpi=90, layout="constrained")
    panels = figure.subplots(len(targets), sharex=True, squeeze=False)[:, 0]
    for panel, (target, rows) in zip(panels, targets, strict=True):
        _draw(panel, rows.tail(_MOST_RUNS))
        panel.set_title(target, loc="left", fontsize=10, parse_math=False)
    panels[-1].set_xlabel("UTC")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=4, frameon=False)
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the bundled font has no CJK
        figure.savefig(image, format="png")
    return image.getvalue()


def _draw(panel: Axes, rows: pd.DataFrame) -> None:
    at, is_ok = rows["processed_at"].dt.tz_localize(None), rows["trust"] == "ok"
    panel.vlines(at, rows["lower"], rows["upper"], color="#d3e3f3", label="interval")
    panel.plot(at[is_ok], rows["estimate"][is_ok], ".", color="#0072b2", markersize=4, label="estimate")
    panel.plot(at[~is_ok], rows["estimate"][~is_ok], ".", color="#e69f00", markersize=4, label="low trust")
    panel.plot(at, rows["measured"], "x", color="black", markersize=5, label="measured")
    panel.spines[["top", "right"]].set_visible(False)
