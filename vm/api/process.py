"""The service in a process of its own beside the schedules, so that neither slows the other's interpreter."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

from vm.config import Config
from vm.errors import VmError
from vm.runtime import reuse_freed_memory


@contextmanager
def running(configs: Sequence[Config], **options: Any) -> Iterator[str]:
    """Give its address once it listens. It ends with this process, however that ends."""
    context = multiprocessing.get_context("spawn")
    replies, reply = context.Pipe(duplex=False)
    process = context.Process(target=_serve, args=(configs, options, reply))
    process.start()
    reply.close()
    try:
        try:
            started = replies.recv()
        except EOFError as error:
            raise VmError("The service ended as it started. `vm api` shows why.") from error
        if isinstance(started, Exception):
            raise started
        yield started
    finally:
        process.terminate()
        process.join()


def _serve(configs: Sequence[Config], options: dict[str, Any], reply: "Connection[Any, Any]") -> None:
    reuse_freed_memory()
    from vm.api.server import serve

    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        with suppress(KeyboardInterrupt):
            serve(configs, on_ready=reply.send, **options)
    except (VmError, OSError) as error:
        reply.send(error)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
