"""The commands that review the quarantine."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from vm.cli.terminal import ConfigPath, console, print_table

Key = Annotated[list[str], typer.Argument(help="One value for each key column; after -- if one is negative.")]
Reason = Annotated[str, typer.Option(help="Why. It is kept in the store.")]
Target = Annotated[str | None, typer.Option(help="By default all of the run's targets.")]
Pass = Annotated[int | None, typer.Option("--pass", min=1, help="For a wafer that was reworked.")]

_SHOWN = 40


def quarantine(
    config: ConfigPath,
    out: Annotated[str | None, typer.Option(help="Write all entries to a .parquet or .csv file.")] = None,
    superseded: Annotated[bool, typer.Option("--all", help="Also list rows that were corrected.")] = False,
) -> None:
    """List what was set aside or withdrawn and why, and the measurements that were released."""
    import pandas as pd

    from vm.config import load_config
    from vm.history.known import read_measurements
    from vm.pipeline.export import write_table
    from vm.results.estimates import open_store
    from vm.results.quarantine import gravest_first, read_quarantine, read_retired
    from vm.schemas.names import shown

    job = load_config(config)
    store = open_store(job)
    names = [name for source in (job.metrology, *job.upstream) for name in source.names]
    entries = pd.concat([read_retired(store, names, with_superseded=superseded), read_quarantine(store)])
    entries = entries.sort_values("found_at", kind="stable")
    if len(entries):
        columns = ["kind", "source", "key", "target", "count", "reason"]
        rows = gravest_first(entries).head(_SHOWN)[columns].astype(str)
        print_table(["Kind", "File", "Wafer", "Target", "Count", "Reason"], rows.to_numpy().tolist())
    more = (
        f"; these are the gravest and newest {_SHOWN}, and --out writes all" if len(entries) > _SHOWN else ""
    )
    console().print(f"Entries in the quarantine: {len(entries):,}{more}.")
    for row in read_measurements(store).query("decision == 'release'").itertuples():
        console().print(f"Released: {row.target} = {row.value:g} of {shown(row.key)}: {row.reason}")
    if out:
        write_table(entries, out, job)


def exclude(
    config: ConfigPath, key: Key, reason: Reason, target: Target = None, pass_number: Pass = None
) -> None:
    """Stop learning from a wafer's measurement."""
    _decide(config, key, "exclude", reason, target, pass_number)


def release(
    config: ConfigPath, key: Key, reason: Reason, target: Target = None, pass_number: Pass = None
) -> None:
    """Learn from a measurement that was found gross, or was excluded."""
    _decide(config, key, "release", reason, target, pass_number)


def withdraw(
    config: ConfigPath,
    file: Annotated[str, typer.Argument(help="The input file, as the alert names it.")],
    keep: Annotated[
        bool, typer.Option("--keep", help="The export was broken: keep the rows in use.")
    ] = False,
) -> None:
    """Confirm that many rows were deleted from a file on purpose."""
    from vm.config import load_config
    from vm.pipeline.decisions import settle_missing

    count = settle_missing(load_config(config), file, keep=keep)
    console().print(
        f"Kept {count:,} rows in use." if keep else f"Withdrew {count:,} rows. The next job acts on it."
    )


def _decide(
    config: Path,
    key: list[str],
    decision: Literal["exclude", "release"],
    reason: str,
    target: str | None,
    pass_number: int | None,
) -> None:
    from vm.config import load_config
    from vm.pipeline.decisions import decide

    rows = decide(load_config(config), key, decision, reason=reason, target=target, pass_number=pass_number)
    for row in rows.itertuples():
        console().print(f"{decision.capitalize()}d {row.target} = {row.value:g}. The next job acts on it.")
