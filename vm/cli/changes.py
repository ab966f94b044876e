"""The commands that say what changed in the process, and that control changes of the settings."""

from pathlib import Path
from typing import Annotated

import typer

from vm.cli.terminal import ConfigPath, console, print_table, progress


def causes(config: ConfigPath) -> None:
    """List the tools that drifted, shifted or do not match, and the sensor that accounts for each."""
    from vm.config import load_config
    from vm.pipeline import causes as findings

    rows = [
        (
            *(row.kind, row.target, row.tool, f"{row.since:%Y-%m-%d %H:%M}", f"{row.size:+.3g}"),
            *(row.sensor or "none accounts for it", row.step),
        )
        for row in findings.causes(load_config(config)).itertuples()
    ]
    if rows:
        print_table(["Kind", "Target", "Tool", "Since (UTC)", "Size", "Sensor", "Recipe step"], rows)
    else:
        console().print("The charts show no drift, shift or mismatch of a tool.")


def compare(
    config: ConfigPath,
    candidate: Annotated[Path, typer.Argument(metavar="CANDIDATE", help="A config with other settings.")],
) -> None:
    """Replay a candidate config beside production's on the same wafers. Nothing is stored."""
    from math import isnan

    from vm.config import load_config
    from vm.evaluation import candidates

    with progress() as report:
        found = candidates.compare(load_config(config), load_config(candidate), progress=report)
    rows = [
        (
            *(row.target, f"{row.wafers:,}", f"{row.rmse:.4g}", f"{row.candidate_rmse:.4g}"),
            "too few wafers"
            if isnan(row.gain_low)
            else f"{row.gain:+.0%} ({row.gain_low:+.0%} to {row.gain_high:+.0%})",
            row.verdict,
        )
        for row in found.itertuples()
    ]
    print_table(["Target", "Wafers", "RMSE", "Candidate's", "MSE saved (95% interval)", "Verdict"], rows)


def approve(
    config: ConfigPath,
    reason: Annotated[str, typer.Option(help="Why. It is kept in the store.")],
    by: Annotated[str | None, typer.Option(help="Who approves; by default the user's login name.")] = None,
    back_to: Annotated[
        int | None, typer.Option(metavar="NUMBER", help="Go back to these settings of `vm settings`.")
    ] = None,
) -> None:
    """Accept the config's settings for production, or go back to earlier ones."""
    from vm.config import load_config
    from vm.pipeline import approval

    row = approval.approve(load_config(config), reason=reason, by=by, back_to=back_to)
    what = f"{row['differences']}. The next job acts on it" if row["differences"] else "as they were"
    console().print(f"{row['approved_by']} approved settings {row['number']}: {what}.")


def settings(config: ConfigPath) -> None:
    """List each change of production's settings, what it did to the error, and who approved it."""
    from vm.config import load_config
    from vm.history.production import unapproved
    from vm.results.estimates import open_store
    from vm.schemas.settings import SETTINGS

    job = load_config(config)
    store = open_store(job)
    rows = [
        (
            *(str(row.number), f"{row.recorded_at:%Y-%m-%d %H:%M}"),
            *(row.differences, row.effect, row.approved_by, row.reason),
        )
        for row in store.read(SETTINGS).sort_values("number").itertuples()
    ]
    print_table(["Number", "Recorded (UTC)", "What differed", "Effect", "Approved by", "Reason"], rows)
    if waiting := unapproved(job, store):
        console().print(f"In the file, and not in force: {'; '.join(waiting)}.", style="yellow")
