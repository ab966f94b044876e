"""The commands that are Prefect flow runs: `demo`, `run`, `backfill` and `serve`."""

from __future__ import annotations

import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vm.cli import api
from vm.cli.terminal import ConfigPath, console, duration, progress
from vm.errors import ConfigError, VmError
from vm.runtime import import_quickly

if TYPE_CHECKING:
    from vm.config import Config
    from vm.pipeline.jobs import Outcome

ConfigPaths = Annotated[
    list[Path], typer.Argument(metavar="CONFIG...", help="A TOML file for each process step.")
]

# These bring the libraries for reading and for learning, which take over a second to import.
_OF_A_FULL_JOB = ("vm.ingest.staging", "pandera.pandas", "vm.pipeline.estimator")
_DEMO_MARK = ".vm-demo"
_AFTER_DEMO = {
    "status {}": "alerts, and the wafers to measure next",
    "causes {}": "the chamber that drifts, and its sensor",
    "export {} estimates.csv": "every wafer's estimate",
    "export {} sites.csv --sites": "every site's estimate",
    "backfill {}": "replay history, to see the live error",
    "evaluate {}": "compare methods on hidden measurements",
    "plan {}": "how much to measure",
    "serve {}": "run it hourly, with the Prefect UI",
}


def demo(
    folder: Annotated[Path, typer.Argument(help="The folder for the simulated line.")] = Path("vm-demo"),
) -> None:
    """Simulate a polishing line, estimate its wafers, and write its report."""
    from vm.config import load_config
    from vm.demo import write_demo

    _claim_for_demo(folder)
    config, wafers = write_demo(folder)
    out = console()
    out.print(
        f"Simulated a polisher in {folder}: {len(wafers):,} wafers of {wafers['product'].nunique()} products "
        f"in {wafers['chamber'].nunique()} chambers, up to now. None of it is real data."
    )
    with _flows(*_OF_A_FULL_JOB):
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
    """Read the new input, estimate the new runs and revise the recent estimates."""
    paths = list(dict.fromkeys(path.resolve() for path in configs))
    if len(paths) > 1:
        return _run_many(paths, as_of)
    _load(configs, as_of)
    with _flows():
        from vm.flows import jobs

        outcome = jobs.run(str(paths[0]), as_of)
    return _print_outcome(outcome)


def _run_many(paths: list[Path], as_of: str | None) -> None:
    """Run several steps. One that fails, even for its config, does not stop the others."""
    steps: dict[Path, Config] = {}
    for path in paths:
        with suppress(ConfigError):
            steps |= _load([path], as_of)
    configs = list(map(str, paths))
    failure = None
    with _flows():
        from vm.flows import jobs
        from vm.flows.failures import StepsFailedError

        try:
            outcomes = dict(zip(configs, jobs.run_many(configs, as_of), strict=True))
        except StepsFailedError as error:
            outcomes = error.outcomes
            failure = error
    for config, outcome in outcomes.items():
        console().print(steps[Path(config)].name, style="bold underline")
        _print_outcome(outcome)
    if failure:
        raise failure


def backfill(
    config: ConfigPath,
    start: Annotated[
        str | None, typer.Option("--from", help="The first cut-off; by default the first run.")
    ] = None,
    end: Annotated[
        str | None, typer.Option("--to", help="The last cut-off; by default the last result.")
    ] = None,
    every: Annotated[str, typer.Option(help="The time between cut-offs, such as 6h.")] = "6h",
) -> None:
    """Replay history as the schedule would have met it."""
    duration(every, "--every")
    (path,) = _load([config], start, end)
    with _flows(*_OF_A_FULL_JOB):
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
        typer.Option(min=1, help="Scheduled jobs at once; by default one per step, up to the cores."),
    ] = None,
    has_api: Annotated[bool, typer.Option("--api", help="Also start the HTTP service of `vm api`.")] = False,
    api_port: api.Port = api.PORT,
    api_host: api.Host = api.HOST,
    max_body_mb: api.MaxBody = api.MAX_BODY_MB,
) -> None:
    """Run each config now and then on its schedule, with the Prefect UI."""
    steps = _load(configs)
    out = console()
    _import_prefect()
    from vm.flows import serving
    from vm.flows.connection import connected, is_server_given

    def greet(address: str) -> None:
        for step in steps.values():
            zone = step.schedule.timezone or step.timezone
            out.print(f'Serving {step.name} at "{step.schedule.cron}", {zone}')
        out.print(f"Prefect UI: {address}", style="bold")
        out.print("Stop with Ctrl-C.")

    serving.schedules(steps)
    service = api.in_background(list(steps.values()), api_host, api_port, max_body_mb)
    with connected(ui_port=port) as address, service if has_api else nullcontext():
        on_ready = partial(greet, address)
        serving.serve(steps, limit=limit, waits_for_server=is_server_given(), on_ready=on_ready, say=_say)
    out.print("Stopped.")


def _say(line: str) -> None:
    console().print(line)


def _load(paths: list[Path], start: str | None = None, end: str | None = None) -> dict[Path, Config]:
    """Load the configs and check the times, so that a mistake does not have to wait for a server."""
    from vm.config import load_config

    steps = {path.resolve(): load_config(path) for path in paths}
    if start is not None or end is not None:
        from vm.pipeline.moments import period

        period(start, end, steps[paths[0].resolve()])
    return steps


def _import_prefect() -> None:
    """Import Prefect, with its log kept off the terminal."""
    from vm.flows import quiet_console

    quiet_console()
    import_quickly("vm.flows.connection")


@contextmanager
def _flows(*modules: str) -> Iterator[None]:
    """Give the flows that are called within a server to report to, and show their progress here.

    The `modules`, which they are sure to need, are imported while the server starts.
    """
    _import_prefect()
    from vm.flows.connection import connected

    with connected(modules=modules), progress() as report:
        from vm.flows.progress import watched_by

        with watched_by(report):
            yield


def _claim_for_demo(folder: Path) -> None:
    """Take a new or empty folder, or start an earlier demo's afresh."""
    from vm.demo import WRITTEN

    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / _DEMO_MARK).exists() and any(folder.iterdir()):
        raise VmError(f"{folder} holds files that are not the demo's. Name a new folder: `vm demo FOLDER`.")
    (folder / _DEMO_MARK).write_text("`vm demo` made this folder, and may overwrite it.\n")
    for name in WRITTEN:
        if (folder / name).exists():
            shutil.rmtree(folder / name)


def _print_outcome(outcome: Outcome) -> None:
    from vm.report import sentences, summary
    from vm.results.alerts import change_alert

    out = console()
    set_aside = summary.set_aside(outcome)
    out.print(sentences.account(outcome), style=None if set_aside else "bold")
    if set_aside:
        out.print(set_aside, style="bold")
    for line in sentences.details(outcome):
        out.print(f"  {line}")
    for note in [
        *outcome.notes,
        *(
            change_alert(change).message
            for change in sorted(outcome.tally.changes, key=itemgetter("happened_at"))[-5:]
        ),
    ]:
        out.print(f"Note: {note}")
    for comparison in outcome.comparisons:
        out.print(comparison.target, style="bold")
        for line in sentences.verdict(comparison):
            out.print(f"  {line}")
