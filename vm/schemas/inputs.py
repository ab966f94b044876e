"""What ingest makes of the input files. None of it depends on a cut-off."""

from vm.schemas.table import TIME, Column, Table

# Whether a fact's file still shows it. One that is missing went with many others, and awaits the user's word.
PRESENT, ROLLED_OUT, MISSING = "present", "rolled out", "missing"
_PRESENCE = Column(
    "str",
    "Whether its file showed it when last read.",
    one_of=(PRESENT, ROLLED_OUT, MISSING),
    default=PRESENT,
)
_SHOWN_BY = Column("str", "The files that have shown this version, unless those are just its own.")
_INTAKE = Column(
    "int64", "The number of the intake that stored it. It orders rows, as no clock can.", default=0
)
BELOW, ABOVE = "<", ">"
REPEAT = "It repeats the result of another wafer, and that counts once."  # a reason, but no fault
_OF_A_RESULT = {
    "gauge": Column("str", "The metrology tool; empty without a gauge column."),
    "qualifier": Column("str", "For a bound, the side on which the truth lies.", one_of=("", BELOW, ABOVE)),
}
_FROM_A_FILE = {
    "row_id": Column("int64", "Stable, even when the row is corrected.", default=-1),
    "source": Column("str", "The file that holds it."),
    "place": Column("int64", "Its position there, among the rows of its kind.", default=0),
    "presence": _PRESENCE,
    "shown_by": _SHOWN_BY,
    "intake": _INTAKE,
}

RUNS = Table(
    "runs",
    "A run's features. A trace that paused has a row for each pause, summarising its samples until then. "
    "Feature columns, named sensor|recipe step|statistic, follow the fixed ones. "
    "For traces, the text column ||shapes packs the shape of each.",
    {
        "run_id": Column("str", "Stable, even when the trace is corrected."),
        "key": Column("str", "The values of the key columns."),
        "started_at": Column(TIME, "The first sample."),
        "ended_at": Column(TIME, "The last sample that this row summarises."),
        "ready_at": Column(TIME, "When the trace had been quiet long enough to be estimated."),
        "route": Column("str", "The tool column's values in order of first visit; empty without one."),
        "context": Column("str", "The values of the context columns."),
        "lot": Column("str", "Empty without a lot column."),
        "aliases": Column("str", "column=value for each further column by which measurements are joined."),
        "samples": Column("int64", "Distinct samples summarised."),
        "sources": Column("str", "The files that hold the run."),
        "presence": _PRESENCE,
        "shown_by": _SHOWN_BY,
        "intake": _INTAKE,
        "ingested_at": Column(TIME, "When the row was stored."),
    },
    key=("run_id", "ended_at"),
    week_of="started_at",
)

MEASUREMENTS = Table(
    "measurements",
    "One value per wafer, name and measuring. A re-measurement is a further row.",
    {
        "measurement_id": Column("str", "Stable while the value and its time are."),
        "run_id": Column("str", "The run it belongs to; null while none matches.", nullable=True),
        "key": Column("str", "The values by which it is joined to a run."),
        "role": Column(
            "str", "Estimated, or measured upstream and used as an input.", one_of=("target", "input")
        ),
        "target": Column("str", "The name of what was measured."),
        "value": Column("float64", "Over several sites: their mean, spread or range.", finite=True),
        "sites": Column("int64", "How many sites were measured."),
        "wafers": Column("int64", "How many wafers it is the mean of. Its run is the last.", default=1),
        **_OF_A_RESULT,
        "measured_at": Column(TIME, "As the file gives it.", nullable=True),
        "available_at": Column(TIME, "measured_at, or else the run's end plus the delay.", nullable=True),
        "sequence": Column("int64", "Among a run's results for one target, the highest is the latest."),
        "source": Column("str", "The file that holds it."),
        "ingested_at": Column(TIME, "When the row was stored."),
    },
    key=("measurement_id",),
    is_derived=True,
)

READINGS = Table(
    "readings",
    "The measured values site by site, from which the measurements are worked out.",
    {
        **_FROM_A_FILE,
        "row": Column("int64", "Its first place. With modified_at, it orders results that have no time."),
        "target": Column("str", "The name of what was measured."),
        "key": Column("str", "The values by which it is joined to a run."),
        "site": Column("str", "The values of the site columns."),
        "value": Column("float64", "As the file gives it.", finite=True),
        **_OF_A_RESULT,
        "notch": Column("str", "Where the notch pointed, as the file gives it."),
        "measured_at": Column(TIME, "As the file gives it.", nullable=True),
        "sampled_at": Column(TIME, "For a value in a sensor file, the time of its row.", nullable=True),
        "modified_at": Column(TIME, "When the file that first showed it was written."),
        "run_id": Column("str", "For a result without a time, the run that it joined.", nullable=True),
        "feed_at": Column(TIME, "The start of the newest run measured before it came.", nullable=True),
        "ingested_at": Column(TIME, "When the row was stored."),
    },
    key=("row_id",),
    week_of="ingested_at",
)

FILES = Table(
    "files",
    "The input files already seen. One is read again when its size, modification time or version changes.",
    {
        "section": Column("str", "The part of the config that names it."),
        "source": Column("str", "Its path, from the store's parent folder if it lies within."),
        "size": Column("int64", "In bytes."),
        "mtime_ns": Column("int64", "Its modification time."),
        "version": Column("str", "In object storage, its ETag."),
        "is_usable": Column("bool", "False for a file in quarantine."),
        "first_at": Column(TIME, "Its first sample, or when its readings were stored.", nullable=True),
        "last_at": Column(TIME, "Its last sample, or when its readings were stored.", nullable=True),
    },
    key=("section", "source"),
    is_derived=True,
)

POSTS = Table(
    "posts",
    "What the service was sent, and the tables now hold. None is taken in twice.",
    {
        "name": Column("str", "Its file in the inbox."),
        "posted_at": Column(TIME, "When it came."),
        "keys": Column("str", "JSON: the keys of its wafers."),
        "after_commit": Column("int64", "The store's newest commit when it came.", default=0),
        "number": Column("int64", "Orders the posts that came after the same commit.", default=0),
        "commit": Column("int64", "The commit that took it in.", default=0),
    },
    key=("name",),
    week_of="posted_at",
)

MAINTENANCE = Table(
    "maintenance",
    "The maintenance log.",
    {
        **_FROM_A_FILE,
        "tool": Column("str", "A value of the tool column; empty for all tools."),
        "done_at": Column(TIME, "When the work was done."),
    },
    key=("row_id",),
)

QUARANTINE = Table(
    "quarantine",
    "Input that was set aside, and why.",
    {
        "kind": Column("str", "What was set aside.", one_of=("file", "row", "reading", "run", "measurement")),
        "source": Column("str", "The file that holds it."),
        "key": Column("str", "The wafer, where one is known."),
        "target": Column("str", "For a measurement, what was measured."),
        "reason": Column("str", "The cause and the remedy."),
        "count": Column("int64", "How many files, rows, runs or measurements the entry stands for."),
        "found_at": Column(TIME, "When it was set aside."),
    },
    key=("kind", "source", "key", "target", "reason"),
    is_derived=True,
)
