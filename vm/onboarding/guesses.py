"""Telling from a fab's files which columns play which part."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

import polars as pl

from vm.config.sources import Capacity, Readings
from vm.ingest.faults import Diagnostics, UnfitError
from vm.ingest.formats import cells
from vm.ingest.formats.columns import find, fold
from vm.ingest.formats.readers import Dialect, Reader
from vm.ingest.formats.times import as_instants
from vm.ingest.sources.files import File

# The words that fabs use in column names, the most telling first.
_WORDS = {
    "wafer": "wafer wfr substrate run serial batch key sample part id",
    "lot": "lot carrier foup",
    "slot": "slot",
    "time": "timestamp datetime time at date ts",
    "step": "step phase",
    "tool": "chamber module tool eqp equipment machine entity station",
    "context": "recipe ppid product device layer stage operation oper technology code",
    "site": "site point loc location position die x y",
    "name": "parameter param sensor svid item tag variable signal channel name",
    "value": "value reading result val",
    "label": "id no nr num number key name index",
}
_IDENTIFYING = ("wafer", "lot", "slot")
_SAMPLED_FILES = 12


@dataclass(frozen=True)
class Guess:
    """A config value, why it was chosen, and whether the user must check it."""

    value: object
    why: str
    is_sure: bool = True


Guesses = dict[str, Guess]


@dataclass
class Kind:
    """Files with much the same columns, and a sample of their rows."""

    readers: list[Reader] = field(default_factory=list)

    @property
    def files(self) -> list[File]:
        return [reader.file for reader in self.readers]

    @cached_property
    def rows(self) -> pl.DataFrame:
        largest = sorted(self.readers, key=lambda reader: -reader.cells)[:_SAMPLED_FILES]
        columns, parts = largest[0].columns, []
        for reader in largest:
            found = {name: column for name in columns if (column := find(name, reader.columns))}
            for batch in islice(reader.batches([*set(found.values())], Diagnostics()), 1):
                batch = batch.head(max(1_000_000 // len(columns), 500))
                plain = (batch[column].alias(name) for name, column in found.items())
                parts.append(pl.DataFrame([c.cast(pl.String) for c in plain if _is_plain(c.dtype)]))
        return (
            pl.concat(parts, how="diagonal")
            if parts
            else pl.DataFrame(schema=dict.fromkeys(columns, pl.String))
        )

    @property
    def columns(self) -> list[str]:
        return self.rows.columns

    def text(self, name: str) -> pl.Series:
        ids, text = cells.identifiers(self.rows, {name: name})
        return ids.select(text[name]).to_series()

    def named(self, *parts: str, besides: Iterable[str | None] = ()) -> list[str]:
        """Columns whose name suggests a part, and which hold labels rather than readings."""
        names = [name for part in parts for name in _suggested(part, self.columns) if name not in besides]
        return [name for name in dict.fromkeys(names) if self._holds_labels(name)]

    def rows_per(self, names: Sequence[str]) -> float:
        ids = pl.DataFrame({str(place): self.text(name) for place, name in enumerate(names)}).drop_nulls()
        return len(ids) / max(ids.n_unique() if len(ids) else 0, 1)

    def is_fixed_within(self, key: Sequence[str], name: str) -> bool:
        return self.rows_per([*key, name]) > 0.9 * self.rows_per(key)

    @cached_property
    def number_share(self) -> dict[str, float]:
        """For each column of numbers, the share of rows that have one."""
        try:
            numbers, texts = cells.split_cells(self.rows, self.readers[0].dialect, Diagnostics())
        except UnfitError:  # either mark will do for counting
            numbers, texts = cells.split_cells(self.rows, dialect_for_guessing(decimal=","), Diagnostics())
        counts = {name: column.fill_nan(None).count() for name, column in numbers.items()}
        words = {name: column.count() for name, column in texts.items()}
        return {name: count / len(self.rows) for name, count in counts.items() if count > words.get(name, 0)}

    def time(self) -> Guesses:
        """The time column, and a format to fill in where its cells have two readings."""
        named = _suggested("time", self.columns)
        for name in [*named, *(n for n in self.columns if n not in named and n not in self.number_share)]:
            sample = self.rows[name].drop_nulls()
            try:
                if as_instants(sample, self.readers[0].dialect, Diagnostics()).count() > len(sample) / 2:
                    return {"time": Guess(name, f"it holds times such as {sample[0]}")}
            except UnfitError:
                why = f'{sample[0]} does not tell day from month: "%d/%m/%Y %H:%M:%S" or "%m/%d/%Y %H:%M:%S"'
                return {"time": Guess(name, "it holds dates"), "time_format": Guess(None, why, False)}
        return {}

    def long(self) -> dict[str, str] | None:
        names = [
            name for name in self.named("name") if name not in self.named(*_IDENTIFYING, "tool", "context")
        ]
        values = [name for name in _suggested("value", self.columns) if name in self.number_share]
        if names and len(values) == 1 and len(self.columns) <= 20 and self.rows_per(names[:1]) >= 2:
            return {"name": names[0], "value": values[0]}
        return None

    def _holds_labels(self, name: str) -> bool:
        text = self.text(name).drop_nulls()
        has_fractions = text.str.contains(r"^-?\d*[.,]\d+([eE].*)?$").any()
        return len(text) > len(self.rows) / 2 and not has_fractions


def dialect_for_guessing(**options: object) -> Dialect:
    return Dialect("sensors", Readings.model_validate({"path": ".", **options}), "UTC", Capacity())


def sort_into_kinds(readers: Iterable[Reader], *, likeness: float = 0.7) -> list[Kind]:
    """Group files by their columns, the kind with most data first."""
    kinds: dict[frozenset[str], Kind] = {}
    for reader in readers:
        names = frozenset(map(fold, reader.columns))
        alike = next((known for known in kinds if len(known & names) >= likeness * len(known | names)), names)
        kinds.setdefault(alike, Kind()).readers.append(reader)
    return sorted(kinds.values(), key=lambda kind: -sum(reader.cells for reader in kind.readers))


def shared_key(sensors: Kind, metrology: Kind) -> dict[str, str]:
    """Pair the identifying columns of the two kinds of file, by name or else by their values."""
    theirs = metrology.named(*_IDENTIFYING, "context")
    theirs += [name for name in metrology.columns if name not in (*theirs, *metrology.number_share)]
    ours = [
        *sensors.named(*_IDENTIFYING, "context"),
        *(n for n in sensors.columns if n not in sensors.number_share),
    ]
    times = {guess.value for kind in (sensors, metrology) for guess in kind.time().values()}
    ours = [name for name in dict.fromkeys(ours) if name not in times]
    pairs = {name: column for name in ours if (column := find(name, theirs))}
    for name in ours:
        values = set(sensors.text(name).drop_nulls())
        for column in theirs:
            if name not in pairs and column not in pairs.values():
                others = set(metrology.text(column).drop_nulls())
                is_same_part = any(_suggested(p, [name]) and _suggested(p, [column]) for p in _IDENTIFYING)
                is_distinctive = name not in sensors.number_share and len(values) > 1
                if (is_same_part or is_distinctive) and len(values & others) > min(
                    len(values), len(others)
                ) / 2:
                    pairs[name] = column
    return pairs


def guess_key(sensors: Kind, candidates: Sequence[str]) -> list[str]:
    """The fewest candidates that tell runs apart. An operation stays: a wafer may come back for another."""
    key = [
        name
        for name in candidates
        if name not in sensors.named("tool", "step", besides=sensors.named("wafer")[:1])
    ]
    for name in reversed(key[1:]):
        rest = [other for other in key if other != name]
        if name not in sensors.named("context") and sensors.rows_per(rest) == sensors.rows_per(key):
            key = rest
    return key


def guess_sensors(sensors: Kind, joins: dict[str, str]) -> Guesses:
    if joins:
        key, why = guess_key(sensors, list(joins)), "both kinds of file have it"
    else:
        key, why = guess_key(sensors, sensors.named(*_IDENTIFYING)), "by its name"
    if not key:
        key = [n for n in sensors.columns if n not in sensors.number_share][:1] or sensors.columns[:1]
        why = ""
    time = sensors.time() or {"time": Guess("", "no column holds dates or epoch times", False)}
    long, step = sensors.long(), sensors.named("step", besides=key)[:1]
    samples = sensors.rows_per([*key, *step, *([long["name"]] if long else [])])
    guesses = {
        "layout": Guess("trace" if samples > 2 else "summary", f"about {samples:,.0f} rows per run"),
        "key": Guess(key, f"identifies a run; {why or 'no column is named like a wafer id'}", bool(why)),
        **time,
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
    used = [*key, *step, *tool, *context, *lot, str(time["time"].value), *(long or {}).values()]
    labels = [*tools, *sensors.named("label", "slot")]
    clocks = [name for name in _suggested("time", sensors.columns) if name not in sensors.number_share]
    if not long and (ignore := [name for name in dict.fromkeys(labels + clocks) if name not in used]):
        guesses["ignore"] = Guess(ignore, "named like labels rather than readings")
    return guesses


def guess_metrology(metrology: Kind, key: dict[str, str]) -> Guesses:
    long, time = metrology.long(), metrology.time()
    ids = [*key.values(), *([long["name"]] if long else [])]
    sites = metrology.named("site", besides=ids) + [n for n in metrology.columns if fold(n) in ("x", "y")]
    guesses = {}
    if long:
        targets = metrology.text(long["name"]).drop_nulls().unique(maintain_order=True).to_list()
        guesses["long"] = Guess(long, "a row per measured parameter")
    else:
        labels = [
            *ids,
            *sites,
            *metrology.named("label", "lot", "slot", "tool"),
            *(g.value for g in time.values()),
        ]
        targets = [name for name in metrology.number_share if name not in labels]
    why = "the only measured value" if len(targets) == 1 else "keep those to estimate; each takes time"
    guesses = {"targets": Guess(targets, why, len(targets) == 1), **guesses, **time}
    if ids and (rows := metrology.rows_per(ids)) >= 1.5:
        sites = list(dict.fromkeys(sites))
        enough = next(
            (sites[:n] for n in range(1, len(sites)) if metrology.rows_per([*ids, *sites[:n]]) == 1), sites
        )
        why = f"about {rows:,.0f} rows per wafer" + (
            "" if sites else "; name the columns that tell sites apart"
        )
        guesses["site"] = Guess(enough or None, why, bool(sites))
    return guesses


def guess_embedded(sensors: Kind) -> Guesses:
    """Without metrology files, the targets are the columns that are mostly empty."""
    sparse = [name for name, share in sensors.number_share.items() if share < 0.6]
    if sparse:
        return {"targets": Guess(sparse[:10], "mostly empty, as measurements are", len(sparse) == 1)}
    return {"targets": Guess([], "no column is mostly empty; name the measured ones, or add a path", False)}


def _suggested(part: str, columns: Sequence[str]) -> list[str]:
    """The columns named with one of a part's words, alone or before a suffix such as `id`."""
    words = _WORDS[part].split()
    ranked = []
    for name in columns:
        tokens = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
        tokens += [re.sub(r"(id|no|name)$", "", token) for token in tokens]
        is_other = "id" in tokens and any(t in _WORDS[p].split() for t in tokens for p in _OWN_IDS)
        ranks = [
            words.index(t) for t in tokens if t in words and not (part == "wafer" and t == "id" and is_other)
        ]
        if ranks and not (part != "label" and set(tokens) & _QUANTITIES):
            ranked.append((min(ranks), len(name), name))
    return [name for *_, name in sorted(ranked)]


_OWN_IDS = ("lot", "slot", "step", "tool", "context", "site", "name")
_QUANTITIES = {
    "pressure",
    "temp",
    "temperature",
    "rotation",
    "speed",
    "power",
    "flow",
    "count",
    "hours",
    "age",
}


def _is_plain(dtype: pl.DataType) -> bool:
    return not dtype.is_nested() and dtype not in (pl.Duration, pl.Binary)
