"""The `vm` command: it parses, calls and prints. Each command imports what it needs, so help is instant."""

import ctypes
import gc
import logging
import os
import sys

import typer

from vm.cli import api, evaluating, jobs, keeping, onboarding, planning, reading, reporting, reviewing, status
from vm.cli.terminal import errors
from vm.errors import VmError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h

app = typer.Typer(
    help="Virtual metrology: estimate every wafer's measurement from tool sensors.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    *(jobs.demo, onboarding.init, onboarding.validate, jobs.run, jobs.backfill, jobs.serve, api.api),
    *(status.status, reading.export, reading.explain, planning.measure_next),
    *(evaluating.evaluate, planning.plan),
    *(reporting.report, reviewing.quarantine, reviewing.exclude, reviewing.release, reviewing.withdraw),
    *(keeping.check, keeping.prune),
):
    app.command()(command)


def _keep_freed_memory() -> None:
    """By default glibc hands each large array back to the system, and a job then waits for fresh pages."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # so that Arrow and NumPy share it


def main() -> None:
    gc.set_threshold(100_000)  # the libraries create many objects on import, and none of them is garbage
    _keep_freed_memory()
    logging.getLogger("vm").addHandler(logging.lastResort or logging.NullHandler())
    try:
        app()
    except (VmError, OSError) as error:
        errors().print(f"Error: {error}", style="red")
        raise SystemExit(1) from error
    finally:
        gc.freeze()  # or the interpreter searches them all again as it exits
