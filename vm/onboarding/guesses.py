"""Telling from a fab's files which columns play which part."""

from vm.ingest.formats.columns import fold, matches
from vm.onboarding.clocks import time_columns
from vm.onboarding.codes import guess_decimal, guess_missing, guess_quality
from vm.onboarding.guess import Guess, Guesses
from vm.onboarding.keys import guess_key
from vm.onboarding.kinds import Kind
from vm.onboarding.vocabulary import suggested


def guess_sensors(sensors: Kind, joins: list[str], time: Guesses) -> Guesses:
    times = time_columns(time)
    key, key_guess = guess_key(sensors, joins, times)
    long, step = sensors.long(), sensors.named("step", besides=key)[:1]
    samples = sensors.rows_per([*key, *step, *([long["name"]] if long else [])])
    is_trace = samples > 2 and not set(times).intersection(key)
    guesses = {
        "layout": Guess("trace" if is_trace else "summary", f"about {samples:,.0f} rows per run"),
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
    clocks = [name for name in suggested("time", sensors.columns) if name not in sensors.number_share]
    if not long and (ignore := [name for name in dict.fromkeys(labels + clocks) if name not in used]):
        guesses["ignore"] = Guess(ignore, "named like labels rather than readings")
    readings = [long["value"]] if long else [n for n in sensors.number_share if n not in (*used, *labels)]
    quality = guess_quality(sensors, takes_status=bool(long))
    return guesses | guess_decimal(sensors) | guess_missing(sensors, readings) | quality


def guess_metrology(metrology: Kind, key: dict[str, str], time: Guesses) -> Guesses:
    long, quality = metrology.long(), guess_quality(metrology, takes_status=False)
    flags = [str(guess.value["column"]) for guess in quality.values() if isinstance(guess.value, dict)]
    ids = [*key.values(), *([long["name"]] if long else [])]
    sites = metrology.named("site", besides=ids) + [n for n in metrology.columns if fold(n) in ("x", "y")]
    if ids and not sites and (rows := metrology.rows_per(ids)) >= 1.5:
        # Whatever its name, it has a few values, and each wafer has each of them once.
        few = [n for n in metrology.columns if n not in ids and metrology.text(n).n_unique() <= 1.5 * rows]
        sites = [n for n in few if metrology.holds_labels(n) and metrology.rows_per([*ids, n]) < 1.1][:1]
    guesses = {}
    if long:
        targets = metrology.text(long["name"]).drop_nulls().unique(maintain_order=True).to_list()
        guesses["long"] = Guess(long, "a row per measured parameter")
    else:
        labels = [
            *ids,
            *sites,
            *metrology.named("label", "lot", "slot", "tool"),
            *time_columns(time),
        ]
        targets = [name for name in metrology.number_share if name not in labels and not matches(name, flags)]
        # A block's fields sum up its sites.
        targets = [name for name in targets if name not in metrology.fields] or targets
    if set(time_columns(time)).intersection(key.values()):  # it says when the run was, not the measuring
        time = {}
    why = "the only measured value" if len(targets) == 1 else "keep those to estimate; each takes time"
    why = why if targets else "name the measured columns; none holds plain numbers"
    guesses = {"targets": Guess(targets or None, why, len(targets) == 1), **guesses, **time}
    if ids and (rows := metrology.rows_per(ids)) >= 1.5:
        sites = list(dict.fromkeys(sites))
        enough = next(
            (sites[:n] for n in range(1, len(sites)) if metrology.rows_per([*ids, *sites[:n]]) == 1), sites
        )
        why = f"about {rows:,.0f} rows per wafer" + (
            "" if sites else "; name the columns that tell sites apart"
        )
        guesses["site"] = Guess(enough or None, why, bool(sites))
    return guesses | guess_decimal(metrology) | quality


def guess_embedded(sensors: Kind) -> Guesses:
    """Without metrology files, the targets are the columns that are mostly empty."""
    sparse = [
        name for name, share in sensors.number_share.items() if share < 0.6 and name not in sensors.fields
    ]
    if sparse:
        return {"targets": Guess(sparse[:10], "mostly empty, as measurements are", len(sparse) == 1)}
    return {"targets": Guess(None, "no column is mostly empty; name the measured ones, or add a path", False)}
