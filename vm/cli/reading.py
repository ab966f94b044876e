"""The commands that read estimates back."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from vm.cli.terminal import ConfigPath, console, print_table


def export(
    config: ConfigPath,
    out: Annotated[Path, typer.Argument(help="A .parquet or .csv file.")],
    first: Annotated[bool, typer.Option("--first", help="The first estimates, not the latest.")] = False,
) -> None:
    """Write the estimates, one row per run and target."""
    from vm.config import load_config
    from vm.pipeline.export import estimates, write_table

    job = load_config(config)
    rows = estimates(job, first=first)
    write_table(rows, out, job)
    console().print(f"Wrote {len(rows):,} estimates to {out}")
    if first and rows.empty:
        console().print("History loaded in bulk has no first estimates; `vm backfill` makes them.")


def explain(
    config: ConfigPath,
    key: Annotated[list[str] | None, typer.Argument(help="A wafer: one value for each key column.")] = None,
) -> None:
    """Show the sensors that drive each target, or those behind one wafer's estimate."""
    from vm.config import load_config
    from vm.results.explanations import target_drivers, wafer_estimates

    job, out = load_config(config), console()
    if not key:
        drivers = target_drivers(job).itertuples(index=False)
        print_table(
            ["Target", "Sensor", "Share of the sensors' effect"], [(t, s, f"{v:.0%}") for t, s, v in drivers]
        )
        return
    for row in wafer_estimates(job, key).itertuples():
        out.print(f"{row.target}, processed {row.processed_at:%Y-%m-%d %H:%M} UTC", style="bold")
        facts = {
            "estimate": f"{row.estimate:.6g} ({row.lower:.6g} to {row.upper:.6g})",
            "baseline": f"{row.baseline:.6g}",
            "measured": f"{row.measured:.6g}",
            "trust": ": ".join(filter(None, [row.trust, row.reason])),
            "sensors": row.drivers,
        }
        for name, fact in facts.items():
            if fact not in ("", "nan", "nan (nan to nan)"):
                out.print(f"  {name}: {fact.removesuffix(' (nan to nan)')}")
