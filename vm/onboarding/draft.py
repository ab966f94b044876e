"""A commented config, drafted from a look at the files."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path, PurePosixPath

from vm.errors import VmError
from vm.ingest.faults import UnfitError, some
from vm.ingest.formats.readers import open_table
from vm.ingest.sources.files import find_files
from vm.onboarding import guesses
from vm.onboarding.guesses import Guess, Guesses, Kind

_OFFERS: dict[str, dict[str, tuple[object, str]]] = {
    "sensors": {
        "step": ("STEP", "traces are summarised per step"),
        "tool": ("CHAMBER", "runs on one tool share its drift"),
        "context": (["RECIPE"], "recipe, product, layer"),
        "lot": ("LOT_ID", "wafers of one lot are alike"),
        "ignore": (["COMMENT"], "columns that are not sensors; * is a wildcard"),
        "skip": ({"RECIPE": ["DUMMY*"]}, "dummy and conditioning runs"),
    },
    "metrology": {
        "time": ("MEASURED_AT", "when the result was known"),
        "site": (["X", "Y"], "where a wafer has several rows"),
    },
}


@dataclass(frozen=True)
class Draft:
    """A config's text, its guesses by section, and remarks on the files that it leaves out."""

    text: str
    sections: dict[str, Guesses]
    remarks: list[str]


def draft_config(paths: Sequence[Path], folder: Path, *, encoding: str = "utf-8") -> Draft:
    """Draft the config that would lie in `folder`, for files, folders or globs."""
    paths = [path.absolute() for path in paths]
    for path in paths:
        if not find_files([path], folder / "store"):
            raise VmError(f"{path}: no Parquet, CSV, TSV or xlsx file there.")
    dialect, readers, remarks = guesses.dialect_for_guessing(encoding=encoding), [], []
    for file in find_files(paths, folder / "store").values():
        try:
            readers.append(open_table(file, dialect))
        except UnfitError as error:
            remarks.append(f"{file.source}: {str(error).replace('set sensors.encoding', 'pass --encoding')}.")
    try:
        kinds = [kind for kind in guesses.sort_into_kinds(readers) if len(kind.rows)]
    except UnfitError as error:
        raise VmError(f"A file cannot be read: {error}.") from error
    if not kinds:
        raise VmError("\n".join(["No file has rows that can be read.", *remarks[:5]]))

    # Metrology with many sites can outweigh a summary file, but it has fewer columns or no times.
    sensors = next((kind for kind in kinds if kind.time()), kinds[0])
    # Sensors come and go, but metrology files with other columns are another kind of measurement.
    rest = [reader for kind in kinds if kind is not sensors for reader in kind.readers]
    others = [
        (kind, guesses.shared_key(sensors, kind))
        for kind in guesses.sort_into_kinds(rest, likeness=1)
        if len(kind.rows)
    ]
    metrology, joins = next(((kind, key) for kind, key in others if key), others[0] if others else (None, {}))
    for kind, _ in others:
        if kind is not metrology:
            remarks.append(f"Left out, as their columns differ: {some(file.source for file in kind.files)}.")

    text = {"encoding": Guess(encoding, "as given")} if encoding != "utf-8" else {}
    found = {"path": _path(sensors, folder), **text, **guesses.guess_sensors(sensors, joins)}
    if metrology is None:
        measured = guesses.guess_embedded(sensors)
    else:
        key = found["key"].value
        assert isinstance(key, list)
        pairs = {name: joins[name] for name in key if name in joins}
        measured = {"path": _path(metrology, folder), **text, **guesses.guess_metrology(metrology, pairs)}
        if not pairs:
            measured["key"] = Guess(dict.fromkeys(key, ""), "name the matching columns of these files", False)
        elif any(name != column for name, column in pairs.items()):
            measured["key"] = Guess(pairs, "the sensor files' columns, and their names here")
    if "time" not in measured:
        measured["delay"] = Guess("4h", "assumed wait for a result, as no column gives its time")
    top = {
        "name": Guess(folder.name or "step", "of this process step"),
        "timezone": Guess("UTC", 'assumed for times that carry none; or a name like "Asia/Taipei"'),
        "store": Guess("store", "the folder for estimates and models"),
    }
    sections = {"": top, "sensors": found, "metrology": measured}
    return Draft(_rendered(sections), sections, remarks[:10])


def as_toml(value: object) -> str:
    if isinstance(value, dict):
        keys = (key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else as_toml(key) for key in value)
        return (
            "{ " + ", ".join(f"{k} = {as_toml(v)}" for k, v in zip(keys, value.values(), strict=True)) + " }"
        )
    return json.dumps(value, ensure_ascii=False)


def _path(kind: Kind, folder: Path) -> Guess:
    """Patterns that will also match the files still to come."""
    by_place: dict[tuple[str, str], set[str]] = {}
    for file in kind.files:
        name = PurePosixPath(file.source).name
        by_place.setdefault((file.source.removesuffix(name), PurePosixPath(name).suffix), set()).add(name)
    patterns = []
    for (parent, suffix), names in by_place.items():
        shared = re.sub(r"\d+$", "", _common_start(names)) if len(names) > 1 else None
        globs = [f"*{suffix}"] * bool(parent) + ([f"{shared}*{suffix}"] if shared is not None else [])
        # A pattern must not sweep in files of another kind, or ones that were not given.
        given = {parent + name for name in names}
        exact = next(
            (g for g in globs if set(find_files([folder / parent / g], folder / "store")) == given), None
        )
        patterns += [re.sub(r"=[^/]*", "=*", parent) + name for name in ([exact] if exact else sorted(names))]
    written = list(dict.fromkeys(patterns))
    return Guess(written[0] if len(written) == 1 else written, f"{len(kind.files):,} file(s) seen")


def _common_start(names: set[str]) -> str:
    return "".join(
        a for a, _ in takewhile(lambda pair: pair[0] == pair[1], zip(min(names), max(names), strict=False))
    )


def _rendered(sections: dict[str, Guesses]) -> str:
    lines = ["# Drafted by `vm init`. Settle any line marked CHECK, then try it with `vm validate`."]
    for section, entries in sections.items():
        lines += ["", f"[{section}]"] if section else [""]
        for option, guess in entries.items():
            setting = f"# {option} =" if guess.value is None else f"{option} = {as_toml(guess.value)}"
            why = " ".join(guess.why.split())
            lines.append(f"{setting:<40} # {'' if guess.is_sure else 'CHECK: '}{why}")
        for option, (example, why) in _OFFERS.get(section, {}).items():
            if option not in entries:
                lines.append(f"{f'# {option} = {as_toml(example)}':<40} # {why}")
    return "\n".join(lines) + "\n"
