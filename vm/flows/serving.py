"""Runs the process steps on their schedules."""

import os
import signal
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import cast
from uuid import UUID

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.schedules import Cron, Schedule
from prefect.states import Crashed
from prefect.types.entrypoint import EntrypointType

from vm.config import Config
from vm.errors import ConfigError
from vm.flows.journal import KILLED, OPEN_STATES, close_run
from vm.flows.names import label


def schedules(steps: Mapping[Path, Config]) -> dict[Path, Schedule]:
    """Check that the steps can be served together. This needs no server."""
    for name, count in Counter(label(step.name) for step in steps.values()).items():
        if count > 1:
            raise ConfigError(f"{count} configs are named {name!r}. Give each process step its own name.")
    found = {}
    for path, step in steps.items():
        try:
            found[path] = Cron(step.schedule.cron, timezone=step.schedule.timezone or step.timezone)
        except ValueError as error:
            raise ConfigError(f'{path}: schedule.cron: {error}. Every hour is "0 * * * *".') from error
    return found


def serve(
    steps: Mapping[Path, Config],
    *,
    limit: int | None,
    on_ready: Callable[[], None],
    say: Callable[[str], None],
) -> None:
    """Run each step now and then on its schedule, until Ctrl-C or SIGTERM. `say` is told how runs end.

    Each step has a scheduled run, and a backfill to start from the UI. The store's lock keeps writers apart:
    a deployment's concurrency limit would stay taken after a kill.
    """
    from vm.flows import jobs  # not before the server has been started, to import both at once
    from vm.flows.workers import WorkerPool

    flows, active = dict[UUID, str](), list[UUID]()
    with get_client(sync_client=True) as client:
        for path, cron in schedules(steps).items():
            for flow, schedule in ((jobs.run, cron), (jobs.backfill, None)):
                deployment = flow.to_deployment(
                    label(steps[path].name),
                    schedule=schedule,
                    parameters={"config": str(path.resolve())},
                    entrypoint_type=EntrypointType.MODULE_PATH,
                )
                deployment_id, is_paused = _deploy(client, cast(RunnerDeployment, deployment))
                flows[deployment_id] = flow.fn.__name__
                if schedule and is_paused:
                    say(f"{steps[path].name} is paused, and stays so until it is resumed in the Prefect UI.")
                elif schedule:
                    active.append(deployment_id)
        _clear_leftovers(client, list(flows))
        for deployment_id in active:
            client.create_flow_run_from_deployment(deployment_id)
        pool = WorkerPool(client, flows, limit or min(len(steps), os.cpu_count() or 1), say)
        handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            on_ready()
            pool.work()
        signal.signal(signal.SIGTERM, handler)
        pool.cancel_unfinished()
        _clear_leftovers(client, list(flows))


def _deploy(client: SyncPrefectClient, deployment: RunnerDeployment) -> tuple[UUID, bool]:
    """Create or update it, and say whether it is paused. The UI has two switches for that, and both stay."""
    is_paused = False
    with suppress(ObjectNotFound):
        before = client.read_deployment_by_name(deployment.full_name)
        is_switched_off = bool(before.schedules) and not any(schedule.active for schedule in before.schedules)
        deployment.paused, is_paused = before.paused, before.paused or is_switched_off
        for schedule in deployment.schedules or ():
            schedule.active = not is_switched_off
    return cast(UUID, deployment.apply()), is_paused


def _clear_leftovers(client: SyncPrefectClient, ids: list[UUID]) -> None:
    """Close the runs that a kill left open, and drop the missed slots: one run makes up for all."""

    def due(states: object) -> list[FlowRun]:
        served = DeploymentFilter.model_validate({"id": {"any_": ids}})
        wanted = FlowRunFilter.model_validate(
            {"state": states, "expected_start_time": {"before_": datetime.now(UTC)}}
        )
        runs: list[FlowRun] = []
        while page := client.read_flow_runs(
            deployment_filter=served, flow_run_filter=wanted, offset=len(runs)
        ):
            runs += page
        return runs

    for run in due(OPEN_STATES):
        close_run(client, run, Crashed(message=KILLED))
    for run in due({"type": {"any_": ["SCHEDULED"]}}):
        if run.auto_scheduled:
            client.delete_flow_run(run.id)
