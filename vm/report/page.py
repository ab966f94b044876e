"""The report of one process step: an HTML file that holds its data, styles and scripts."""

import pandas as pd

from vm.config import Config
from vm.config.settings import listed
from vm.pipeline.destinations import Place, write_file
from vm.report import attention, reasons, sentences
from vm.report.actions import actions
from vm.report.chart_data import data_of, decimals_of, tools_of
from vm.report.contents import Contents, read_contents
from vm.report.levels import levels_of
from vm.report.markup import packed, plotly, render_page, script_of
from vm.report.verdict import TONES, fitness_verdict, verdict_of
from vm.results.fitness import Fitness
from vm.results.quarantine import gravest_first
from vm.schemas.results import AT_RISK

__all__ = ["render", "write_report"]

_SCRIPTS = (
    "common.js",
    "plotting.js",
    "trend.js",
    "accuracy.js",
    "search.js",
    "maps.js",
    "causes.js",
    "page.js",
)


def write_report(config: Config, path: Place) -> None:
    """Write the page for what the config's store holds. The file appears whole or not at all."""
    write_file(render(read_contents(config, pd.Timestamp.now("UTC"))).encode(), path, config)


def render(contents: Contents, *, library: str = "", overview: str = "") -> str:
    """Render a step's page. Within an `overview`, it links back, and loads plotly.js from `library`."""
    return render_page(
        "page.jinja",
        [*([] if library else [plotly()]), script_of(*_SCRIPTS)],
        library=library,
        overview=overview,
        data=packed(data_of(contents)),
        actions=actions(contents.status),
        at_risk_from=AT_RISK,
        attention=attention,
        decimals_of=decimals_of,
        fitness_of=Fitness.of,
        fitness_verdict=fitness_verdict,
        levels_of=levels_of,
        listed=listed,
        gravest_first=gravest_first,
        reasons=reasons,
        tones=TONES,
        sentences=sentences,
        tools_of=tools_of,
        verdict_of=verdict_of,
        **vars(contents),
    )
