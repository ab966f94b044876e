"""Runs the process steps on their schedules."""

import asyncio
import os
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import cast
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.client.schemas.objects import FlowRun, State
from prefect.deployments.runner import RunnerDeployment
from prefect.events.clients import get_events_subscriber
from prefect.events.filters import EventFilter, EventNameFilter
from prefect.runner import Runner
from prefect.schedules import Cron
from prefect.states import Crashed
from prefect.types.entrypoint import EntrypointType

from vm.config import Config
from vm.errors import ConfigError
from vm.flows import jobs
from vm.flows.names import label

_POLL_S = 2  # a free slot stays empty until the next poll
_ENDINGS = [f"prefect.flow-run.{state}" for state in ("Completed", "Failed", "Crashed", "Cancelled")]


def deployments(steps: Mapping[Path, Config]) -> list[RunnerDeployment]:
    """For each step, its scheduled run and a backfill to start from the UI. This needs no server."""
    for name, count in Counter(label(step.name) for step in steps.values()).items():
        if count > 1:
            raise ConfigError(f"{count} configs are named {name!r}. Give each process step its own name.")
    found = []
    for path, step in steps.items():
        try:
            cron = Cron(step.schedule.cron, timezone=step.schedule.timezone or step.timezone)
        except ValueError as error:
            raise ConfigError(f'{path}: schedule.cron: {error}. Every hour is "0 * * * *".') from error
        for flow, schedule in ((jobs.run, cron), (jobs.backfill, None)):
            deployment = flow.to_deployment(
                label(step.name),
                schedule=schedule,
                parameters={"config": str(path.resolve())},
                entrypoint_type=EntrypointType.MODULE_PATH,
            )
            found.append(cast(RunnerDeployment, deployment))
    return found


def serve(
    served: list[RunnerDeployment],
    *,
    limit: int | None,
    on_ready: Callable[[], None],
    say: Callable[[str], None],
) -> None:
    """Run each step now and then on its schedule, until Ctrl-C or SIGTERM. `say` is told how runs end."""
    steps = sum(bool(deployment.schedules) for deployment in served)
    # The store's lock keeps writers apart. A deployment's concurrency limit would stay taken after a kill.
    runner = Runner(
        limit=limit or min(steps, os.cpu_count() or 1), query_seconds=_POLL_S, pause_on_shutdown=False
    )
    ids = [cast(UUID, runner.add_deployment(deployment)) for deployment in served]
    _clear_leftovers(ids)
    with get_client(sync_client=True) as client:
        for deployment_id, deployment in zip(ids, served, strict=True):
            if deployment.schedules:
                client.create_flow_run_from_deployment(deployment_id)
    with suppress(KeyboardInterrupt):
        on_ready()
        asyncio.run(_run(runner, ids, say))
    _clear_leftovers(ids)


async def _run(runner: Runner, ids: list[UUID], say: Callable[[str], None]) -> None:
    journal = asyncio.create_task(_tell_endings(ids, say))
    try:
        await runner.start()
    finally:
        journal.cancel()


def _clear_leftovers(ids: list[UUID]) -> None:
    """Close the runs that a stopped runner left open, and drop the missed slots: one run makes up for all."""
    ours = DeploymentFilter.model_validate({"id": {"any_": ids}})
    open_states = {"type": {"any_": ["SCHEDULED", "PENDING", "RUNNING", "CANCELLING"]}}
    due = FlowRunFilter.model_validate(
        {"state": open_states, "expected_start_time": {"before_": datetime.now(UTC)}}
    )
    with get_client(sync_client=True) as client:
        runs: list[FlowRun] = []
        while page := client.read_flow_runs(deployment_filter=ours, flow_run_filter=due, offset=len(runs)):
            runs += page
        for run in runs:
            if not (run.state and run.state.is_scheduled()):
                crashed: State[None] = Crashed(
                    message="Its runner stopped. The work that was committed is kept."
                )
                client.set_flow_run_state(run.id, crashed, force=True)
            elif run.auto_scheduled:
                client.delete_flow_run(run.id)


async def _tell_endings(ids: list[UUID], say: Callable[[str], None]) -> None:
    ours, since = {f"prefect.deployment.{own}" for own in ids}, datetime.now(UTC)
    async with get_events_subscriber(EventFilter(event=EventNameFilter(name=_ENDINGS))) as events:
        async for event in events:
            if event.occurred >= since and any(resource.id in ours for resource in event.related):
                facts = (
                    event.resource.get(f"prefect.{key}")
                    for key in ("resource.name", "state-name", "state-message")
                )
                say(": ".join(filter(None, facts)))
