"""The `report` command."""

from pathlib import Path
from typing import Annotated

import typer

from vm.cli.terminal import ConfigPath, console


def report(
    config: ConfigPath,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="By default report.html, beside the config.")
    ] = None,
) -> None:
    """Write one self-contained HTML page: the verdict, trends, errors and wafers to look at."""
    from vm.config import load_config
    from vm.report.page import write_report

    path = out or config.with_name("report.html")
    write_report(load_config(config), path)
    console().print(f"Wrote {path}")
