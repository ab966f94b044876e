"""The flows: a run, a backfill, and the runs of several process steps together."""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any, cast

import pandas as pd
from prefect import flow, get_run_logger
from prefect.context import FlowRunContext
from prefect.runtime import flow_run
from pydantic import WithJsonSchema

from vm.config import Config, load_config
from vm.config.chain import upstream_first
from vm.config.job import Dask
from vm.errors import ConfigError, VmError
from vm.flows import artifacts, events, journal
from vm.flows.cluster import cluster, map_on
from vm.flows.credentials import secrets_of
from vm.flows.failures import StepsFailedError, failing_plainly, retrying
from vm.flows.names import run_name_at, without_progress
from vm.flows.progress import rename_run, run_part, shown_progress
from vm.history.production import in_force
from vm.history.series import LIVE, Series
from vm.pipeline import jobs
from vm.pipeline.jobs import Outcome
from vm.report import sentences, summary
from vm.results.alerts import RECENT
from vm.results.estimates import read_estimates
from vm.results.status import read_status
from vm.store import Store

__all__ = ["backfill", "run", "run_many"]

# The UI's form hides the box of a parameter that may be null behind a tab. Left empty, it means None.
_OptionalTime = Annotated[str | None, WithJsonSchema({"type": "string"})]


@flow(name="vm-run", persist_result=False)
@failing_plainly
def run(config: str, as_of: _OptionalTime = "", after: tuple[str, ...] = ()) -> Outcome:
    """Take in what has arrived, estimate the new runs and revise recent ones.

    Args:
        config: The absolute path of the process step's TOML file.
        as_of: Use only what was known at this time, such as "2025-03-04 06:00 UTC". By default, everything.
        after: The TOML files of upstream steps to run first. One that fails does not stop this step.
    """
    step = _load(config)
    name = _begin(step.name, _with_time(step.name, as_of))
    for upstream in after:
        _run_here(upstream, as_of)
    return _run_job(step, name, partial(jobs.run, as_of=as_of or None))


@flow(name="vm-backfill", persist_result=False)
@failing_plainly
def backfill(config: str, start: _OptionalTime = "", end: _OptionalTime = "", every: str = "6h") -> Outcome:
    """Replay history as the schedule would have met it.

    Args:
        config: The absolute path of the process step's TOML file.
        start: The first cut-off, such as "2025-03-04". By default, the first run.
        end: The last cut-off, such as "2025-03-31 18:00 UTC". By default, the last result.
        every: The time between cut-offs, such as "30min", "6h" or "1d".
    """
    step = _load(config)
    name = _begin(step.name, f"{step.name} from {start or 'the start'} to {end or 'the end'}, every {every}")
    return _run_job(step, name, partial(jobs.backfill, start=start or None, end=end or None, every=every))


@flow(name="vm-run-many", persist_result=False)
@failing_plainly
def run_many(configs: list[str], as_of: _OptionalTime = "") -> list[Outcome]:
    """Run several process steps, each after those that it takes inputs from.

    Steps with the same `[dask]` table share its cluster, a step to a worker.

    Args:
        configs: The absolute paths of the steps' TOML files. A step that fails does not stop the others.
        as_of: Use only what was known at this time. By default, all that is known.
    """
    subject = f"{len(configs)} steps"
    _begin(subject, _with_time(subject, as_of))
    steps: dict[str, Config] = {}
    results: dict[str, Any] = {}
    for path in configs:
        with suppress(ConfigError):  # its own run says why
            steps[path] = load_config(path)
    for files in upstream_first({Path(path).resolve(): step for path, step in steps.items()}):
        results |= _run_stage({path: steps[path] for path in steps if Path(path).resolve() in files}, as_of)
    results |= {path: _run_here(path, as_of) for path in configs if path not in steps}
    outcomes = {path: results[path] for path in configs if isinstance(results[path], Outcome)}
    if faults := [
        f"{steps[path].name}: {result}" if path in steps else str(result)
        for path, result in results.items()
        if path not in outcomes
    ]:
        raise StepsFailedError(
            "\n".join([f"{len(faults)} of {len(results)} steps failed", *faults]), outcomes
        )
    return [outcomes[path] for path in configs]


def _run_stage(steps: dict[str, Config], as_of: str | None) -> dict[str, object]:
    """Run steps that do not depend on each other, and return each one's outcome or error by its path."""
    results: dict[str, object] = {}
    # Steps on one Dask worker would see each other's secrets.
    on_dask = {path: step.dask for path, step in steps.items() if step.dask and not step.secrets}
    for dask in dict.fromkeys(on_dask.values()):
        sharing = {path: steps[path] for path in on_dask if on_dask[path] == dask}
        results |= _run_on_dask(dask, sharing, as_of or None)
    return results | {path: _run_here(path, as_of) for path in steps if path not in results}


def _run_here(config: str, as_of: str | None) -> object:
    return run(config, as_of, return_state=True).result(raise_on_failure=False)


def _run_on_dask(dask: Dask, steps: dict[str, Config], as_of: str | None) -> dict[str, object]:
    """Run whole steps on a cluster, and return each one's outcome or error by its config's path."""

    def collect(step: Config, pending: Future[Outcome]) -> object:
        state = run_part(
            f"Run {step.name} on Dask", lambda: _publish(step, pending.result()), return_state=True
        )
        return state.result(raise_on_failure=False)

    try:
        with cluster(dask) as workers:
            assert workers
            pending = {path: workers.submit(jobs.run, step, as_of=as_of) for path, step in steps.items()}
            return {path: collect(step, pending[path]) for path, step in steps.items()}
    except VmError as error:
        return dict.fromkeys(steps, error)


def _run_job(config: Config, run_name: str, job: Callable[..., Outcome]) -> Outcome:
    """Call a job of the pipeline with the step's secrets and cluster, and publish its results."""
    with secrets_of(config):
        with cluster(config.dask) as workers, shown_progress(run_name) as progress:
            map_work = partial(map_on, workers) if workers else None
            outcome = retrying(partial(job, config, progress=progress, map_work=map_work, run_part=run_part))
        return _publish(config, outcome)


def _publish(config: Config, outcome: Outcome) -> Outcome:
    """Send a job's outcome to Prefect as events, log lines and artifacts."""
    events.emit_changes(config, outcome)  # at once, since no later run would
    for line in filter(None, [summary.set_aside(outcome), sentences.account(outcome), *outcome.notes]):
        get_run_logger().info("%s", line)
    publish_status = partial(_publish_status, config, outcome)
    retrying(lambda: run_part(f"Publish the results of {config.name}", publish_status))
    return outcome


def _publish_status(config: Config, outcome: Outcome) -> None:
    store = Store(config.store)
    is_live = outcome.series == LIVE
    cutoff = outcome.cutoff or pd.Timestamp.now("UTC")
    status = read_status(config, store, cutoff, {outcome.series: outcome.comparisons})
    if is_live:
        events.emit_conditions(config, status)
        estimates = status.recent
    else:
        since = min(cutoff, status.newest_run_at or cutoff) - RECENT
        estimates = read_estimates(store, first=True, series=Series(outcome.series), since=since)
    artifacts.publish(in_force(config, store), outcome, status, estimates)


def _load(config: str) -> Config:
    """Load a flow's config. If that fails, the run is named after the file."""
    try:
        return load_config(config)
    except VmError:
        _begin(config, config)
        raise


def _begin(subject: str, description: str) -> str:
    """List the flow run in the journal, name it with a `description` of its `subject`, and return the name.

    A name that someone may have chosen stays in front, or alone if it already names the subject. The server
    does not tell whether it made up the name of a run that was started by hand, so that one stays too.
    """
    journal.add_run(flow_run.id)
    context = cast(Any, FlowRunContext.get())  # within a flow, none of its parts is None
    is_by_hand = context.flow_run.deployment_id and not context.flow_run.auto_scheduled
    given = without_progress(context.flow_run.name) if is_by_hand or context.flow.flow_run_name else ""
    name = given if subject in given else ": ".join(filter(None, [given, description]))
    rename_run(name)
    return name


def _with_time(subject: str, as_of: str | None) -> str:
    return f"{subject} as of {as_of}" if as_of else run_name_at(subject, flow_run.scheduled_start_time)
