"""Shows a job's progress in the UI, and to whoever started the flow."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context

from prefect import get_client, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import flow_run

from vm.flows.names import with_progress
from vm.pipeline.cutoff import Progress

SHOW_EVERY_S = 2
# A flow's parameters are stored on the server, so a function cannot be one of them.
_watcher: ContextVar[Progress | None] = ContextVar("watcher", default=None)


@contextmanager
def watched_by(watcher: Progress) -> Iterator[None]:
    """Tell `watcher` the progress of the flows that are called within."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


@task(name="Part of a job", task_run_name="{name}", cache_policy=NO_CACHE)
def run_part(name: str, work: Callable[[], object]) -> object:
    """Prefect's cache would hash whole tables, and miss a file that changed. The store knows what is done."""
    return work()


def rename_run(name: str) -> None:
    with get_client(sync_client=True) as client:
        client.set_flow_run_name(flow_run.id, name)


@contextmanager
def shown_progress(name: str) -> Iterator[Progress]:
    """Show it in the log, and in the run's `name`: an open page refreshes those, but not an artifact."""
    watcher, starts = _watcher.get(), dict[str, tuple[float, int]]()
    shown_at = began_at = time.monotonic()
    context = copy_context()  # the flow's, whichever task reports

    def show(text: str) -> None:
        get_run_logger().info("%s", text)
        rename_run(with_progress(name, text))

    def report(stage: str, done: int, total: int) -> None:
        nonlocal shown_at
        if watcher:
            watcher(stage, done, total)
        now = time.monotonic()
        started_at, done_at_start = starts.setdefault(stage, (now, done))
        if total and now - shown_at >= SHOW_EVERY_S:
            shown_at, text = now, f"{stage}: {done:,} of {total:,}"
            if done_at_start < done < total:
                text += f", about {(now - started_at) * (total - done) / (done - done_at_start):,.0f} s left"
            context.run(show, text)

    try:
        yield report
    finally:
        if shown_at > began_at:
            rename_run(name)
