"""What the jobs make of runs and measurements. All but the decisions belong to one series."""

import pandas as pd

from vm.schemas.table import TIME, Column, Table

AT_RISK = 0.25  # the `out_of_spec` from which a wafer is picked for measuring, and shown in the report
GAUGE_CHANGE = "Another unit or gauge"  # begins the reason of each measurement that is set aside for it
NO_MAP = {"map": "", "site_out_of_spec": float("nan")}  # of an estimate
# The causes of an estimate that concern the run itself.
NEW_SETTINGS = "the settings changed"
NEW_SAMPLES = "its sensor data came or changed"
MEASURED = "its measurement came or changed"
POSTED = "it was posted to the service"
_CHANGE_WORDS = {
    "maintenance": "maintenance",
    "counter-reset": "{} was reset",
    "shift": "a lasting shift in {}",
}


def change_in_words(kind: str, subject: str) -> str:
    """Describe a row of CHANGES, such as "a lasting shift in thickness"."""
    return _CHANGE_WORDS[kind].format(subject)


_ESTIMATE = {
    "run_id": Column("str", "The run."),
    "target": Column("str", "What is estimated."),
    "key": Column("str", "The values of the key columns."),
    "tool": Column("str", "The tool, or the usual route that the run belongs to."),
    "context": Column("str", "The values of the context columns."),
    "started_at": Column(TIME, "The run's first sample."),
    "processed_at": Column(TIME, "Its last sample."),
    "estimate": Column(
        "float64", "Made without the run's own measurement; null if refused.", finite=True, nullable=True
    ),
    "baseline": Column("float64", "The labeled-only answer.", finite=True, nullable=True),
    "lower": Column("float64", "The interval; null with too few measurements.", finite=True, nullable=True),
    "upper": Column("float64", "The interval; null with too few measurements.", finite=True, nullable=True),
    "spread": Column("float64", "The model's own standard deviation, before calibration.", nullable=True),
    "out_of_spec": Column("float64", "The probability of lying outside the spec limits.", nullable=True),
    "site_out_of_spec": Column("float64", "The probability that some site does.", nullable=True),
    "map": Column("str", "Where there are sites: the few numbers from which the model's basis gives them."),
    "trust": Column("str", "How far the estimate can be relied on.", one_of=("ok", "low", "none")),
    "reason": Column("str", "Why the trust is not ok, and any fault that the sensors show."),
    "drivers": Column("str", "The sensors that moved this estimate most, and by about how much."),
    "was_measured": Column("bool", "Whether the run's measurement was known when the row was made."),
    "known_at": Column(TIME, "The cut-off."),
    "origin": Column("str", "The kind of job.", one_of=("live", "backfill", "hindsight")),
    "model": Column("str", "The model behind the row; empty for a fallback or refusal."),
}

_REVISION = {
    "revision": Column("int64", "How many live estimates of the run came before this one.", default=0),
    "revised_at": Column(TIME, "The cut-off at which it took its present values.", nullable=True),
    "cause": Column("str", "Why it was made."),
}

ESTIMATE_KEY = ["run_id", "target"]
# How far a correction may have moved a run. Its estimates, which are filed by week, are looked for so far.
MOVED = pd.Timedelta(weeks=1)

ESTIMATES = Table(
    "estimates",
    "The latest estimate of each run.",
    _ESTIMATE | _REVISION,
    tuple(ESTIMATE_KEY),
    "started_at",
    is_derived=True,
)

REVISIONS = Table(
    "revisions",
    "Live estimates that a later one replaced: a run's first few, and then those that differ materially.",
    _ESTIMATE | _REVISION,
    (*ESTIMATE_KEY, "revision"),
    "started_at",
)

FIRST_ESTIMATES = Table(
    "first_estimates",
    "The first estimate of each run. It never changes.",
    _ESTIMATE,
    tuple(ESTIMATE_KEY),
    "started_at",
)

ESTIMATED_RUNS = Table(
    "estimated_runs",
    "The version of each run that the live series has estimated. Any other version is pending.",
    {
        "run_id": Column("str", "The run."),
        "started_at": Column(TIME, "Its first sample."),
        "ended_at": Column(TIME, "The last sample of that version."),
        "ingested_at": Column(TIME, "When that version was stored."),
    },
    key=("run_id",),
    week_of="started_at",
    is_derived=True,
)

CUTOFFS = Table(
    "cutoffs",
    "The cut-offs at which jobs made a series' estimates, and the order in which readers could see them.",
    {
        "known_at": Column(TIME, "The cut-off."),
        "commit": Column("int64", "The commit that stored its estimates."),
    },
    key=("known_at", "commit"),
    week_of="known_at",
    is_derived=True,
)

MODELS = Table(
    "models",
    "The data, settings and scores of each model.",
    {
        "model": Column("str", "Its name."),
        "target": Column("str", "What it estimates."),
        "known_at": Column(TIME, "The cut-off at which it was fitted."),
        "first_run_at": Column(TIME, "The start of its training window."),
        "last_run_at": Column(TIME, "The end of its training window."),
        "runs": Column("int64", "Runs in the window."),
        "measurements": Column("int64", "Measurements in the window."),
        "pseudo_labels": Column("int64", "Unmeasured runs that co-training gave a label."),
        "estimate_mse": Column(
            "float64", "On the measurements, each held out from the fit that estimated it."
        ),
        "baseline_mse": Column("float64", "On the same held-out measurements."),
        "weights": Column("str", "JSON: the blend of graph, co-training and baseline."),
        "views": Column("str", "JSON: the sensors of each view."),
        "counters": Column("str", "JSON: the sensors found to be wear counters."),
        "drivers": Column("str", "JSON: each sensor's share of the sensors' effect on the target."),
        "settings": Column("str", "JSON: the settings that differ from the defaults."),
        "constants": Column("str", "JSON: the statistical constants of the release that fitted it."),
        "release": Column("str", "The release of vm that fitted it; empty before 0.4.0."),
    },
    key=("model",),
)

MAP_BASES = Table(
    "map_bases",
    "The spatial basis of each model that has sites. With an estimate's `map`, it gives every site.",
    {
        "model": Column("str", "The model."),
        "known_at": Column(TIME, "The cut-off at which it was fitted."),
        "basis": Column("str", "JSON: the sites, each regime's profile, the components and the noise."),
    },
    key=("model",),
    week_of="known_at",
)

SCREENING = Table(
    "screening",
    "The measurements that a series has taken in, and whether it learns from each.",
    {
        "measurement_id": Column("str", "The measurement."),
        "run_id": Column("str", "Its run."),
        "decision": Column("str", "What the user decided, if anything.", one_of=("", "exclude", "release")),
        "reason": Column("str", "Why it is set aside; empty if it is not."),
        "check_value": Column("float64", "The value by which its run's estimate is judged.", nullable=True),
        "wafers": Column("int64", "How many wafers it is taken to be the mean of.", default=1),
        "gauge_offset": Column("float64", "How much higher its gauge reads than the reference.", default=0.0),
        "gauge_error": Column("float64", "The offset's standard error; infinite if unknown.", default=0.0),
    },
    key=("measurement_id",),
    is_derived=True,
)

CHANGES = Table(
    "changes",
    "Breaks in a tool's behaviour.",
    {
        "kind": Column("str", "How it showed.", one_of=tuple(_CHANGE_WORDS)),
        "tool": Column("str", "The tool."),
        "subject": Column("str", "The counter that was reset, or the target that shifted."),
        "happened_at": Column(TIME, "The start of the first run after the break."),
        "noticed_at": Column(TIME, "The cut-off at which it was found."),
    },
    key=("kind", "tool", "subject", "happened_at"),
)

PICKS = Table(
    "picks",
    "The wafers proposed for measuring. The newest rows of each target are its current list.",
    {
        "run_id": Column("str", "The run."),
        "target": Column("str", "What to measure."),
        "key": Column("str", "The values of the key columns."),
        "tool": Column("str", "The tool."),
        "processed_at": Column(TIME, "The run's last sample."),
        "why": Column(
            "str", "The kind of pick.", one_of=("routine", "at risk", "informative", "blind spot", "starter")
        ),
        "rank": Column("int64", "From 1. The first N of a list serve a budget of N."),
        "known_at": Column(TIME, "The cut-off."),
    },
    key=("run_id", "target", "why"),
    week_of="processed_at",
    is_derived=True,
)

BLIND_SPOTS = Table(
    "blind_spots",
    "The newest window's runs that no measurement speaks for.",
    {
        "run_id": Column("str", "The run."),
        "target": Column("str", "What is not measured."),
        "wafers": Column("str", "The kind of wafer, in words."),
        "reason": Column("str", "As its estimates give it."),
    },
    key=("run_id", "target", "wafers"),
    is_derived=True,
)

DECISIONS = Table(
    "decisions",
    "Measurements that a user excluded or released. The newest row for each stands.",
    {
        "measurement_id": Column("str", "The measurement."),
        "run_id": Column("str", "Its run.", nullable=True),
        "key": Column("str", "The values by which it was joined."),
        "target": Column("str", "What was measured."),
        "value": Column("float64", "Its value.", nullable=True),
        "measured_at": Column(TIME, "Its time.", nullable=True),
        "decision": Column("str", "What was decided.", one_of=("exclude", "release")),
        "reason": Column("str", "As the user gave it."),
        "decided_at": Column(TIME, "When."),
    },
    key=("measurement_id", "decided_at"),
)
