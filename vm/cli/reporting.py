"""The `report` command."""

from pathlib import Path
from typing import Annotated

import typer

from vm.cli.terminal import console, progress


def report(
    configs: Annotated[
        list[Path], typer.Argument(metavar="CONFIG...", help="The process steps' TOML files.")
    ],
    out: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="By default report.html beside the config, or overview.html here."),
    ] = None,
) -> None:
    """Write a step's HTML page; or for several steps, an overview that links to each one's page."""
    from vm.config import load_config
    from vm.report.page import write_report
    from vm.report.site import write_overview

    if len(configs) == 1:
        write_report(load_config(configs[0]), out := out or str(configs[0].with_name("report.html")))
    else:
        with progress() as update:
            rows = write_overview(configs, out := out or "overview.html", update)
        for row in rows:
            if row.error:
                console().print(f"{row.step} could not be read: {row.error}", style="yellow")
    console().print(f"Wrote {out}")
