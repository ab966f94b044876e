"""The commands that estimate: `demo`, `run` and `backfill`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vm.cli.terminal import ConfigPath, console, duration, progress
from vm.errors import VmError

if TYPE_CHECKING:
    from vm.pipeline.jobs import Outcome


def demo(
    folder: Annotated[Path, typer.Argument(help="Where the simulated fab goes.")] = Path("vm-demo"),
) -> None:
    """Simulate a fab, run the main job on it, and print the comparison."""
    raise VmError(str(folder))


def run(
    config: ConfigPath,
    as_of: Annotated[str | None, typer.Option(help="Use only what was known at this time.")] = None,
) -> None:
    """Take in what has arrived, estimate the new runs and revise recent ones."""
    from vm.config import load_config
    from vm.pipeline import jobs

    with progress() as report:
        outcome = jobs.run(load_config(config), as_of=as_of, progress=report)
    _print_outcome(outcome)


def backfill(
    config: ConfigPath,
    start: Annotated[
        str | None, typer.Option("--from", help="The first cut-off; by default the first run.")
    ] = None,
    end: Annotated[
        str | None, typer.Option("--to", help="The last cut-off; by default the last result.")
    ] = None,
    every: Annotated[str, typer.Option(help="The time between cut-offs.")] = "6h",
) -> None:
    """Replay history as the schedule would have met it."""
    from vm.config import load_config
    from vm.pipeline import jobs

    with progress() as report:
        outcome = jobs.backfill(
            load_config(config), start=start, end=end, every=duration(every, "--every"), progress=report
        )
    _print_outcome(outcome)


def _print_outcome(outcome: Outcome) -> None:
    from vm.pipeline.status import change_alert
    from vm.report import sentences

    out = console()
    out.print(sentences.account(outcome), style="bold")
    for line in sentences.details(outcome):
        out.print(f"  {line}")
    for note in [
        *outcome.intake.notes,
        *(change_alert(change).message for change in outcome.tally.changes[-5:]),
    ]:
        out.print(f"Note: {note}")
    for comparison in outcome.comparisons:
        out.print(comparison.target, style="bold")
        for line in sentences.verdict(comparison):
            out.print(f"  {line}")
