"""Guesses for the `[sensors]` and `[metrology]` sections, from the columns' names and cells."""

import re
from collections import Counter

import polars as pl

from vm.config.sources import Quality
from vm.ingest.formats.cells import fits
from vm.ingest.formats.columns import fold, matches
from vm.onboarding.clocks import time_columns
from vm.onboarding.guesses import Guess, Guesses
from vm.onboarding.keys import guess_key, site_columns
from vm.onboarding.kinds import Kind
from vm.onboarding.meanings import guess_conditions, guess_controls
from vm.onboarding.vocabulary import IDENTIFYING, STATUS_WORDS, suggested

_MOST_WORDS = 10


def guess_sensors(sensors: Kind, joins: list[str], time: Guesses) -> Guesses:
    """Guess the `[sensors]` section. `joins` are the columns that the metrology files share."""
    times = time_columns(time)
    key, key_guess = guess_key(sensors, joins, times)
    long = sensors.long()
    step = sensors.named("step", besides=key)[:1]
    samples = sensors.rows_per([*key, *step, *([long["name"]] if long else [])])
    is_trace = samples > 2 and not set(times).intersection(key)
    rows = f"about {samples:,.0f} rows" if samples >= 1.5 else "one row"
    guesses = {
        "layout": Guess("trace" if is_trace else "summary", f"{rows} per {'recipe step' if step else 'run'}"),
        "key": key_guess,
        **(time or {"time": Guess(None, "name the column of times; none holds dates or epoch times", False)}),
    }
    if long:
        guesses["long"] = Guess(long, "a row per sensor")
    tools = sensors.named("tool", besides=key)
    tool = sorted(tools, key=lambda name: sensors.text(name).n_unique() == 1)[:1]
    if not step and tool and not sensors.is_fixed_within(key, tool[0]):
        guesses["step"] = Guess(tool[0], "a run passes through several, so each is summarised apart")
    context = [
        name
        for name in sensors.named("context", besides=[*step, *tool])
        if sensors.is_fixed_within(key, name) and sensors.text(name).n_unique() <= 200
    ]
    lot = sensors.named("lot")[:1]
    for option, names in (("step", step), ("tool", tool), ("lot", lot)):
        if names:
            guesses[option] = Guess(names[0], "by its name")
    if context:
        guesses["context"] = Guess(context, "by its name, and it is fixed within a run")
    used = [*key, *step, *tool, *context, *lot, *times, *(long or {}).values(), *sensors.fields]
    labels = [*tools, *sensors.named("label", "slot")]
    time_texts = [name for name in suggested("time", sensors.columns) if name not in sensors.number_share]
    if not long and (ignore := [name for name in dict.fromkeys(labels + time_texts) if name not in used]):
        guesses["ignore"] = Guess(ignore, "named like labels rather than readings")
    readings = [long["value"]] if long else [n for n in sensors.number_share if n not in (*used, *labels)]
    quality = _guess_quality(sensors, takes_status=bool(long))
    names = (
        sensors.text(long["name"]).drop_nulls().unique(maintain_order=True).to_list() if long else readings
    )
    guesses |= guess_controls(sensors, names)
    return guesses | _guess_decimal(sensors) | _guess_missing(sensors, readings) | quality


def guess_metrology(metrology: Kind, sensors: Kind, key: dict[str, str], time: Guesses) -> Guesses:
    """Guess the `[metrology]` section. `key` maps the sensor files' key columns to their names here."""
    long = metrology.long()
    quality = _guess_quality(metrology, takes_status=False)
    flags = [str(guess.value["column"]) for guess in quality.values() if isinstance(guess.value, dict)]
    ids = [*key.values(), *([long["name"]] if long else [])]
    conditions = guess_conditions(metrology, sensors, [*ids, *time_columns(time)])
    described = [str(guess.value) for guess in conditions.values()]
    sites = [name for name in site_columns(metrology, ids) if name not in described]
    guesses = {}
    if long:
        targets = metrology.text(long["name"]).drop_nulls().unique(maintain_order=True).to_list()
        guesses["long"] = Guess(long, "a row per measured parameter")
    else:
        labels = [
            *ids,
            *sites,
            *described,
            *metrology.named("label", "lot", "slot", "tool"),
            *time_columns(time),
        ]
        targets = [name for name in metrology.number_share if name not in labels and not matches(name, flags)]
        # The fields above a table of sites only summarise those sites.
        targets = [name for name in targets if name not in metrology.fields] or targets
    if set(time_columns(time)).intersection(key.values()):  # it says when the run was, not the measuring
        time = {}
    why = "the only measured value" if len(targets) == 1 else "keep those to estimate; each takes time"
    why = why if targets else "name the measured columns; none holds plain numbers"
    guesses = {"targets": Guess(targets or None, why, len(targets) == 1), **guesses, **time}
    needed: list[str] = []
    if ids and (rows := metrology.rows_per(ids)) >= 1.5:
        needed = next(
            (sites[:n] for n in range(1, len(sites)) if metrology.rows_per([*ids, *sites[:n]]) == 1), sites
        )
        needed = sites if "notch" in conditions else needed  # turning takes the coordinates
        why = f"about {rows:,.0f} rows per wafer" + (
            "" if sites else "; name the columns that tell sites apart"
        )
        guesses["site"] = Guess(needed or None, why, bool(sites))
    if len(needed) < 2:
        conditions.pop("notch", None)
    return guesses | conditions | _guess_decimal(metrology) | quality


def guess_embedded(sensors: Kind) -> Guesses:
    """Guess the targets where there are no metrology files: the columns that are mostly empty."""
    sparse = [
        name for name, share in sensors.number_share.items() if share < 0.6 and name not in sensors.fields
    ]
    if sparse:
        return {"targets": Guess(sparse[:10], "mostly empty, as measurements are", len(sparse) == 1)}
    return {"targets": Guess(None, "no column is mostly empty; name the measured ones, or add a path", False)}


def _guess_decimal(kind: Kind) -> Guesses:
    """Set a decimal comma where the sample shows one, so that a file of `1,250` alone is not refused."""
    numbers = pl.concat(
        [kind.rows[name].str.strip_chars() for name in kind.number_share] or [pl.Series([""])]
    )
    commas = numbers.filter(numbers.str.contains(r"^[+-]?\d+,(\d\d?|\d{4,})$"))
    if len(commas) and not numbers.str.contains(r"^[+-]?\d+\.(\d\d?|\d{4,})$").any():
        return {"decimal": Guess(",", f"as in {commas[0]}")}
    return {}


def _guess_missing(kind: Kind, readings: list[str]) -> Guesses:
    """List as `missing` the words found among readings, and a historian's status words among the ids."""
    _, texts = kind.parsed
    words = Counter(word for name in readings if name in texts for word in texts[name].drop_nulls())
    for name in kind.named(*IDENTIFYING, "step", "tool"):
        words.update(kind.text(name).filter(kind.text(name).str.contains(STATUS_WORDS)))
    listed = [
        word for word, _ in words.most_common() if not any(c.isdigit() for c in word) and word not in readings
    ]
    if not listed:
        return {}
    return {"missing": Guess([-9999, *listed[:_MOST_WORDS]], "words that stand where a value should")}


def _guess_quality(kind: Kind, *, takes_status: bool) -> Guesses:
    """Find the columns of quality flags: they mostly say Good.

    A `status` may judge the wafer rather than the reading, so it counts only with `takes_status`.
    """
    good = Quality.model_fields["good"].default

    def is_flag(name: str) -> bool:
        flags = kind.text(name).drop_nulls().to_frame("flag")
        return len(flags.filter(fits(pl.col("flag"), good))) > len(flags) / 2

    named = suggested("quality", kind.columns) + (suggested("status", kind.columns) if takes_status else [])
    patterns: Counter[str] = Counter()
    for name in kind.columns:
        flagged = re.fullmatch(r"(?i)(.+?)([\W_]*(?:quality|qual|q|status|flag))", name)
        if flagged and flagged[1] in kind.number_share and is_flag(name):
            patterns[f"*{flagged[2]}"] += 1
    if patterns:
        return {
            "quality": Guess(
                {"column": patterns.most_common(1)[0][0]}, "readings not flagged good are left out"
            )
        }
    flag = next((name for name in named if is_flag(name)), None)
    why = "readings of rows not flagged good are left out"
    return {"quality": Guess({"column": flag}, why, takes_status and fold(flag) == "quality")} if flag else {}
