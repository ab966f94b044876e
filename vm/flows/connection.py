"""Gives flows an API to report to: the one at PREFECT_API_URL, or else a server of our own."""

import gc
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

import httpx
from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, Settings, temporary_settings

from vm.errors import VmError


@contextmanager
def connected(*, ui_port: int | None = None) -> Iterator[str]:
    """Yield the UI's address. Without a `ui_port`, a server of our own only records the runs."""
    # A proxy would capture loopback too.
    os.environ["no_proxy"] = f"{os.getenv('no_proxy') or os.getenv('NO_PROXY', 'localhost')},127.0.0.1"
    settings = Settings()
    with _given_server(settings) if settings.api.url else _own_server(settings, ui_port) as address:
        yield address


@contextmanager
def _given_server(settings: Settings) -> Iterator[str]:
    _import_flows()
    from prefect import get_client

    shown = httpx.URL(settings.api.url or "").copy_with(userinfo=b"")
    try:
        with temporary_settings({PREFECT_API_URL: settings.api.url}):
            with get_client(sync_client=True) as client:
                client.hello()
            yield settings.ui_url or str(shown)
    except httpx.HTTPStatusError as error:
        status = error.response.status_code
        remedy = (
            "Check PREFECT_API_AUTH_STRING" if status == 401 else "Check PREFECT_API_URL, which ends in /api"
        )
        raise VmError(f"The Prefect server at {shown} answered {status}. {remedy}.") from error
    except httpx.TransportError as error:
        raise VmError(
            f"No Prefect server answers at {shown}: {error}. Start it, or unset PREFECT_API_URL."
        ) from error


@contextmanager
def _own_server(settings: Settings, ui_port: int | None) -> Iterator[str]:
    """Prefect's own temporary server loses task runs, admits any web page, and outlives a killed parent."""
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    log_path = settings.home / "vm-server.log"
    arguments = ["0", "temporary"] if ui_port is None else [str(ui_port), "standing"]
    with (
        log_path.open("a") as log,
        subprocess.Popen(
            [sys.executable, "-P", "-m", "vm.flows.server", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            env={"PREFECT_SERVER_UI_STATIC_DIRECTORY": str(settings.home / "ui"), **os.environ},
            start_new_session=True,  # Ctrl-C must leave it time to record the interruption
        ) as server,
    ):
        _import_flows()  # takes about as long as the server's start, so do both at once
        assert server.stdout
        address = server.stdout.readline().strip()
        if not address.startswith("http://"):
            raise VmError(address or f"The Prefect server did not start. See {log_path}.")
        password = settings.server.api.auth_string
        with temporary_settings({PREFECT_API_URL: f"{address}/api", PREFECT_API_AUTH_STRING: password}):
            try:
                yield address
            except Exception as error:
                if server.poll() is None:
                    raise
                raise VmError(f"The Prefect server has stopped. See {log_path}.") from error
            finally:
                _send_what_is_queued()


def _import_flows() -> None:
    gc.disable()  # collecting would take a third of the time, and find nothing
    try:
        import_module("vm.flows.jobs")
    finally:
        gc.enable()


def _send_what_is_queued() -> None:
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    for worker in (APILogWorker, EventsWorker):
        worker.drain_all(timeout=30)
