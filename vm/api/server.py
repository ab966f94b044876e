"""Where the service listens, and whom it lets in."""

import gc
import ipaddress
import os
import socket
from collections import Counter
from collections.abc import Callable, Sequence

import uvicorn
from threadpoolctl import threadpool_limits

from vm.config import Config
from vm.errors import ConfigError, VmError
from vm.origins import same_origin_only

TOKEN_VARIABLE = "VM_API_TOKEN"
_SHORTEST_TOKEN = 16
_KEEP_ALIVE_S = 600  # a controller's connection should outlast the wait for the next wafer


def serve(
    configs: Sequence[Config], *, host: str, port: int, max_body_mb: float, on_ready: Callable[[str], None]
) -> None:
    """Answer requests until Ctrl-C or SIGTERM. `on_ready` is told the address."""
    token = os.environ.get(TOKEN_VARIABLE) or None
    if not _is_loopback(host) and len(token or "") < _SHORTEST_TOKEN:
        raise VmError(
            f"To listen on {host or 'all addresses'}, set {TOKEN_VARIABLE} to a secret of at least "
            f"{_SHORTEST_TOKEN} characters, such as `openssl rand -hex 16` gives. Clients must send it."
        )
    for what in ("name", "store"):
        for value, count in Counter(str(getattr(config, what)) for config in configs).items():
            if count > 1:
                raise ConfigError(f"{count} configs have the {what} {value!r}. Give each step its own.")
    # Handing a post's few rows to other threads takes longer than the work. polars reads this on import.
    os.environ.setdefault("POLARS_MAX_THREADS", "1")
    from vm.api.app import create_app
    from vm.api.served import ServedStep

    with _bound(host, port) as listener:
        app = create_app([ServedStep(config) for config in configs], token=token, max_body_mb=max_body_mb)
        threadpool_limits(1)  # the model lifts its own limit after each call, which other threads would feel
        gc.freeze()  # or a full collection would search all the libraries in the midst of some request
        gc.set_threshold(10_000)
        settings = uvicorn.Config(
            same_origin_only(app, has_token=bool(token)),
            log_level="warning",
            lifespan="on",
            ws="none",
            proxy_headers=False,
            timeout_keep_alive=_KEEP_ALIVE_S,
            timeout_graceful_shutdown=10,
        )
        listener.listen(settings.backlog)
        on_ready(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
        uvicorn.Server(settings).run([listener])


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _bound(host: str, port: int) -> socket.socket:
    """Bind the port. That comes before the steps are loaded, so that a port in use is reported at once."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise VmError(f"The service cannot listen on {host}, port {port}: {error.strerror}.") from error
    return listener
