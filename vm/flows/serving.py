"""Deploys the process steps, and runs them on their schedules."""

import multiprocessing
from collections import Counter
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, cast
from uuid import UUID

from prefect import Flow, get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.client.schemas.objects import DeploymentSchedule, FlowRun, State
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner
from prefect.schedules import Cron
from prefect.states import Cancelled
from prefect.types.entrypoint import EntrypointType

from vm.config import Config
from vm.config.chain import upstream_first, upstream_of
from vm.errors import ConfigError
from vm.flows import journal
from vm.flows.names import deployment_name, run_name_at, without_progress
from vm.flows.runners import run_until_interrupted
from vm.flows.schedules import merged
from vm.processes import cores, end_with_parent
from vm.runtime import tune_process

Say = Callable[[str], None]

_POLL_S = 2  # a free slot stays empty until the next poll


def schedules(steps: Mapping[Path, Config]) -> dict[Path, CronSchedule]:
    """Return each step's schedule, and check that the steps can be served together. This needs no server."""
    for name, count in Counter(deployment_name(step.name) for step in steps.values()).items():
        if count > 1:
            raise ConfigError(f"{count} configs are named {name!r}. Give each process step its own name.")
    upstream_first(steps)  # which refuses a cycle
    found = {}
    for path, step in steps.items():
        try:
            cron = Cron(step.schedule.cron, timezone=step.schedule.timezone or step.timezone)
        except ValueError as error:
            raise ConfigError(f'{path}: schedule.cron: {error}. Every hour is "0 * * * *".') from error
        found[path] = CronSchedule(cron=cron.cron, timezone=cron.timezone)
    return found


def serve(
    steps: Mapping[Path, Config],
    *,
    limit: int | None,
    waits_for_server: bool,
    on_ready: Callable[[], None],
    say: Say,
) -> None:
    """Run each step now and then on its schedule, until Ctrl-C or SIGTERM.

    Each step also gets a backfill to start from the UI. Backfills have a runner of their own, so they never
    take a scheduled run's slot. `say` is told how each run ends, in that run's process, so it must pickle.
    """
    from vm.flows import jobs  # imported late, so that the server can start meanwhile

    limit = limit or min(len(steps), cores())
    factories = [
        partial(_make_runner, jobs.run, steps, schedules(steps), limit=limit, say=say),
        partial(_make_runner, jobs.backfill, steps, {}, limit=1, say=say),
    ]
    run_until_interrupted(factories, waits_for_server=waits_for_server, on_ready=on_ready, say=say)


def _make_runner(
    flow: Flow[..., Any],
    steps: Mapping[Path, Config],
    crons: Mapping[Path, CronSchedule],
    *,
    limit: int,
    say: Say,
) -> Runner:
    """Return a runner with a deployment of `flow` for each step, and queue a run of each active schedule.

    The store's lock keeps a step's runs apart. A deployment's concurrency limit could stay taken after a
    kill or an outage, and would then stop the schedule.
    """
    runner = Runner(flow.name, _POLL_S, prefetch_seconds=0, limit=limit, pause_on_shutdown=False)
    flow = _with_hooks(flow, say)
    deployment_ids = []
    active_ids = {}
    with get_client(sync_client=True) as client:
        for path in chain.from_iterable(upstream_first(steps)):
            step = steps[path]
            name = deployment_name(step.name)
            # Waiting for an upstream step's own run could take the slot that this run needs.
            after = [str(other) for other in upstream_of(path, steps) if other in active_ids]
            is_paused, deployed = _as_deployed(client, f"{flow.name}/{name}")
            timing = merged(crons.get(path), deployed)
            deployment_id = runner.add_flow(
                flow,
                name,
                paused=is_paused,
                schedules=timing.kept,
                parameters={"config": str(path.resolve())} | ({"after": after} if after else {}),
                entrypoint_type=EntrypointType.MODULE_PATH,
            )
            deployment_ids.append(cast(UUID, deployment_id))
            for note in timing.notes:
                say(f"{flow.name}/{name} {note}.")
            if path in crons and (is_paused or not timing.is_active):
                say(f"{step.name} is paused, and stays so until it is resumed in the Prefect UI.")
            elif path in crons:
                active_ids[path] = deployment_ids[-1]
        _clear_leftovers(client, deployment_ids)
        for path, active_id in active_ids.items():
            client.create_flow_run_from_deployment(
                active_id, name=run_name_at(steps[path].name, datetime.now(UTC))
            )
    return runner


def _as_deployed(client: SyncPrefectClient, full_name: str) -> tuple[bool, list[DeploymentSchedule]]:
    """Return whether a deployment is paused, and its schedules. Deploying would reset both."""
    try:
        deployment = client.read_deployment_by_name(full_name)
    except ObjectNotFound:
        return False, []
    return deployment.paused, deployment.schedules


def _clear_leftovers(client: SyncPrefectClient, deployment_ids: list[UUID]) -> None:
    """Close the runs that a kill or an outage left open, and drop the missed slots: one run covers all."""

    def due_runs(states: object) -> list[FlowRun]:
        served = DeploymentFilter.model_validate({"id": {"any_": deployment_ids}})
        wanted = FlowRunFilter.model_validate(
            {"state": states, "expected_start_time": {"before_": datetime.now(UTC)}}
        )
        runs: list[FlowRun] = []
        while page := client.read_flow_runs(
            deployment_filter=served, flow_run_filter=wanted, offset=len(runs)
        ):
            runs += page
        return runs

    for run in due_runs(journal.OPEN_STATES):
        journal.mark_crashed(client, run)
    for run in due_runs({"type": {"any_": ["SCHEDULED"]}}):
        if run.auto_scheduled:
            client.delete_flow_run(run.id)


def _with_hooks(flow: Flow[..., Any], say: Say) -> Flow[..., Any]:
    """Return a copy of `flow` for a runner, which starts a process for each run."""

    def set_up_process(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
        tune_process()
        if parent := multiprocessing.parent_process():
            end_with_parent(parent.sentinel)

    def report_ending(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
        ending = Cancelled(message=state.message) if state.is_cancelling() else state
        with get_client(sync_client=True) as client:
            run = client.read_flow_run(flow_run.id)  # it was renamed as it ran
            if ending.is_cancelled() or ending.is_crashed():
                journal.close_tasks(client, run, ending)
        say(": ".join(filter(None, (without_progress(run.name), ending.name, ending.message))))

    return flow.with_options(
        on_running=[set_up_process],
        on_completion=[report_ending],
        on_failure=[report_ending],
        on_cancellation=[report_ending],
        on_crashed=[report_ending],
    )
