"""Gives flows an API to report to: the one at PREFECT_API_URL, or else a server started for them."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import httpx
from prefect.client.orchestration import get_client
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import Settings, temporary_settings

from vm.errors import VmError
from vm.flows import journal
from vm.flows.server import process
from vm.flows.server.settings import log_path
from vm.runtime import import_quickly

_DRAIN_TIMEOUT_S = 30


def is_server_given() -> bool:
    """Return whether PREFECT_API_URL names a server, in the environment or in a Prefect profile."""
    return bool(Settings().api.url)


@contextmanager
def connected(*, ui_port: int | None = None, modules: Sequence[str] = ()) -> Iterator[str]:
    """Point the flows that are called within at a server, and yield the address of its UI.

    A server that is started here has a UI and a scheduler only if there is a `ui_port`. The `modules` are
    imported while it starts.
    """
    # A proxy would capture loopback too.
    os.environ["no_proxy"] = f"{os.getenv('no_proxy') or os.getenv('NO_PROXY', 'localhost')},127.0.0.1"
    with _given_server() if is_server_given() else _started_server(ui_port, modules) as address:
        yield address


@contextmanager
def _given_server() -> Iterator[str]:
    settings = Settings()
    shown_url = httpx.URL(settings.api.url or "").copy_with(userinfo=b"")
    try:
        with temporary_settings({"api.url": settings.api.url, "api.auth_string": settings.api.auth_string}):
            with get_client(sync_client=True) as client:
                client.hello()
            import_quickly("vm.flows.jobs")
            with journal.keeping(journal.new_path(settings.api.url)):
                yield settings.ui_url or str(shown_url)
    except httpx.HTTPStatusError as error:
        status = error.response.status_code
        remedy = (
            "Check PREFECT_API_AUTH_STRING" if status == 401 else "Check PREFECT_API_URL, which ends in /api"
        )
        raise VmError(f"The Prefect server at {shown_url} answered {status}. {remedy}.") from error
    except httpx.TransportError as error:
        raise VmError(
            f"No Prefect server answers at {shown_url}: {error}. Start it, or unset PREFECT_API_URL."
        ) from error


@contextmanager
def _started_server(ui_port: int | None, modules: Sequence[str]) -> Iterator[str]:
    journal_path = journal.new_path(None)
    password = Settings().server.api.auth_string
    with process.starting(ui_port, journal_path) as server:
        # While the server starts. Prefect would import the second and the third when a flow is called.
        import_quickly("vm.flows.jobs", "prefect.flow_engine", "fastapi.encoders", *modules)
        address = process.wait_for_address(server)
        with temporary_settings({"api.url": f"{address}/api", "api.auth_string": password}):
            try:
                with journal.keeping(journal_path):
                    yield address
            except Exception as error:
                if server.poll():  # it sends nothing more, so its end of the pipe has closed
                    raise VmError(f"The Prefect server has stopped. See {log_path()}.") from error
                raise
            finally:
                APILogWorker.drain_all(timeout=_DRAIN_TIMEOUT_S)
                EventsWorker.drain_all(timeout=_DRAIN_TIMEOUT_S)
