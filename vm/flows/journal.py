"""Closes the flow runs of a process that was killed, which the server would show as running for ever.

Each process lists its runs in a file, and holds a lock beside it for as long as it lives. Its companion
closes them at once. If that was killed too, the next process to report to the same server does.

Prefect is imported on use: a companion that only waits has no need of it.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import UUID, uuid4

from filelock import FileLock, Timeout

from vm.errors import VmError
from vm.flows import companion
from vm.flows.names import without_progress

if TYPE_CHECKING:
    from prefect.client.orchestration import SyncPrefectClient
    from prefect.client.schemas.objects import FlowRun, State

OPEN_STATES = {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}
KILLED = "Its process was killed. The work that was committed is kept."

_journal: ContextVar[Path | None] = ContextVar("journal", default=None)


def new_path(home: Path, api_url: str | None) -> Path:
    """Journals for the same server differ only after the dash."""
    return home / "vm-runs" / f"{hashlib.sha256((api_url or '').encode()).hexdigest()[:12]}-{uuid4().hex}.txt"


@contextmanager
def kept(path: Path) -> Iterator[None]:
    """Within, flows are noted at `path`. First, the runs of processes that have died are closed."""
    for other in path.parent.glob(f"{path.name.split('-')[0]}-*.txt"):
        with suppress(Timeout):
            close_listed(other, wait_s=0)
    with _lock(path):
        token = _journal.set(path)
        try:
            yield
        except VmError:  # its run has failed in good order; after anything else, one may still be open
            _discard(path)
            raise
        finally:
            _journal.reset(token)
        _discard(path)


def note(run_id: str) -> None:
    if path := _journal.get():
        with path.open("a") as lines:
            lines.write(f"{run_id}\n")


def main(path: str) -> None:
    """The companion of a process that reports to a server it was given."""
    companion.wait_for_parent()
    if Path(path).exists():
        close_listed(Path(path))


def close_run(client: SyncPrefectClient, run: FlowRun, ending: State[Any]) -> None:
    """End a flow run whose process is gone, and its tasks."""
    from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter

    for task in client.read_task_runs(
        flow_run_filter=FlowRunFilter.model_validate({"id": {"any_": [run.id]}}),
        task_run_filter=TaskRunFilter.model_validate({"state": OPEN_STATES}),
    ):
        client.set_task_run_state(task.id, ending.fresh_copy(), force=True)
    client.set_flow_run_name(run.id, without_progress(run.name))
    client.set_flow_run_state(run.id, ending.fresh_copy(), force=True)


def close_listed(path: Path, wait_s: float = 10) -> None:
    """Once their process has let go of the lock."""
    from prefect import get_client
    from prefect.exceptions import ObjectNotFound
    from prefect.states import Crashed

    with _lock(path).acquire(wait_s), get_client(sync_client=True) as client:
        for run_id in map(UUID, path.read_text().split() if path.exists() else ()):
            with suppress(ObjectNotFound):
                run = client.read_flow_run(run_id)
                if run.state and not run.state.is_final():
                    close_run(client, run, Crashed(message=KILLED))
        _discard(path)


def _lock(path: Path) -> FileLock:
    return FileLock(path.with_suffix(".lock"))


def _discard(path: Path) -> None:
    path.unlink(missing_ok=True)
    with suppress(OSError):  # Windows keeps a file that is open
        path.with_suffix(".lock").unlink()
