"""The commands that only read the store."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vm.cli.terminal import ConfigPath, console, print_table

if TYPE_CHECKING:
    import pandas as pd


def status(config: ConfigPath) -> None:
    """Show freshness, counts, live error, alerts and the wafers to measure next."""
    import pandas as pd

    from vm.config import load_config
    from vm.pipeline.results import open_store
    from vm.pipeline.status import read_status
    from vm.report import sentences

    job, out = load_config(config), console()
    found = read_status(job, open_store(job), pd.Timestamp.now("UTC"))
    out.print(f"{job.name}: {found.runs:,} runs, {found.measured:,} measured", style="bold")
    if found.newest_run_at and found.series.reached:
        out.print(f"  newest run: {found.newest_run_at:%Y-%m-%d %H:%M} UTC")
        out.print(f"  estimated up to: {found.series.reached:%Y-%m-%d %H:%M} UTC ({found.series.name})")
        trust = ", ".join(f"{count:,} {level}" for level, count in found.recent_trust.items())
        out.print(f"  trust in the last seven days of runs: {trust}")
    out.print(f"  quarantine entries: {len(found.quarantine):,}")
    if found.evidence.start:
        out.print(f"  live error is that of a replay: {found.evidence.name}")
    for comparison in found.comparisons:
        out.print(comparison.target, style="bold")
        for line in sentences.verdict(comparison):
            out.print(f"  {line}")
        if routine := found.routine_rmse.get(comparison.target):
            out.print(
                f"  On {routine[0]:,} routine picks, which no steering biases, the RMSE is {routine[1]:.4g}."
            )
    out.print("Alerts" if found.alerts else "No alerts", style="bold")
    for alert in found.alerts:
        out.print(f"  {alert.kind}: {alert.message}", style="yellow")
    if len(found.picks):
        out.print("Measure next", style="bold")
        _print_picks(found.picks)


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
    from vm.pipeline.explaining import target_drivers, wafer_estimates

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


def measure_next(
    config: ConfigPath,
    budget: Annotated[int | None, typer.Option("--budget", "-n", min=1, help="How many wafers.")] = None,
    out: Annotated[Path | None, typer.Option(help="Also write them to a .parquet or .csv file.")] = None,
) -> None:
    """List the wafers that are most worth measuring."""
    from vm.config import load_config
    from vm.pipeline import status
    from vm.pipeline.export import with_user_columns, write_table
    from vm.pipeline.results import open_store

    job = load_config(config)
    picks = status.measure_next(job, open_store(job), budget)
    _print_picks(picks)
    if budget and len(picks) < budget:
        console().print(
            f"The last run ranked {len(picks)} wafers. It ranks up to schedule.measure_next, or 20."
        )
    if out:
        write_table(with_user_columns(job, picks, ["rank", "target", "processed_at", "why"]), out, job)


def _print_picks(picks: pd.DataFrame) -> None:
    from vm.schemas.names import shown

    rows = [
        (shown(p.key), shown(p.tool), f"{p.processed_at:%Y-%m-%d %H:%M}", p.why) for p in picks.itertuples()
    ]
    print_table(["Wafer", "Tool", "Processed (UTC)", "Why"], rows)
