"""Executes the runs that the Prefect server has scheduled, in warm processes.

Prefect's runner starts an interpreter for each run, whose imports cost several times the run's work. Here a
worker is forked from a process that has done them, and takes one run after another.
"""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from multiprocessing import forkserver
from multiprocessing.connection import Connection, wait
from typing import Any, NoReturn
from uuid import UUID

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import State
from prefect.client.schemas.responses import FlowRunResponse, SetStateStatus
from prefect.exceptions import Abort, ObjectNotFound, Pause
from prefect.flow_engine import run_flow
from prefect.settings import (
    get_current_settings,
)
from prefect.states import Cancelled, Crashed, Pending
from pydantic import SecretStr

from vm.flows import jobs
from vm.flows.journal import KILLED, close_run
from vm.flows.names import without_progress
from vm.flows.reporting import reporting_to, send_what_is_queued

_POLL_S = 2
# A worker that ends gives its memory back.
_IDLE_S = 90
_RUNS_PER_WORKER = 100


class Worker:
    """A process, and the run that it is at."""

    def __init__(self) -> None:
        context: Any = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
        api, (self.pipe, far_end) = get_current_settings().api, context.Pipe()
        self.process = context.Process(target=_work, args=(far_end, api.url, api.auth_string))
        self.process.start()
        far_end.close()
        self.runs_done, self.idle_since = 0, time.monotonic()

    @property
    def is_spent(self) -> bool:
        is_old = self.runs_done >= _RUNS_PER_WORKER or time.monotonic() - self.idle_since > _IDLE_S
        return is_old or not self.process.is_alive()

    def retire(self) -> None:
        self.pipe.close()
        self.process.join()


class WorkerPool:
    """At most `limit` runs at once, and one of each deployment. `flows` names each one's flow in `jobs`."""

    def __init__(
        self, client: SyncPrefectClient, flows: dict[UUID, str], limit: int, say: Callable[[str], None]
    ) -> None:
        self._client, self._flows, self._limit, self._say = client, flows, limit, say
        self._idle: list[Worker] = []
        self._busy: dict[Worker, FlowRunResponse] = {}

    def work(self) -> NoReturn:
        """Until interrupted. Runs that are under way are then cancelled."""
        _warm_up()
        try:
            while True:
                self._start_due_runs()
                ended = wait([worker.pipe for worker in self._busy], _POLL_S)
                for worker in list(self._busy):
                    self._look_after(worker, has_ended=worker.pipe in ended)
                for worker in [worker for worker in self._idle if worker.is_spent]:
                    self._idle.remove(worker)
                    worker.retire()
        finally:
            for worker in self._busy:
                worker.process.kill()  # the store is made for it
            for worker in (*self._busy, *self._idle):
                worker.retire()

    def cancel_unfinished(self) -> None:
        for run in self._busy.values():
            self._conclude(run.id, Cancelled(message="`vm serve` was stopped."))

    def _start_due_runs(self) -> None:
        due = self._client.get_scheduled_flow_runs_for_deployments(list(self._flows), datetime.now(UTC))
        for run in due:
            if len(self._busy) >= self._limit:
                break
            if any(other.deployment_id == run.deployment_id for other in self._busy.values()):
                continue  # it would only wait for the store
            with suppress(ObjectNotFound):
                if self._client.set_flow_run_state(run.id, Pending()).status == SetStateStatus.ACCEPT:
                    worker = self._idle.pop() if self._idle else Worker()
                    self._busy[worker] = run
                    assert run.deployment_id
                    with suppress(ConnectionError):  # its death is noticed like any other
                        worker.pipe.send((self._flows[run.deployment_id], run.id))

    def _look_after(self, worker: Worker, *, has_ended: bool) -> None:
        run = self._busy[worker]
        if has_ended:
            try:
                worker.pipe.recv()
            except (EOFError, ConnectionError):
                worker.process.join()
        elif self._is_cancelled(run.id):
            worker.process.kill()
            worker.process.join()
        else:
            return
        self._conclude(run.id, Crashed(message=KILLED) if has_ended else Cancelled())
        worker.runs_done, worker.idle_since = worker.runs_done + 1, time.monotonic()
        self._idle.append(worker)
        del self._busy[worker]

    def _is_cancelled(self, run_id: UUID) -> bool:
        try:
            state = self._client.read_flow_run(run_id).state
        except ObjectNotFound:  # deleted in the UI
            return True
        return state is not None and (state.is_cancelling() or state.is_cancelled())

    def _conclude(self, run_id: UUID, otherwise: State[Any]) -> None:
        """Say how a run ended, after closing it if it could not do that itself."""
        with suppress(ObjectNotFound):
            run = self._client.read_flow_run(run_id)
            state = run.state or otherwise
            if state.is_pending() or state.is_running() or state.is_cancelling():
                close_run(self._client, run, state := otherwise)
            self._say(": ".join(filter(None, (without_progress(run.name), state.name, state.message))))


def _warm_up() -> None:
    """Start the process that workers are forked from, deaf to Ctrl-C as they will be: the pool sees to it."""
    if sys.platform != "win32":
        os.environ["PYTHONSAFEPATH"] = "1"  # nothing is imported from the folder that vm was started in
        forkserver.set_forkserver_preload(["vm.flows.preload"])
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        forkserver.ensure_running()
        signal.signal(signal.SIGINT, handler)


def _work(pipe: Connection, api_url: str, password: SecretStr | None) -> None:
    threading.Thread(target=_die_with_pool, daemon=True).start()
    with (
        reporting_to(api_url, password),
        get_client(sync_client=True) as client,
    ):
        with suppress(EOFError, ConnectionError):
            while True:
                flow, run_id = pipe.recv()
                with suppress(Abort, Pause):  # the server has taken the run back
                    run_flow(getattr(jobs, flow), client.read_flow_run(run_id), return_type="state")
                pipe.send(None)
        send_what_is_queued()


def _die_with_pool() -> None:
    if pool := multiprocessing.parent_process():
        pool.join()
        os._exit(1)
