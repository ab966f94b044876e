"""A commented config, drafted from a look at the files and tried on them."""

import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pydantic import ValidationError

from vm.config import Config
from vm.config.messages import explain
from vm.errors import VmError
from vm.ingest.faults import Diagnostics, UnfitError, some
from vm.ingest.formats.conversion import converted
from vm.ingest.formats.readers import open_table
from vm.ingest.metrology.readings import MeasuredFormat, read_readings
from vm.ingest.sources.files import File, find_files
from vm.ingest.traces.samples import SensorFile, SensorFormat
from vm.onboarding import guesses, paths
from vm.onboarding.clocks import guess_time, time_columns
from vm.onboarding.guess import Guess, Guesses
from vm.onboarding.keys import id_columns, shared_key
from vm.onboarding.kinds import Kind, dialect_for_guessing, sort_into_kinds
from vm.onboarding.rendering import rendered
from vm.onboarding.vocabulary import IDENTIFYING

_PERIOD = r"(^|/)[^\d/]*(19|20)\d\d([-_.]?\d\d){0,2}[^\d/]*$"


@dataclass(frozen=True)
class Draft:
    """A config's text, its guesses by section, remarks on files left out, and what it `needs` to work."""

    text: str
    sections: dict[str, Guesses]
    remarks: list[str]
    needs: list[str]


@dataclass(frozen=True)
class _Role:
    """A kind of file, with what is settled about it before its section is drafted."""

    kind: Kind
    time: Guesses
    filename: str | None = None

    @property
    def ids(self) -> list[str]:
        return id_columns(self.kind, time_columns(self.time))

    def named_by(self, pattern: str | None) -> "_Role":
        return _Role(self.kind.with_filename(pattern), self.time, pattern) if pattern else self

    def key_shared_with(self, metrology: "_Role") -> dict[str, str]:
        return shared_key(
            self.kind, metrology.kind, [*time_columns(self.time), *time_columns(metrology.time)]
        )


def draft_config(places: Sequence[Path], folder: Path, *, encoding: str = "utf-8") -> Draft:
    """Draft the config that would lie in `folder`, for files, folders or globs."""
    files: dict[str, File] = {}
    for place in places:
        if not (found := find_files([place.absolute()], folder / "store")):
            raise VmError(f"{place.absolute()}: no Parquet, CSV, TSV or xlsx file there.")
        files |= found
    kinds, remarks = _kinds([files[source] for source in sorted(files)], encoding)
    try:
        sensors, metrology = _roles(kinds, remarks)
        sections = _sections(sensors, metrology, folder, encoding)
    except UnfitError as error:
        raise VmError(f"No config can be drafted: {error}.") from error
    text = rendered(sections)
    unset = [
        f"{section}.{option}: {guess.why}"
        for section, entries in sections.items()
        for option, guess in entries.items()
        if guess.value is None and option != "site"
    ]
    return Draft(text, sections, remarks[:10], unset or _faults(text, folder, sensors, metrology))


def _kinds(files: Sequence[File], encoding: str) -> tuple[list[Kind], list[str]]:
    """The kinds that have rows, and why the other files cannot be read."""
    dialect, readers, unread = dialect_for_guessing(encoding=encoding), [], {}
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


def _roles(kinds: list[Kind], remarks: list[str]) -> tuple[_Role, _Role | None]:
    """The sensor files, and the metrology files if there are any."""
    # Metrology with many sites can outweigh a summary file, but it has fewer columns or no times.
    timed = (_Role(kind, time) for kind in kinds if (time := guess_time(kind)))
    sensors = next(timed, _Role(kinds[0], {}))
    # Sensors come and go, but metrology files with other columns are another kind of measurement.
    rest = [reader for kind in kinds if kind is not sensors.kind for reader in kind.readers]
    others = [_Role(kind, guess_time(kind)) for kind in sort_into_kinds(rest, likeness=1) if len(kind.rows)]
    metrology = next((other for other in others if sensors.key_shared_with(other)), next(iter(others), None))
    for other in others:
        if other is not metrology:
            remarks.append(f"Left out, as their columns differ: {some(f.source for f in other.kind.files)}.")

    def lacks_ids(role: _Role) -> bool:
        return not role.kind.named("wafer", "slot", besides=time_columns(role.time))

    if metrology and lacks_ids(sensors):
        sensors = sensors.named_by(paths.filename_with_ids(sensors.kind, metrology.kind, metrology.ids))
    if metrology and lacks_ids(metrology):
        metrology = metrology.named_by(paths.filename_with_ids(metrology.kind, sensors.kind, sensors.ids))
    is_joined = metrology and sensors.key_shared_with(metrology)
    if not is_joined and not sensors.kind.named(*IDENTIFYING) and _has_a_file_for_each_run(sensors.kind):
        name = metrology.ids[0] if metrology and not lacks_ids(metrology) else "wafer"
        if metrology and lacks_ids(metrology):
            metrology = metrology.named_by(paths.filename_with_an_id(metrology.kind, name))
        sensors = sensors.named_by(paths.filename_with_an_id(sensors.kind, name))
    return sensors, metrology


def _has_a_file_for_each_run(kind: Kind) -> bool:
    """Rather than for each day or month, which is how its names would then read."""
    return len(kind.files) > 1 and not all(re.search(_PERIOD, file.source) for file in kind.files)


def _sections(sensors: _Role, metrology: _Role | None, folder: Path, encoding: str) -> dict[str, Guesses]:
    def located(role: _Role) -> Guesses:
        found = {"path": paths.guess_path(role.kind, folder)}
        if role.filename:
            found["filename"] = Guess(role.filename, "the files' names hold the ids")
        return found | ({"encoding": Guess(encoding, "as given")} if encoding != "utf-8" else {})

    joins = sensors.key_shared_with(metrology) if metrology else {}
    found = located(sensors) | guesses.guess_sensors(sensors.kind, list(joins), sensors.time)
    if metrology is None:
        measured = guesses.guess_embedded(sensors.kind)
    else:
        key = found["key"].value
        assert isinstance(key, list)
        if key == time_columns(sensors.time):
            joins = dict(zip(key, time_columns(metrology.time), strict=False))
        pairs = {name: joins[name] for name in key if name in joins}
        measured = located(metrology) | guesses.guess_metrology(metrology.kind, pairs, metrology.time)
        if not pairs:
            why = f'name the column that matches {key[0]}, like {{ "{key[0]}" = "ID" }}, or set filename'
            measured["key"] = Guess(None, why, False)
        elif any(name != column for name, column in pairs.items()):
            measured["key"] = Guess(pairs, "the sensor files' columns, and their names here")
    if "time" not in measured:
        measured["delay"] = Guess("4h", "assumed wait for a result, as no column gives its time")
    top = {
        "name": Guess(folder.name or "step", "of this process step"),
        "timezone": Guess("UTC", 'assumed for times that carry none; or a name like "Asia/Taipei"'),
        "store": Guess("store", "the folder for estimates and models"),
    }
    return {"": top, "sensors": found, "metrology": measured}


def _faults(text: str, folder: Path, sensors: _Role, metrology: _Role | None) -> list[str]:
    """What is wrong when the draft is loaded, and tried on the start of each kind's largest file."""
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
