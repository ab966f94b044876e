"""The command that says how a process step stands."""

from __future__ import annotations

import json
from math import isnan
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vm.cli.terminal import console, print_table

if TYPE_CHECKING:
    import pandas as pd

    from vm.report.overview import Row
    from vm.results.status import Status


def status(
    configs: Annotated[
        list[Path], typer.Argument(metavar="CONFIG...", help="The process steps' TOML files.")
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures and alerts as JSON.")] = False,
) -> None:
    """Show freshness, the error to expect, alerts and wafers to measure; of several steps, an overview."""
    import pandas as pd

    from vm.config import load_config
    from vm.report import overview
    from vm.results.estimates import open_store
    from vm.results.status import read_status

    now = pd.Timestamp.now("UTC")
    if len(configs) > 1:
        rows, figures = overview.read_steps(configs, now)
        return _print_json(figures) if as_json else _print_overview(rows)
    config = load_config(configs[0])
    found = read_status(config, open_store(config), now)
    return _print_json(found.as_dict()) if as_json else _print_status(found)


def _print_json(figures: object) -> None:
    typer.echo(json.dumps(figures, indent=2, allow_nan=False))


def _print_overview(rows: list[Row]) -> None:
    def cells(row: Row) -> list[str]:
        alerts = ", ".join(dict.fromkeys(alert.kind for alert in row.alerts))
        shares = (row.fitness.error_to_tolerance, row.fitness.error_to_variation, row.coverage)
        return [
            *(row.step, row.target, "broken" if row.error else alerts, row.age_in_words),
            *("" if row.at_risk is None else f"{row.at_risk:,}", "" if row.error else row.fitness.grade),
            *("" if isnan(share) else f"{share:.0%}" for share in shares),
        ]

    header = [
        "Step",
        "Target",
        "Alerts",
        "Newest run",
        "At risk",
        "Fit for use",
        "Error/tolerance",
        "Error/variation",
        "Coverage",
    ]
    print_table(header, map(cells, rows))
    for row in rows:
        if row.error:
            console().print(f"{row.step}: {row.error}", style="yellow")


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
        if comparison.target in found.at_risk:
            out.print(f"  {sentences.at_risk(found, comparison.target)}")
        fitness = found.fitness[comparison.target]
        out.print(f"  Fit for use: {fitness.grade}. {sentences.fitness(fitness)}")
        for line in sentences.verdict(comparison):
            out.print(f"  {line}")
        if routine := found.routine.get(comparison.target):
            picks = f"Routine picks, which no steering biases, {sentences.wafers(routine)}"
            out.print(f"  {picks}: {sentences.figures(routine)}.")
    if len(found.capability):
        out.print("Process capability, allowing for the estimates' error", style="bold")
        _print_capability(found.capability)
    out.print("Alerts" if found.conditions else "No alerts", style="bold")
    for alert in found.conditions:
        out.print(f"  {alert.kind}: {alert.message}", style="yellow")
    if found.changes:
        out.print("Changes on the tools", style="bold")
    for change in found.changes:
        out.print(f"  {change.message}")
    if len(found.picks):
        out.print("Measure next", style="bold")
        print_picks(found.picks)


def _print_capability(regimes: pd.DataFrame) -> None:
    rows = [
        (
            *(row.target, row.regime or "all wafers"),
            "too few to tell"
            if isnan(row.cpk)
            else f"{row.cpk:.2f} ({row.cpk_low:.2f} to {row.cpk_high:.2f})",
            *("" if isnan(row.cp) else f"{row.cp:.2f}", f"{row.measured:,} of {row.wafers:,}"),
        )
        for row in regimes.itertuples()
    ]
    print_table(["Target", "Regime", "Cpk (90% interval)", "Cp", "Measured"], rows)


def print_picks(picks: pd.DataFrame) -> None:
    from vm.schemas.names import shown

    rows = [
        (shown(p.key), shown(p.tool), f"{p.processed_at:%Y-%m-%d %H:%M}", p.why) for p in picks.itertuples()
    ]
    print_table(["Wafer", "Tool", "Processed (UTC)", "Why"], rows)
