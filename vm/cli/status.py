"""The commands that say how a process step stands, and what to measure."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vm.cli.terminal import ConfigPath, console, print_table

if TYPE_CHECKING:
    import pandas as pd

    from vm.results.status import Status


def status(
    configs: Annotated[
        list[Path], typer.Argument(metavar="CONFIG...", help="The process steps' TOML files.")
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures and alerts as JSON.")] = False,
) -> None:
    """Show freshness, counts, the error to expect, blind spots, alerts and the wafers to measure next."""
    import json

    import pandas as pd

    from vm.config import load_config
    from vm.results.estimates import open_store
    from vm.results.status import read_status

    steps = [read_status(job, open_store(job), pd.Timestamp.now("UTC")) for job in map(load_config, configs)]
    if as_json:
        found = [step.as_dict() for step in steps]
        typer.echo(json.dumps(found if len(found) > 1 else found[0], indent=2, allow_nan=False))
    else:
        for step in steps:
            _print_status(step)


def measure_next(
    config: ConfigPath,
    budget: Annotated[int | None, typer.Option("--budget", "-n", min=1, help="How many wafers.")] = None,
    out: Annotated[Path | None, typer.Option(help="Also write them to a .parquet or .csv file.")] = None,
) -> None:
    """List the wafers that are most worth measuring."""
    from vm.config import load_config
    from vm.pipeline.export import with_user_columns, write_table
    from vm.results import status
    from vm.results.estimates import open_store

    job = load_config(config)
    picks = status.measure_next(job, open_store(job), budget)
    _print_picks(picks)
    if budget and len(picks) < budget:
        console().print(
            f"The last run ranked {len(picks)} wafers. It ranks up to schedule.measure_next, or 20."
        )
    if out:
        write_table(with_user_columns(job, picks, ["rank", "target", "processed_at", "why"]), out, job)


def _print_status(found: Status) -> None:
    from vm.report import sentences

    out = console()
    out.print(f"{found.name}: {found.runs:,} runs, {found.measured:,} measured", style="bold")
    if found.newest_run_at and found.series.reached:
        out.print(f"  newest run: {found.newest_run_at:%Y-%m-%d %H:%M} UTC")
        out.print(f"  estimated up to: {found.series.reached:%Y-%m-%d %H:%M} UTC ({found.series.name})")
        trust = ", ".join(f"{count:,} {level}" for level, count in found.recent_trust.items())
        out.print(f"  trust in the last seven days of runs: {trust}")
        out.print(f"  runs with a tool fault in those days: {found.recent_faults:,}")
    out.print(f"  quarantine entries: {len(found.quarantine):,}")
    for comparison in found.comparisons:
        out.print(comparison.target, style="bold")
        for line in sentences.verdict(comparison):
            out.print(f"  {line}")
        if routine := found.routine.get(comparison.target):
            picks = f"Routine picks, which no steering biases, {sentences.wafers(routine)}"
            out.print(f"  {picks}: {sentences.figures(routine)}.")
    out.print("Alerts" if found.alerts else "No alerts", style="bold")
    for alert in found.alerts:
        out.print(f"  {alert.kind}: {alert.message}", style="yellow")
    if len(found.picks):
        out.print("Measure next", style="bold")
        _print_picks(found.picks)


def _print_picks(picks: pd.DataFrame) -> None:
    from vm.schemas.names import shown

    rows = [
        (shown(p.key), shown(p.tool), f"{p.processed_at:%Y-%m-%d %H:%M}", p.why) for p in picks.itertuples()
    ]
    print_table(["Wafer", "Tool", "Processed (UTC)", "Why"], rows)
