"""Further processes, for work that holds the interpreter.

Unlike those of Python's own pools, loky's do not run a user's script again.
"""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from typing import TypeVar

import loky

from vm.runtime import reuse_freed_memory

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

FEWEST_ITEMS = 12  # for each process, which takes a second to start
_MOST_PROCESSES = 8


def cores() -> int:
    """Those that this process may use, within its container's quota."""
    return int(loky.cpu_count())


@contextmanager
def process_pool(count: int) -> Iterator[Executor]:
    """Work that is under way is given up on leaving, and when this process is killed."""
    with ExitStack() as stack:
        if "PYTHONSAFEPATH" not in os.environ:  # so that nothing is imported from the working folder
            os.environ["PYTHONSAFEPATH"] = "1"
            stack.callback(os.environ.pop, "PYTHONSAFEPATH", None)
        pool = loky.ProcessPoolExecutor(count, initializer=_set_up, initargs=(os.getpid(),))
        stack.callback(pool.shutdown, kill_workers=True)
        yield pool


def in_processes(work: Callable[[_Item], _Result], items: Sequence[_Item]) -> Iterator[_Result]:
    """Like `map`, on several cores if there are items enough."""
    if (count := min(cores(), len(items) // FEWEST_ITEMS, _MOST_PROCESSES)) < 2:
        yield from map(work, items)
        return
    with process_pool(count) as pool:
        pending = [pool.submit(work, item) for item in items]
        yield from (future.result() for future in pending)


def _set_up(parent: int) -> None:
    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent
    reuse_freed_memory()
    threading.Thread(target=end_with_parent, daemon=True).start()
