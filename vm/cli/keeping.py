"""The commands that look after the store: `check` and `prune`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from vm.cli.terminal import ConfigPath, console, print_table
from vm.errors import VmError

if TYPE_CHECKING:
    from vm.pipeline.checking import Checkup


def check(
    config: ConfigPath,
    repair: Annotated[bool, typer.Option("--repair", help="Rebuild damaged files that are derived.")] = False,
    restore: Annotated[
        int | None, typer.Option(metavar="COMMIT", help="Go back to an earlier commit.")
    ] = None,
    drop: Annotated[
        bool, typer.Option("--drop-damaged", help="Give up damaged parts of the record.")
    ] = False,
    adopt: Annotated[bool, typer.Option("--adopt", help="Make the store this config's.")] = False,
) -> None:
    """Verify every file of the store, and list the commits that it can go back to."""
    from vm.config import load_config
    from vm.pipeline import checking

    job = load_config(config)
    out = console()
    if adopt:
        checking.adopt(job)
        out.print(f"{job.store} now belongs to {job.name}.")
    if restore is not None:
        checking.restore(job, restore)
        out.print(f"Went back to commit {restore}. The next job takes in again what the files still show.")
    if repair or drop:
        for fault in checking.repair(job, drop_records=drop):
            out.print(f"Set aside {fault.path}. The next job makes up for it.")
    found = checking.check(job)
    verdict = f"{len(found.head.faults):,} faulty" if found.head.faults else "all whole"
    size = f"{found.files:,} files, {found.size / 1e6:,.1f} MB"
    out.print(f"{job.store}: commit {found.head.number}, {size}, {verdict}", style="bold")
    for fault in found.head.faults:
        out.print(
            f"  {fault.path} is {fault.how}" + ("; it is derived" if fault.is_derived else ""), style="red"
        )
    if found.earlier:
        rows = [
            (str(c.number), c.committed_at, f"{len(c.faults):,} faulty" if c.faults else "whole")
            for c in found.earlier
        ]
        print_table(["Earlier commit", "Made (UTC)", "Files"], rows)
    if found.head.faults:
        raise VmError(_remedy(found))


def _remedy(found: Checkup) -> str:
    if all(fault.is_post and not fault.is_derived for fault in found.head.faults):
        return "No job had taken in these posts. Post their rows again, or give them up with --drop-damaged."
    if all(fault.is_derived for fault in found.head.faults):
        return "The store is damaged, but nothing is lost. Run `vm check CONFIG --repair`, and then `vm run`."
    whole = [c.number for c in found.earlier if all(fault.is_derived for fault in c.faults)]
    back = f" Or go back with --restore {whole[0]}." if whole else ""
    return (
        f"The record is damaged. Copy those files from any backup that has them.{back} As a last resort, "
        "--drop-damaged gives up their rows, except those that the input files still show."
    )


def prune(
    config: ConfigPath,
    before: Annotated[str, typer.Option(metavar="DATE", help="Runs that began earlier are deleted.")],
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Delete old history for good. It shows what would go, and asks."""
    from vm.config import load_config
    from vm.pipeline import pruning

    job = load_config(config)
    out = console()
    counts = pruning.would_prune(job, before)
    if not counts:
        out.print(f"Nothing in {job.store} is from before {before}.")
        return
    print_table(
        ["Would go", "Rows"], [(name.replace("_", " "), f"{count:,}") for name, count in counts.items()]
    )
    if not yes:
        typer.confirm("Delete these, and all earlier commits, for good?", abort=True)
    out.print(f"Deleted {pruning.prune(job, before).get('runs', 0):,} runs and all that belonged to them.")
