"""The report of many process steps: an overview, and beside it a folder with each step's page."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd

from vm.config import Config, load_config
from vm.errors import VmError
from vm.pipeline.destinations import Place, check_destination, write_file
from vm.processes import in_processes
from vm.report.chart_data import STATE_BADGES, newest_runs
from vm.report.contents import read_contents
from vm.report.markup import packed, plotly, render_page, script_of
from vm.report.overview import Row, broken_row, rows_of, worst_first
from vm.report.page import render
from vm.report.verdict import TONES

__all__ = ["write_overview"]

_LIBRARY = "plotly.min.js"  # once for all pages, since it is most of a page's size


def write_overview(
    paths: Sequence[Path | str], place: Place, progress: Callable[[str, int, int], None] | None = None
) -> list[Row]:
    """Write the overview of these configs, and return its rows. A step that cannot be read is a row too."""
    now = pd.Timestamp.now("UTC")
    rows = list[Row]()
    configs = list[Config]()
    for path in paths:
        try:
            configs.append(load_config(path))
        except VmError as error:
            rows.append(broken_row(str(path), error))
    if not configs:
        raise VmError("\n".join(row.error for row in rows))
    folder = f"{str(place).removesuffix('.html')}-steps"
    for config in configs:
        check_destination(place, config)
        check_destination(f"{folder}/{_LIBRARY}", config)

    write_file(plotly().encode(), f"{folder}/{_LIBRARY}", configs[0])
    index = []
    steps = list(zip(configs, _file_names(configs), strict=True))
    write = partial(_write_page, folder=folder, overview=Path(str(place)).name, now=now)
    for done, (found, entries) in enumerate(in_processes(write, steps), 1):
        rows += found
        index += entries
        if progress:
            progress("Writing pages", done, len(steps))
    rows = worst_first(rows)
    scripts = [script_of("common.js", "overview.js")]
    data = packed({"steps": index, "states": STATE_BADGES})
    page = render_page(
        "overview.jinja", scripts, rows=rows, steps=len(paths), written_at=now, tones=TONES, data=data
    )
    write_file(page.encode(), place, configs[0])
    return rows


def _write_page(
    step: tuple[Config, str], *, folder: str, overview: str, now: pd.Timestamp
) -> tuple[list[Row], list[dict[str, Any]]]:
    """Write a step's page. Return its rows of the overview, and its search entry unless it is broken."""
    config, name = step
    try:
        contents = read_contents(config, now)
    except (VmError, OSError) as error:
        return [broken_row(config.name, error)], []
    page = render(contents, library=_LIBRARY, overview=f"../{quote(overview)}")
    write_file(page.encode(), f"{folder}/{name}", config)
    link = quote(f"{Path(folder).name}/{name}")
    entry = {"name": config.name, "link": link, "runs": newest_runs(contents)}
    return rows_of(contents.status, now, link), [entry]


def _file_names(configs: list[Config]) -> list[str]:
    """Name the pages after their steps, so that a bookmark lasts. Names that collide are numbered."""
    stems = pd.Series(
        [re.sub(r"\W+", "-", config.name.lower()).strip("-")[:60] or "step" for config in configs]
    )
    repeats = stems.groupby(stems).cumcount()
    return [f"{stem}{f'.{n + 1}' * (n > 0)}.html" for stem, n in zip(stems, repeats, strict=True)]
