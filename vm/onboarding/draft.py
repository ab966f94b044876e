"""A commented config, drafted from a look at the files and tried on them."""

import re
import tomllib
from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pydantic import ValidationError

from vm.config import Config, Query, parse_location
from vm.config.fields import is_database
from vm.config.messages import explain
from vm.errors import VmError
from vm.ingest.faults import Diagnostics, UnfitError
from vm.ingest.formats.conversion import converted
from vm.ingest.formats.readers import open_table
from vm.ingest.metrology.readings import MeasuredFormat, read_readings
from vm.ingest.sources import File, find_files
from vm.ingest.sources.files import PARQUET, WORKBOOK
from vm.ingest.traces.samples import SensorFile, SensorFormat
from vm.onboarding import paths
from vm.onboarding.clocks import time_columns
from vm.onboarding.guesses import Guess, Guesses, render_config
from vm.onboarding.keys import guess_numeric_ids, is_lot_alone
from vm.onboarding.kinds import Kind, dialect_for_guessing, sort_into_kinds
from vm.onboarding.meanings import guess_nominals
from vm.onboarding.roles import Role, assign_roles
from vm.onboarding.sections import guess_embedded, guess_metrology, guess_sensors
from vm.store.manifest import is_store

_DATA_SUFFIXES = (*PARQUET, *WORKBOOK, ".csv", ".tsv", ".tab", ".gz")


@dataclass(frozen=True)
class Draft:
    """A draft has a config's text, its guesses by section, remarks on files left out, and what it `needs`."""

    text: str
    sections: dict[str, Guesses]
    remarks: list[str]
    needs: list[str]


def draft_config(
    places: Sequence[Path | str], out: Path, *, queries: Sequence[str] = (), encoding: str = "utf-8"
) -> Draft:
    """Draft the config that would be written to `out`, for files, folders, globs or addresses."""
    if re.match(r"[A-Za-z][\w+.-]+:/", out.as_posix()):
        raise VmError("A config is a local file. Give --out a path, not an address.")
    folder = out.parent.resolve()
    places, parsed_queries = _split_off_queries(places, queries)
    by_place = {str(place): _list_files(place, folder) for place in places}
    files = dict(ChainMap(*by_place.values())) | find_files(parsed_queries, folder / "store")
    is_input = out.exists() and any((folder / s).exists() and out.samefile(folder / s) for s in files)
    if is_input or out.suffix.lower() in _DATA_SUFFIXES or is_store(out.resolve()):
        raise VmError(f"{out} is a data file, or lies in a store. Choose another place with --out.")
    kinds, remarks = _read_kinds([files[source] for source in sorted(files)], encoding)
    # Without the sensor files, the metrology files would be taken for them.
    read = {file.source for kind in kinds for file in kind.files if file.source not in kind.unread}
    for place, own in by_place.items():
        causes = [line for line in remarks if line.startswith(tuple(own))]
        is_folder = len(own) > 1 or Path(place).is_dir()  # a single bad file is only remarked on
        if causes and is_folder and read.isdisjoint(own):
            raise VmError("\n".join([f"{place}: no file there can be read.", *causes[:5]]))
    try:
        sensors, metrology = assign_roles(kinds, remarks)
        sections = {"": _guess_top_level(folder, out.stem)} | _guess_sections(
            sensors, metrology, folder, encoding, parsed_queries
        )
    except UnfitError as error:
        raise VmError(f"No config can be drafted: {error}.") from error
    text = render_config(sections)
    unset = [
        f"{section}.{option}: {guess.why}"
        for section, entries in sections.items()
        for option, guess in entries.items()
        if guess.value is None and option != "site"
    ]
    return Draft(text, sections, remarks[:10], unset or _try_draft(text, folder, sensors, metrology))


def _split_off_queries(
    places: Sequence[Path | str], texts: Sequence[str]
) -> tuple[list[Path | str], list[Query]]:
    """Return the places that are not databases, and the queries to the one place that is."""
    databases = [str(place) for place in places if is_database(str(place))]
    if len(databases) != bool(texts):
        raise VmError(
            'Give one database together with its queries, such as --query "SELECT * FROM fdc" '
            '--query "SELECT * FROM results".'
        )
    return [place for place in places if place not in databases], [
        Query.of(databases[0], text, Path.cwd()) for text in texts
    ]


def _list_files(written: Path | str, folder: Path) -> dict[str, File]:
    try:
        place = parse_location(written)
    except ValueError as error:
        raise VmError(f"Cannot read there: {error}.") from error
    place = place.absolute() if isinstance(place, Path) else place
    if not (found := find_files([place], folder / "store")):
        raise VmError(f"{place}: no Parquet, CSV, TSV or xlsx file there.")
    return found


def _read_kinds(files: Sequence[File], encoding: str) -> tuple[list[Kind], list[str]]:
    """Return the kinds of file that have rows, and remarks on why the other files cannot be read."""
    dialect = dialect_for_guessing(encoding=encoding)
    readers = []
    unread = {}
    for file in files:
        try:
            readers.append(open_table(file, dialect))
        except UnfitError as error:
            unread[file.source] = error
    kinds = sort_into_kinds(reader for reader in readers if reader.columns)
    filled = [kind for kind in kinds if len(kind.rows)]
    unread |= {source: error for kind in kinds for source, error in kind.unread.items()}
    remarks = [
        f"{source}: {str(error).replace('set sensors.encoding', 'pass --encoding')}."
        for source, error in unread.items()
    ]
    if not filled:
        raise VmError("\n".join(["No file has rows that can be read.", *remarks[:5]]))
    return filled, remarks


def _guess_sections(
    sensors: Role, metrology: Role | None, folder: Path, encoding: str, queries: Sequence[Query]
) -> dict[str, Guesses]:
    def located(role: Role) -> Guesses:
        found = paths.guess_query(role.kind, queries) or {"path": paths.guess_path(role.kind, folder)}
        if role.filename:
            found["filename"] = Guess(role.filename, "the files' names hold the ids")
        return found | ({"encoding": Guess(encoding, "as given")} if encoding != "utf-8" else {})

    joins = sensors.key_shared_with(metrology) if metrology else {}
    found = located(sensors) | guess_sensors(sensors.kind, list(joins), sensors.time)
    if metrology is None:
        measured = guess_embedded(sensors.kind)
    else:
        key = found["key"].value
        assert isinstance(key, list)
        if key == time_columns(sensors.time):
            joins = dict(zip(key, time_columns(metrology.time), strict=False))
        is_of_lots = is_lot_alone(sensors.kind, list(joins), time_columns(sensors.time))
        ids = sensors.kind.named("lot")[:1] if is_of_lots else key
        pairs = {name: joins[name] for name in ids if name in joins}
        measured = located(metrology) | guess_metrology(metrology.kind, sensors.kind, pairs, metrology.time)
        found |= guess_numeric_ids(sensors.kind, pairs, metrology.kind, pairs.values())
        measured |= guess_numeric_ids(metrology.kind, pairs.values(), sensors.kind, pairs)
        if not pairs:
            why = f'name the column that matches {key[0]}, like {{ "{key[0]}" = "ID" }}, or set filename'
            measured["key"] = Guess(None, why, False)
        elif is_of_lots:
            measured["key"] = Guess(pairs, "they name no wafer, so a result is the mean of its lot", False)
        elif any(name != column for name, column in pairs.items()):
            measured["key"] = Guess(pairs, "the sensor files' columns, and their names here")
    if isinstance(targets := measured["targets"].value, list):
        measured |= guess_nominals(sensors.kind, (metrology or sensors).kind, targets)
    if "time" not in measured:
        measured["delay"] = Guess("4h", "assumed wait for a result, as no column gives its time")
    return {"sensors": found, "metrology": measured}


def _guess_top_level(folder: Path, stem: str) -> Guesses:
    """Guess the settings outside any section. Configs that share a folder each get their own store."""
    name, store = (folder.name or "step", "store") if stem == "vm" else (stem, f"{stem}-store")
    return {
        "name": Guess(name, "of this process step"),
        "timezone": Guess("UTC", 'assumed for times that carry none; or a name like "Asia/Taipei"'),
        "store": Guess(store, "the folder for estimates and models"),
    }


def _try_draft(text: str, folder: Path, sensors: Role, metrology: Role | None) -> list[str]:
    """Load the draft, try it on the start of each kind's largest file, and return what is wrong."""
    try:
        config = Config.model_validate(tomllib.loads(text), context={"folder": folder})
    except ValidationError as error:
        return explain(error, Config)
    refused: dict[str, UnfitError] = {}
    for role in filter(None, [sensors, metrology]):
        readers = (reader for reader in role.kind.readers if reader.file.source not in role.kind.unread)
        file = max(readers, key=lambda reader: reader.cells).file
        try:
            if role is sensors:
                convert = partial(SensorFile.samples, spelling={})
                next(converted([SensorFormat(config).open(file)], convert, refused, Diagnostics()), None)
            else:
                measured = MeasuredFormat(config, "metrology", config.metrology).open(file)
                read_readings([measured], refused, Diagnostics(), set())
        except UnfitError as error:
            refused[file.source] = error
    return [f"{source}: {error}" for source, error in refused.items()]
