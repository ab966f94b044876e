"""A Prefect server on loopback, as a `companion` of the process that needs it."""

import asyncio
import gc
import os
import signal
import socket
import threading
import time
from concurrent.futures import Future
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import uvicorn
from filelock import FileLock
from prefect.context import refresh_global_settings_context
from prefect.settings import get_current_settings

from vm.flows import companion, journal
from vm.flows.reporting import reporting_to
from vm.flows.server import PRIVATE, STANDING, apps
from vm.origins import same_origin_only

PATIENCE_S = 120  # for the last notifications
_BATCH_S = 1


def main(port: str, kind: str, journal_path: str) -> None:
    """Tell the parent the address, or why there is none; and at the end, whether anything was dropped."""
    try:
        listener = socket.create_server(("127.0.0.1", int(port)))
    except OSError as error:
        companion.tell(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Choose another --port."
        )
        return
    # asyncio does not set this on such a socket, and each answer would wait 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # uvicorn stops on it, and then raises it again
    gc.disable()  # start-up makes a million objects and little garbage
    # `asyncio.run` would wind up the tasks that are left, and the process is about to end anyway.
    asyncio.new_event_loop().run_until_complete(_serve(listener, kind, Path(journal_path)))


async def _serve(listener: socket.socket, kind: str, journal_path: Path) -> None:
    address = f"http://127.0.0.1:{listener.getsockname()[1]}"
    _configure(address, kind)
    from vm.flows.server import broker, database

    settings, loop = get_current_settings(), asyncio.get_running_loop()
    password, dismissed = settings.server.api.auth_string, Future[None]()

    def stop_with_parent() -> None:
        try:
            companion.tell(address)
            companion.wait_for_parent()
            if journal_path.exists():  # the parent came to a bad end
                asyncio.run_coroutine_threadsafe(broker.settled(), loop).result(PATIENCE_S)
                time.sleep(2 * _BATCH_S)  # for its last tasks to be written down
                with reporting_to(f"{address}/api", password):
                    journal.close_listed(journal_path)
        finally:
            dismissed.set_result(None)

    async with AsyncExitStack() as services:
        # Two servers that set up one database at the same time would both fail.
        with FileLock(settings.home / "vm-server.lock"):
            if kind != PRIVATE or password or await database.needs_full_server():
                app = await services.enter_async_context(apps.full(has_ui=kind == STANDING))
                await database.note_full_start()
            else:
                app = await services.enter_async_context(apps.recorder())
        options: dict[str, Any] = {"lifespan": "off", "log_level": "error", "timeout_graceful_shutdown": 5}
        server = uvicorn.Server(uvicorn.Config(same_origin_only(app), **options))
        gc.freeze()
        gc.enable()
        threading.Thread(target=stop_with_parent, daemon=True).start()
        # uvicorn's own way to stop takes a fifth of a second, which every command would wait for.
        serving = asyncio.create_task(server.serve([listener]))
        await asyncio.wait([serving, asyncio.wrap_future(dismissed)], return_when=asyncio.FIRST_COMPLETED)
        try:
            await asyncio.wait_for(broker.settled(), PATIENCE_S)
        except TimeoutError:
            companion.tell(f"Automations were still at work after {PATIENCE_S} s, and were given up.")


def _configure(address: str, kind: str) -> None:
    os.environ.setdefault("PREFECT_SERVER_UI_STATIC_DIRECTORY", str(get_current_settings().home / "ui"))
    os.environ |= {
        "PREFECT_UI_URL": address,
        "PREFECT_SERVER_UI_API_URL": "/api",  # so that the UI also works through a tunnel
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": address,
        "PREFECT_SERVER_EVENTS_MESSAGING_BROKER": "vm.flows.server.broker",
        "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "WARNING",
        "PY_KEY_VALUE_DISABLE_BEARTYPE": "true",  # run-time type checks in one of Prefect's libraries
    }
    if kind != STANDING:
        os.environ |= {
            "PREFECT_SERVER_UI_ENABLED": "false",
            "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "200",
            "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": str(_BATCH_S),
            "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
            # With the memo on, a later server would take the block types for registered.
            "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
        }
    refresh_global_settings_context()
