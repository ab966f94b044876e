"""What the SPC charts of a series show at its newest cut-off."""

from vm.schemas.table import TIME, Column, Table

FINDINGS = Table(
    "findings",
    "The tools that drifted, shifted or do not match, and the sensor that accounts for each.",
    {
        "kind": Column("str", "A ramp, a jump, or a standing offset.", one_of=("drift", "shift", "mismatch")),
        "target": Column("str", "What moved."),
        "tool": Column("str", "The tool."),
        "since": Column(TIME, "The start of the first run that it concerns, within the window."),
        "size": Column("float64", "In the target's unit, as it stands now.", finite=True),
        "sensor": Column("str", "The sensor that accounts for it; empty if none does."),
        "step": Column("str", "The recipe step in which it does."),
        "feature": Column("str", "The column of that sensor that tells most."),
        "is_growing": Column("bool", "Whether a drift still goes on."),
        "noticed_at": Column(TIME, "The cut-off at which it was first found."),
    },
    key=("kind", "target", "tool"),
    is_derived=True,
)
