"""A Prefect server on loopback, as a child process. It stops when its standard input closes.

So it ends with its parent, however that ends. Its one line of output is its address, or why it has none.
"""

import asyncio
import gc
import os
import signal
import socket
import sys
import threading
from contextlib import AsyncExitStack

import uvicorn
from filelock import FileLock

from vm.flows.origins import own_origin_only


def main(port: int, *, is_temporary: bool) -> None:
    """A temporary server records runs, but has no UI and no scheduler."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        sys.stdout.write(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Choose another --port.\n"
        )
        return
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # uvicorn stops on it, and then raises it again
    gc.disable()  # start-up makes a million objects and little garbage
    asyncio.run(_serve(listener, is_temporary))


async def _serve(listener: socket.socket, is_temporary: bool) -> None:
    address = f"http://127.0.0.1:{listener.getsockname()[1]}"
    os.environ.update(_settings(address, is_temporary))

    from prefect.server.api.collections import KNOWN_VIEWS
    from prefect.server.api.server import create_app
    from prefect.settings import get_current_settings

    KNOWN_VIEWS.update(dict.fromkeys(KNOWN_VIEWS, ""))  # with no address to fetch, it uses its bundled copy
    app = create_app(ephemeral=is_temporary)
    server = uvicorn.Server(
        uvicorn.Config(own_origin_only(app), lifespan="off", log_level="error", timeout_graceful_shutdown=5)
    )
    async with AsyncExitStack() as services:
        # Two servers that set up one database at the same time would both fail.
        with FileLock(get_current_settings().home / "vm-server.lock"):
            await services.enter_async_context(app.router.lifespan_context(app))
        gc.freeze()
        gc.enable()
        threading.Thread(target=_stop_with_parent, args=[server, address], daemon=True).start()
        await server.serve([listener])
        await asyncio.wait_for(_events_recorded(), 30)


def _settings(address: str, is_temporary: bool) -> dict[str, str]:
    settings = {
        "PREFECT_UI_URL": address,
        "PREFECT_SERVER_UI_API_URL": "/api",  # so that the UI also works through a tunnel
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": address,
        "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "WARNING",
    }
    if is_temporary:  # with the memo on, a later server would take the block types for registered
        settings["PREFECT_SERVER_REGISTER_BLOCKS_ON_START"] = "false"
        settings["PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION"] = "false"
    return settings


def _stop_with_parent(server: uvicorn.Server, address: str) -> None:
    try:
        os.write(sys.stdout.fileno(), f"{address}\n".encode())
        os.read(sys.stdin.fileno(), 1)
    finally:
        server.should_exit = True


async def _events_recorded() -> None:
    """Task runs reach the database as events, and Prefect drops those still queued when it stops."""
    from prefect.server.utilities.messaging.memory import Topic

    while any(subscription._queue.qsize() for subscription in Topic.by_name("events")._subscriptions):
        await asyncio.sleep(0.02)


if __name__ == "__main__":
    main(int(sys.argv[1]), is_temporary=sys.argv[2] == "temporary")
