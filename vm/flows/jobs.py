"""The flows: a run, a backfill, and the runs of several process steps together."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

import pandas as pd
from prefect import flow, get_client, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import flow_run

from vm.config import Config, load_config
from vm.errors import VmError
from vm.flows import artifacts, events
from vm.flows.cluster import cluster
from vm.flows.failures import RETRY_DELAYS_S, failing_plainly, is_transient
from vm.flows.progress import ProgressBar
from vm.history.series import LIVE, Series
from vm.pipeline import jobs
from vm.pipeline.jobs import Outcome
from vm.pipeline.moments import span
from vm.pipeline.updating import update
from vm.report import sentences
from vm.results.estimates import read_estimates
from vm.results.status import read_status
from vm.store import Store

__all__ = ["backfill", "run", "run_many"]

_CHARTED = pd.Timedelta(days=7)

# The store knows what is done. Prefect's cache would hash whole tables, and miss a file that changed.
_ingest = task(name="Read new files", task_run_name="Read new files", cache_policy=NO_CACHE)(jobs.ingest)
_estimate = task(name="Estimate", task_run_name="Estimate new runs", cache_policy=NO_CACHE)(jobs.estimate)
_replay = task(name="Replay", task_run_name="Replay the cut-offs", cache_policy=NO_CACHE)(jobs.replay)


@flow(name="vm-run", flow_run_name="{config}", persist_result=False)
@failing_plainly
def run(config: str, as_of: str | None = None) -> Outcome:
    """Take in what has arrived, estimate the new runs and revise recent ones.

    Args:
        config: The absolute path of the process step's TOML file.
        as_of: Use only what was known at this time, such as "2025-03-04 06:00". By default, everything.
    """
    step = load_config(config)
    _name_run(f"{step.name} " + (f"as of {as_of}" if as_of else f"at {_slot()}"))
    return _publish(step, _update_store(step, partial(_estimate, as_of=as_of)))


@flow(name="vm-backfill", flow_run_name="{config}", persist_result=False)
@failing_plainly
def backfill(config: str, start: str | None = None, end: str | None = None, every: str = "6h") -> Outcome:
    """Replay history as the schedule would have met it.

    Args:
        config: The absolute path of the process step's TOML file.
        start: The first cut-off, such as "2025-03-04". By default, the first run.
        end: The last cut-off. By default, the last result.
        every: The time between cut-offs, such as "30min", "6h" or "1d".
    """
    step = load_config(config)
    _name_run(f"{step.name} from {start or 'the start'} to {end or 'the end'}, every {every}")
    replay = partial(_replay, start=start or None, end=end or None, every=span(every, "every"))
    return _publish(step, _update_store(step, replay))


@flow(name="vm-run-many", flow_run_name="several steps", persist_result=False)
@failing_plainly
def run_many(configs: list[str], as_of: str | None = None) -> list[Outcome]:
    """Run several process steps. Those with the same `[dask]` table share its cluster, a step to a worker.

    Args:
        configs: The absolute paths of the steps' TOML files. A step that fails does not stop the others.
        as_of: Use only what was known at this time. By default, all that is known.
    """
    steps = {path: load_config(path) for path in configs}
    _name_run(f"{len(steps)} steps " + (f"as of {as_of}" if as_of else f"at {_slot()}"))
    results: dict[str, Any] = {}
    for dask in dict.fromkeys(step.dask for step in steps.values()):
        paths = [path for path, step in steps.items() if step.dask == dask]
        with cluster(dask) as workers:
            if workers:
                pending = {path: workers.submit(jobs.run, steps[path], as_of=as_of) for path in paths}
                states = {path: _collect(steps[path], pending[path], return_state=True) for path in paths}
            else:
                states = {path: run(path, as_of, return_state=True) for path in paths}
        results |= {path: state.result(raise_on_failure=False) for path, state in states.items()}
    if faults := [
        f"{steps[path].name}: {result}" for path, result in results.items() if not isinstance(result, Outcome)
    ]:
        raise VmError("\n".join([f"{len(faults)} of {len(steps)} steps failed", *faults]))
    return [results[path] for path in configs]


@task(
    name="Update the store",
    task_run_name="Update the store of {config.name}",
    cache_policy=NO_CACHE,
    retries=len(RETRY_DELAYS_S),
    retry_delay_seconds=RETRY_DELAYS_S,
    retry_condition_fn=is_transient,
)
def _update_store(config: Config, work: Callable[..., Outcome]) -> Outcome:
    """The stages are retried together, since a failed one leaves half its changes staged on the store."""
    with cluster(config.dask) as workers:
        hooks: dict[str, Any] = {"progress": ProgressBar(), "map_work": workers and workers.map}
        return update(config, lambda store: work(config, store, _ingest(config, store, **hooks), **hooks))


@task(name="Run on Dask", task_run_name="Run {config.name} on Dask", cache_policy=NO_CACHE)
def _collect(config: Config, pending: Future[Outcome]) -> Outcome:
    return _publish(config, pending.result())


@task(name="Publish", task_run_name="Publish the results of {config.name}", cache_policy=NO_CACHE)
def _publish(config: Config, outcome: Outcome) -> Outcome:
    for line in [sentences.account(outcome), *outcome.intake.notes]:
        get_run_logger().info("%s", line)
    store, is_live = Store(config.store), outcome.series == LIVE
    cutoff = outcome.cutoff or pd.Timestamp.now("UTC")
    status = read_status(config, store, cutoff)
    since = min(cutoff, status.newest_run_at or cutoff) - _CHARTED
    estimates = read_estimates(store, first=not is_live, series=Series(outcome.series), since=since)
    pages = {
        "Counts": artifacts.counts(outcome, status),
        "Estimate against baseline": artifacts.comparison(outcome),
        "Chart": artifacts.chart(estimates),
        "Quarantine": artifacts.quarantine(status),
    }
    if is_live:
        events.emit_live(config, outcome, status)
        pages |= {"Measure next": artifacts.measure_next(status), "Alerts": artifacts.alerts(status)}
    else:
        events.emit_replayed(config, outcome)
        pages = {f"Backfill {title.lower()}": page for title, page in pages.items()}
    artifacts.publish(config, pages)
    return outcome


def _name_run(name: str) -> None:
    """Once its config has loaded, a run can have a better name than that file's path."""
    with get_client(sync_client=True) as client:
        client.set_flow_run_name(flow_run.id, name)


def _slot() -> str:
    return f"{flow_run.scheduled_start_time:%Y-%m-%d %H:%M} UTC"
