"""The commands that say how much to measure, and what next."""

from __future__ import annotations

from math import isnan
from typing import TYPE_CHECKING, Annotated

import typer

from vm.cli.terminal import ConfigPath, console, duration, print_table, progress

if TYPE_CHECKING:
    import pandas as pd

_Out = Annotated[str | None, typer.Option(help="Also write them to a .parquet or .csv file.")]
_FIGURES = {"rmse": "RMSE", "escapes": "Escapes", "false_holds": "False holds", "cost": "Cost"}


def plan(
    config: ConfigPath,
    out: _Out = None,
    target: Annotated[list[str] | None, typer.Option(help="Only this one; may be repeated.")] = None,
    tolerance: Annotated[float | None, typer.Option(help="The largest RMSE that will do.")] = None,
    every: Annotated[str, typer.Option(help="How often the job runs.")] = "6h",
) -> None:
    """Compare sampling plans, with and without virtual metrology, and recommend the cheapest that will do."""
    from vm.config import load_config
    from vm.evaluation import planning
    from vm.pipeline.export import check_table_destination, write_table

    job = load_config(config)
    interval = duration(every, "--every")
    terminal = console()
    if out:
        check_table_destination(out, job)
    with progress() as report:
        found = planning.plan(job, targets=target or (), tolerance=tolerance, every=interval, progress=report)
    for name, advice in found.advice.items():
        terminal.print(f"{name}: first estimates, and the figures for 1,000 wafers", style="bold")
        _print_plans(found.plans[found.plans["target"] == name])
        terminal.print(f"{advice}\n", style="bold")
    for name, count in found.skipped.items():
        terminal.print(f"{name}: {count} measurements are too few to plan with.", style="yellow")
    settings = job.plan
    lots = (
        "" if job.sensors.lot else f" Without sensors.lot, a lot is up to {settings.lot_size} runs in a row."
    )
    terminal.print(
        "In brackets is the 90% interval, and after the bar the same plan without virtual metrology. "
        "Every plan also measures the first lot of each tool and context. "
        "A replayed plan was tried on a part of your measurements. Escapes and false holds are modelled, "
        f"and need [specs]. Hours assume {settings.minutes_per_wafer:g} minutes a wafer and "
        f"{settings.minutes_per_lot:g} a lot; set yours under [plan].{lots}"
    )
    if out:
        write_table(found.plans, out, job)
        terminal.print(f"Wrote {out}")


def measure_next(
    config: ConfigPath,
    budget: Annotated[int | None, typer.Option("--budget", "-n", min=1, help="How many wafers.")] = None,
    lots: Annotated[int | None, typer.Option(min=1, help="Propose so many lots, with slots in each.")] = None,
    slots: Annotated[int | None, typer.Option(min=1, help="Wafers from each lot; by default 3.")] = None,
    out: _Out = None,
) -> None:
    """List the wafers, or the lots and their slots, that are most worth measuring."""
    from vm.cli.status import print_picks
    from vm.config import load_config
    from vm.errors import VmError
    from vm.pipeline.export import PICK_COLUMNS, with_user_columns, write_table
    from vm.results import status
    from vm.results.dispatch import lots_to_measure
    from vm.results.estimates import open_store

    job = load_config(config)
    columns = PICK_COLUMNS
    if lots or slots:
        if budget:
            raise VmError("--budget counts single wafers. Give either that, or --lots and --slots.")
        picks = lots_to_measure(job, open_store(job), lots or 1, slots or 3)
        _print_lots(picks)
        columns = [*columns, "slot"]
        wanted = lots
        count = picks["rank"].nunique()
    else:
        picks = status.measure_next(job, open_store(job), budget)
        print_picks(picks)
        wanted = budget
        count = len(picks)
    if wanted and count < wanted:
        console().print(
            f"The last job ranked {count} {'wafers' if budget else 'lots'}. It ranks up to "
            "schedule.measure_next wafers, or 20."
        )
    if out:
        write_table(with_user_columns(job, picks, columns), out, job)


def _print_plans(rows: pd.DataFrame) -> None:
    shown = [name for name in _FIGURES if rows[name].notna().any()]

    def cell(row: pd.Series, name: str) -> str:
        found, low, high, without = (row[name + end] for end in ("", "_low", "_high", "_without_vm"))
        style = ",.0f" if name == "cost" or rows[name].min() >= 100 else "#.3g" if name == "rmse" else ".1f"
        return "" if isnan(found) else f"{found:{style}} ({low:{style}}-{high:{style}}) | {without:{style}}"

    lines = [
        (
            *(row["plan"] + " *" * row["is_recommended"], f"{row['share']:.1%}", f"{row['hours']:.1f}"),
            *(cell(row, name) for name in shown),
            row["evidence"],
        )
        for _, row in rows.sort_values("share", ascending=False, kind="stable").iterrows()
    ]
    print_table(["Plan", "Share", "Hours", *map(_FIGURES.__getitem__, shown), "Evidence"], lines)


def _print_lots(picks: pd.DataFrame) -> None:
    from vm.schemas.names import shown

    rows = [
        (
            lot["lot"].iloc[0] or f"that of {lot['processed_at'].min():%Y-%m-%d %H:%M} UTC",
            ", ".join(map(str, lot["slot"])),
            ", ".join(map(shown, lot["key"])),
            ", ".join(map(shown, lot["tool"].unique())),
            ", ".join(lot["why"].unique()),
        )
        for _, lot in picks.groupby("rank")
    ]
    print_table(["Lot", "Slots", "Wafers", "Tool", "Why"], rows)
