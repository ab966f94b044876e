"""The commands that set up a process step: `init` drafts its config, and `validate` tries it."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vm.cli.terminal import ConfigPath, console, print_table, progress
from vm.errors import VmError
from vm.runtime import import_quickly

if TYPE_CHECKING:
    import pandas as pd

    from vm.onboarding.findings import Findings

_QUARANTINE_LINES = 15


def init(
    files: Annotated[
        list[str],
        typer.Argument(help="Sensor and metrology files, their folders, s3:// addresses or a database's."),
    ],
    out: Annotated[Path, typer.Option("--out", "-o", help="The config to write.")] = Path("vm.toml"),
    query: Annotated[list[str] | None, typer.Option(help="For a database: one for each kind of row.")] = None,
    encoding: Annotated[str, typer.Option(help="Of CSV files, such as cp1252 or utf-16.")] = "utf-8",
    force: Annotated[bool, typer.Option("--force", help="Replace the config if it exists.")] = False,
) -> None:
    """Look at a fab's files and write a commented config for them."""
    from vm.onboarding.draft import draft_config
    from vm.onboarding.guesses import as_toml

    if out.exists() and not force:
        raise VmError(f"{out} exists. Choose another with --out, or replace it with --force.")
    try:
        "".encode(encoding)
    except LookupError as error:
        raise VmError(f"--encoding: {encoding!r} is not an encoding; try cp1252 or utf-16.") from error
    draft = draft_config(files, out, queries=query or (), encoding=encoding)
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(draft.text, encoding="utf-8")

    found = {
        f"{section}.{option}".lstrip("."): guess
        for section, entries in draft.sections.items()
        for option, guess in entries.items()
    }
    rows = [
        (key, "" if g.value is None else as_toml(g.value), g.why if g.is_sure else f"CHECK: {g.why}")
        for key, g in found.items()
    ]
    print_table(["Setting", "Guess", "Why"], rows)
    for remark in draft.remarks:
        console().print(remark, style="yellow")
    if draft.needs:
        console().print(f"Wrote {out}, but it needs more before it works:", style="bold")
        for need in draft.needs:
            console().print(f"  {need}.")
        console().print(f"Edit it, then run vm validate {out}")
        return
    doubts = ", ".join(key for key, guess in found.items() if not guess.is_sure)
    then = f"Check {doubts}, then run" if doubts else "Next:"
    console().print(f"Wrote {out}. {then} vm validate {out}")


def validate(
    config: ConfigPath,
    contract: Annotated[
        str | None,
        typer.Option(help="Also write the files' pandera contracts, to a .json file or a folder."),
    ] = None,
) -> None:
    """Read, check and summarise the inputs. Nothing is stored."""
    import_quickly("vm.onboarding.contracts", "vm.onboarding.preview", "vm.ingest.staging")
    from vm.config import load_config
    from vm.onboarding.contracts import contract_files, write_contracts
    from vm.onboarding.preview import preview

    job = load_config(config)
    sensors = list[str]()
    if contract:
        contract_files(job, contract)  # a wrong place is refused before the wait
    try:
        with progress() as report:
            found = preview(job, partial(report, "Reading files"))
        sensors = found.findings.sensors if found.findings else []
    finally:
        if contract:  # the owner of files that do not fit needs it most
            console().print(f"Wrote {', '.join(map(str, write_contracts(job, contract, sensors)))}")
    usable, lost = len(found.intake.changed_runs), found.intake.lost_runs
    account = f"{usable + lost:,} runs = {usable:,} usable + {lost:,} quarantined"
    console().print(f"{job.name}: {found.intake.files_read:,} files, {account}", style="bold")
    if found.findings:
        _show_findings(found.findings)
    _show_quarantine(found.quarantine)
    for note in found.intake.notes:
        console().print(f"Note: {note}")
    if not found.findings:
        raise VmError("The sensor files hold no usable run.")
    for warning in found.findings.warnings:
        console().print(f"Check: {warning}", style="yellow")


def _show_findings(found: Findings) -> None:
    from vm.schemas.names import shown, some

    span = f"{found.first_at:%Y-%m-%d %H:%M:%S} to {found.last_at:%Y-%m-%d %H:%M:%S} UTC"
    console().print(f"{found.samples:,} samples from {span}")
    for title, names in (
        ("Sensors", found.sensors),
        ("Text columns", found.categories),
        ("Recipe steps", found.steps),
    ):
        if names:
            console().print(f"{title} ({len(names):,}): {some(names, 30)}")
    targets = [
        (name, f"{count:,}", *(f"{v:.6g}" if count else "" for v in values), f"{unmatched:,}")
        for name, count, *values, unmatched in found.targets.itertuples()
    ]
    print_table(["Measured", "Runs", "Lowest", "Median", "Highest", "Unmatched"], targets)
    tools = [
        (shown(tool) or "(all)", f"{runs:,}", f"{measured:,}", f"{share:.1%}")
        for tool, runs, measured, share in found.tools.head(30).itertuples()
    ]
    print_table(["Tool", "Runs", "Measured", "Share"], tools)


def _show_quarantine(quarantine: pd.DataFrame) -> None:
    """Print a line for each kind of reason, with an example."""
    from vm.schemas.names import shown

    if not len(quarantine):
        console().print("Nothing would be quarantined.")
        return
    # The values differ from file to file, but the column is part of the cause.
    cause = quarantine["reason"].str.replace(r"(column '[^']*')|'[^']*'|[-\d.:,]+", r"\1", regex=True)
    groups = sorted(quarantine.groupby(["kind", cause]), key=lambda group: -group[1]["count"].sum())
    console().print("Would be quarantined:", style="bold")
    for (kind, _), rows in groups[:_QUARANTINE_LINES]:
        count = rows["count"].sum()
        first = rows.iloc[0]
        where = ", ".join(filter(None, map(shown, first[["source", "key", "target"]])))
        what = f"{count:,} {kind}{'s' if count > 1 else ''}{', such as' if len(rows) > 1 else ' in'}"
        console().print(f"  {what} {where}: {first['reason']}")
    if len(groups) > _QUARANTINE_LINES:
        console().print(f"  and {len(groups) - _QUARANTINE_LINES:,} more kinds of reason")
