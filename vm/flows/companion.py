"""A child process that learns of its parent's end, however that comes, and can tidy up after it.

Its standard input closes when the parent is done or dead. It has a session of its own, so Ctrl-C spares it.
"""

import os
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import NoReturn, TextIO


@dataclass(frozen=True)
class Companion:
    output: TextIO
    dismiss: Callable[[], None]


@contextmanager
def started(module: str, *arguments: str, log: Path, may_fork: bool) -> Iterator[Companion]:
    """Call the module's `main` in a child. On leaving, dismiss it and wait until it has ended.

    A fork saves the second that Prefect takes to import, but is safe only on Linux and without threads.
    """
    (stdin, leash), (replies, stdout) = os.pipe(), os.pipe()
    wait: Callable[[], object]
    with log.open("a") as stderr:
        if may_fork and sys.platform == "linux" and threading.active_count() == 1:
            sys.stdout.flush()
            if not (pid := os.fork()):
                os.setsid()
                for number, stream in enumerate((stdin, stdout, stderr.fileno())):
                    os.dup2(stream, number)
                os.close(leash)
                os.close(replies)
                _live(module, *arguments)
            wait = partial(os.waitpid, pid, 0)
        else:
            command = [sys.executable, "-P", "-m", __name__, module, *arguments]
            wait = subprocess.Popen(
                command, stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=True
            ).wait
    os.close(stdin)
    os.close(stdout)
    with os.fdopen(replies) as output, os.fdopen(leash, "w") as held:
        try:
            yield Companion(output, held.close)
        finally:
            held.close()
            wait()


def tell(line: str) -> None:
    """In the child: a line for the parent, if that is still there."""
    with suppress(BrokenPipeError):
        os.write(1, f"{line}\n".encode())


def wait_for_parent() -> None:
    """In the child: until the parent dismisses it, or dies."""
    os.read(0, 1)


def _live(module: str, *arguments: str) -> NoReturn:
    """A fork must never return into its parent's code, and the interpreter's own exit is slow."""
    try:
        import_module(module).main(*arguments)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


if __name__ == "__main__":
    _live(*sys.argv[1:])
