"""The commands that read estimates back."""

from __future__ import annotations

from math import isnan
from typing import Annotated, Any

import typer

from vm.cli.terminal import ConfigPath, console, print_table


def export(
    config: ConfigPath,
    out: Annotated[
        str,
        typer.Argument(help="A .parquet or .csv file, also at an s3:// address; or a database's address."),
    ],
    first: Annotated[bool, typer.Option("--first", help="The first estimates, not the latest.")] = False,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only those that changed after it.")
    ] = None,
    sites: Annotated[bool, typer.Option("--sites", help="A row for each site, in a file.")] = False,
    table: Annotated[str, typer.Option(help="In a database.")] = "vm_estimates",
) -> None:
    """Write the estimates, one row per run and target, or per site too."""
    from vm.config import load_config
    from vm.config.fields import is_database
    from vm.errors import VmError
    from vm.pipeline.export import estimates, write_table
    from vm.pipeline.sites import sites as site_estimates

    job = load_config(config)
    if is_database(out):
        if sites:
            raise VmError("--sites writes a .parquet or .csv file, and no database table.")
        from vm.pipeline.tables import write_estimates

        count = write_estimates(job, out, table, first=first, since=since)
        place = f"the table {table}"
    else:
        rows = (site_estimates if sites else estimates)(job, first=first, since=since)
        write_table(rows, out, job)
        count = len(rows)
        place = out
    console().print(f"Wrote {count:,} estimates to {place}")
    if first and not count and since is None:
        console().print("History loaded in bulk has no first estimates; `vm backfill` makes them.")


def explain(
    config: ConfigPath,
    key: Annotated[list[str] | None, typer.Argument(help="A wafer: one value for each key column.")] = None,
) -> None:
    """Show the sensors that drive each target, or a wafer's state, first estimate and revisions."""
    from vm.config import load_config
    from vm.report import sentences
    from vm.results.explanations import target_drivers
    from vm.results.trails import wafer_trails

    job = load_config(config)
    out = console()
    if not key:
        drivers = target_drivers(job).itertuples(index=False)
        print_table(
            ["Target", "Sensor", "Share of the sensors' effect"], [(t, s, f"{v:.0%}") for t, s, v in drivers]
        )
        return
    trails, unestimated = wafer_trails(job, key)
    for trail in trails:
        first = trail.estimates.iloc[0]
        out.print(f"{first['target']}, processed {first['processed_at']:%Y-%m-%d %H:%M} UTC", style="bold")
        for row in trail.latest.itertuples():
            out.print(f"  {row.state.capitalize()}: {sentences.against_limits(row)}")
        for row in trail.estimates.itertuples():
            if row.skipped:
                out.print(f"  Smaller revisions, which are not kept: {row.skipped:,}")
            cause = f", because {row.cause}" if row.cause else ""
            _print_estimate(f"{row.title} at {row.made_at:%Y-%m-%d %H:%M} UTC{cause}", row)
        for row in trail.events.itertuples():
            out.print(f"  Recorded at {row.at:%Y-%m-%d %H:%M} UTC: {row.what}")
    for row in unestimated.itertuples():
        out.print(f"No estimate, {row.at:%Y-%m-%d %H:%M} UTC: {row.why}", style="bold")


def _print_estimate(title: str, row: Any) -> None:
    out = console()
    out.print(f"  {title}")
    interval = "" if isnan(row.lower) else f" ({row.lower:.6g} to {row.upper:.6g})"
    facts = {
        "estimate": "" if isnan(row.estimate) else f"{row.estimate:.6g}{interval}",
        "baseline": "" if isnan(row.baseline) else f"{row.baseline:.6g}",
        "trust": ": ".join(filter(None, [row.trust, row.reason])),
        "drivers": row.drivers,
        "model": row.model,
    }
    for name, fact in facts.items():
        if fact:
            out.print(f"    {name}: {fact}")
