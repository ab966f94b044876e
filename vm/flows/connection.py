"""Gives flows an API to report to: the one at PREFECT_API_URL, or else a server started for them."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
from prefect.client.orchestration import get_client
from prefect.settings import Settings, get_current_settings

from vm.errors import VmError
from vm.flows import LEARNERS, companion, journal
from vm.flows.reporting import reporting_to, send_what_is_queued
from vm.flows.server import PRIVATE, STANDING, TEMPORARY
from vm.runtime import import_quickly

# Prefect imports these when the first flow is called.
_ENGINES = ("prefect.flow_engine", "prefect.task_engine", "prefect.utilities.visualization")
_ENVIRONMENT = dict(os.environ)

log = logging.getLogger(__name__)


@contextmanager
def connected(
    *,
    ui_port: int | None = None,
    is_command: bool = False,
    reads_blocks: bool = False,
    will_learn: bool = False,
) -> Iterator[str]:
    """Yield the UI's address. Without a `ui_port`, a server that is started here only records the runs.

    A command is a process that runs nothing but vm's flows, which allows for a quicker start,
    unless they read blocks. If they `will_learn`, those libraries are loaded while the server starts.
    """
    # Prefect read its settings as a command imported this module, and reading them takes long.
    settings = get_current_settings() if is_command and os.environ == _ENVIRONMENT else Settings()
    # A proxy would capture loopback too.
    os.environ["no_proxy"] = f"{os.getenv('no_proxy') or os.getenv('NO_PROXY', 'localhost')},127.0.0.1"
    journal_path = journal.new_path(settings.home, settings.api.url)
    kind = STANDING if ui_port is not None else PRIVATE if is_command and not reads_blocks else TEMPORARY
    with (
        _given_server(settings, journal_path, is_command)
        if settings.api.url
        else _started_server(settings, journal_path, is_command, kind, ui_port or 0, will_learn)
    ) as address:
        yield address


@contextmanager
def _given_server(settings: Settings, journal_path: Path, is_command: bool) -> Iterator[str]:
    shown = httpx.URL(settings.api.url or "").copy_with(userinfo=b"")
    has_home = os.access(settings.home, os.W_OK)  # a container may have none, and then keeps no journal
    try:
        with reporting_to(settings.api.url, settings.api.auth_string), ExitStack() as stack:
            if has_home:
                log_path = settings.home / "vm-server.log"
                stack.enter_context(
                    companion.started(journal.__name__, str(journal_path), log=log_path, may_fork=is_command)
                )
            with get_client(sync_client=True) as client:
                client.hello()
            if has_home:
                stack.enter_context(journal.kept(journal_path))
            import_quickly("vm.flows.jobs")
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
def _started_server(
    settings: Settings, journal_path: Path, is_command: bool, kind: str, port: int, will_learn: bool
) -> Iterator[str]:
    """Prefect's own temporary server loses task runs, admits any web page, and outlives a killed parent."""
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    log_path = settings.home / "vm-server.log"
    arguments = str(port), kind, str(journal_path)
    with companion.started(
        "vm.flows.server.process", *arguments, log=log_path, may_fork=is_command
    ) as server:
        for_work = ("vm.ingest.staging", *LEARNERS) if will_learn else ()
        import_quickly("vm.flows.jobs", *_ENGINES, *for_work)  # while the server starts
        address = server.output.readline().strip()
        if not address.startswith("http://"):
            raise VmError(address or f"The Prefect server did not start. See {log_path}.")
        with reporting_to(f"{address}/api", settings.server.api.auth_string):
            try:
                with journal.kept(journal_path):
                    yield address
            except Exception as error:
                if _is_listening(address):
                    raise
                raise VmError(f"The Prefect server has stopped. See {log_path}.") from error
            finally:
                send_what_is_queued()
                server.dismiss()
                for complaint in server.output:
                    log.warning("%s", complaint.strip())


def _is_listening(address: str) -> bool:
    url = httpx.URL(address)
    with socket.socket() as probe:
        return probe.connect_ex((url.host, url.port)) == 0
