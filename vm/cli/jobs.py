"""The commands that are Prefect flow runs: `demo`, `run`, `backfill` and `serve`."""

from __future__ import annotations

import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vm.cli.terminal import ConfigPath, console, duration, progress
from vm.errors import VmError

if TYPE_CHECKING:
    from vm.config import Config
    from vm.pipeline.jobs import Outcome

ConfigPaths = Annotated[
    list[Path], typer.Argument(metavar="CONFIG...", help="A TOML file for each process step.")
]

_DEMO_MARK = ".vm-demo"
_AFTER_DEMO = {
    "status {}": "alerts, and the wafers to measure next",
    "export {} estimates.csv": "every wafer's estimate",
    "backfill {}": "replay history, to see the live error",
    "evaluate {}": "compare methods on hidden measurements",
    "serve {}": "run it hourly, with the Prefect UI",
}


def demo(
    folder: Annotated[Path, typer.Argument(help="Where the simulated fab goes.")] = Path("vm-demo"),
) -> None:
    """Simulate a fab, run the main job on it, and print the comparison."""
    from vm.config import load_config
    from vm.simulate import simulate

    _claim_for_demo(folder)
    fab, out = simulate(), console()
    config = fab.write(folder, name="simulated polish")
    out.print(
        f"Simulated a polishing line in {folder}: {len(fab.summary):,} wafers, {len(fab.metrology):,} "
        "measured. None of it is real data."
    )
    with _flows():
        from vm.flows import jobs
        from vm.report import page

        outcome = jobs.run(str(config.resolve()))
    _print_outcome(outcome)
    page.write_report(load_config(config), folder / "report.html")
    out.print(f"Report: {folder / 'report.html'}", style="bold")
    out.print("Try next", style="bold")
    for command, purpose in _AFTER_DEMO.items():
        out.print(f"  vm {command.format(shlex.quote(str(config)))}  # {purpose}")


def run(
    configs: ConfigPaths,
    as_of: Annotated[str | None, typer.Option(help="Use only what was known at this time.")] = None,
) -> None:
    """Take in what has arrived, estimate the new runs and revise recent ones."""
    steps = _load(configs, as_of)
    with _flows():
        from vm.flows import jobs

        paths = [str(path) for path in steps]
        outcomes = jobs.run_many(paths, as_of) if len(paths) > 1 else [jobs.run(paths[0], as_of)]
    for step, outcome in zip(steps.values(), outcomes, strict=True):
        if len(steps) > 1:
            console().print(step.name, style="bold underline")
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
    duration(every, "--every")
    (path,) = _load([config], start, end)
    with _flows():
        from vm.flows import jobs

        outcome = jobs.backfill(str(path), start, end, every)
    console().print(f"Cut-offs replayed: {outcome.cutoffs:,}, in the series {outcome.series}")
    _print_outcome(outcome)


def serve(
    configs: ConfigPaths,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The UI's port, unless PREFECT_API_URL names a server.")
    ] = 4200,
    limit: Annotated[
        int | None,
        typer.Option(min=1, help="Runs at once; by default one per step, up to the cores."),
    ] = None,
) -> None:
    """Run each config now and then on its schedule, with the Prefect UI."""
    from vm.flows import quiet_console

    steps, out = _load(configs), console()
    quiet_console()
    from vm.flows import serving
    from vm.flows.connection import connected

    def greet(address: str) -> None:
        for step in steps.values():
            zone = step.schedule.timezone or step.timezone
            out.print(f'Serving {step.name} at "{step.schedule.cron}", {zone}')
        out.print(f"Prefect UI: {address}", style="bold")
        out.print("Stop with Ctrl-C.")

    deployments = serving.deployments(steps)
    with connected(ui_port=port) as address:
        serving.serve(deployments, limit=limit, on_ready=partial(greet, address), say=out.print)
    out.print("Stopped.")


def _load(paths: list[Path], *times: str | None) -> dict[Path, Config]:
    """Check the configs and the times, so that a mistake does not have to wait for a server."""
    from vm.config import load_config

    steps = {path.resolve(): load_config(path) for path in paths}
    for time in times:
        if time is not None:
            from vm.pipeline.moments import moment

            moment(time, steps[paths[0].resolve()])
    return steps


@contextmanager
def _flows() -> Iterator[None]:
    """Within, flows have a server to report to, and show their progress here."""
    from vm.flows import quiet_console

    quiet_console()
    from vm.flows.connection import connected

    with connected(), progress() as report:
        from vm.flows.progress import watched_by

        with watched_by(report):
            yield


def _claim_for_demo(folder: Path) -> None:
    """Take a new or empty folder, or start an earlier demo's afresh."""
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / _DEMO_MARK).exists() and any(folder.iterdir()):
        raise VmError(f"{folder} holds files that are not the demo's. Name a new folder: `vm demo FOLDER`.")
    (folder / _DEMO_MARK).write_text("`vm demo` made this folder, and may overwrite it.\n")
    if (folder / "store").exists():
        shutil.rmtree(folder / "store")


def _print_outcome(outcome: Outcome) -> None:
    from vm.report import sentences
    from vm.results.alerts import change_alert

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
