"""The sections that say where the input files are and how to read them."""

import codecs
import re
from datetime import timedelta
from itertools import chain, count
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from vm.config.epochs import parse_epoch
from vm.config.fields import (
    Duration,
    Limits,
    LocalFile,
    Location,
    Locations,
    Names,
    Section,
    Zone,
    with_query_as_path,
)

ZONES = ("centre", "middle", "edge")


def _paired(value: object) -> object:
    """A column named alike on both sides needs no table."""
    names = [value] if isinstance(value, str) else value
    return {str(name): name for name in names} if isinstance(names, list | tuple) else names


def _as_texts(value: object) -> object:
    return [str(item) for item in (value if isinstance(value, list | tuple) else [value])]


def _as_codes(value: object) -> object:
    codes = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(code, int | float | str) for code in codes):
        raise ValueError('must list numbers or words, such as [-9999, "Bad Input"]')
    return codes


Pairs = Annotated[dict[str, str], BeforeValidator(_paired)]
Patterns = Annotated[tuple[str, ...], BeforeValidator(_as_texts)]


class Long(Section):
    """The two columns of a table that has a row per sensor or per measured parameter."""

    name: str
    value: str


class Quality(Section):
    """The column that flags bad readings. A `*` in its name stands for the column that it flags."""

    column: str = Field(min_length=1)
    good: Patterns = ("good*", "ok", "valid", "192", "216")  # the numbers are OPC's


class Source(Section):
    """Some files, and how their cells are written."""

    path: Locations = Field(min_length=1)
    filename: str | None = None
    timezone: Zone | None = None
    time_format: str | None = None
    encoding: str = "utf-8"
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    sheet: str | None = None
    numeric_ids: Names = ()  # id columns whose leading zeros mean nothing
    only: dict[str, Patterns] = Field(default_factory=dict)
    skip: dict[str, Patterns] = Field(default_factory=dict)

    _with_query_as_path = model_validator(mode="before")(with_query_as_path)

    @property
    def time_columns(self) -> dict[str, str]:
        """The columns that give a row's time, the date's first, and the key that names each."""
        return {name: key for key in ("date", "time") if (name := getattr(self, key, None))}

    @model_validator(mode="after")
    def _has_a_clock_for_its_date(self) -> Self:
        if getattr(self, "date", None) and len(self.time_columns) < 2:
            raise ValueError(
                "`date` goes with a `time` column that holds the clock; for one column, use `time`"
            )
        return self

    @field_validator("filename")
    @classmethod
    def _names_columns(cls, text: str | None) -> str | None:
        names = [name.removesuffix(":d") for name in re.findall(r"\{([^{}]+)\}", text or "")]
        if text is not None and (not names or len(set(names)) < len(names)):
            raise ValueError('write it like "{lot}_{wafer}_*.csv", with each column once')
        return text

    @field_validator("separator")
    @classmethod
    def _is_one_character(cls, text: str | None) -> str | None:
        if text is not None and not re.fullmatch(r"[\t !#-~]", text):
            raise ValueError('must be one character, such as ";" or "\\t"')
        return text

    @field_validator("encoding")
    @classmethod
    def _is_known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
            return codecs.lookup(name).name
        except LookupError as error:
            raise ValueError(f'{name!r} is not an encoding; use a name like "cp1252" or "utf-16"') from error

    @field_validator("time_format")
    @classmethod
    def _is_known_format(cls, text: str | None) -> str | None:
        if text is not None and "%" not in text:
            parse_epoch(text)
        return text


class NumericSource(Source):
    """Files that hold numbers."""

    long: Long | None = None
    missing: Annotated[tuple[float | str, ...], BeforeValidator(_as_codes)] = (-9999.0,)
    limits: dict[str, Limits] = Field(default_factory=dict)
    quality: Quality | None = None


class Sensors(NumericSource):
    """The FDC files."""

    layout: Literal["trace", "summary"] = "trace"
    key: Names = Field(min_length=1)
    time: str = Field(min_length=1)
    date: str | None = None
    step: str | None = None
    tool: str | None = None
    context: Names = ()
    lot: str | None = None
    ignore: Names = ()
    controls: Names = ()
    quiet: Duration = timedelta(minutes=5)
    pass_gap: Duration = timedelta(hours=12)
    max_gap: Duration = timedelta(days=365)
    sampling: Literal["periodic", "on_change"] | None = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.time in self.key and self.layout == "trace":
            raise ValueError("a trace's time column cannot be part of its key; pass_gap tells passes apart")
        return self


class Measured(NumericSource):
    """Files of measurements. `key` pairs columns of the sensor files with their names here."""

    key: Pairs = Field(default_factory=dict)
    time: str | None = None
    date: str | None = None
    site: Names = ()
    screen_sites: bool = True
    min_sites: int = Field(default=1, ge=1)
    spread: Names = ()
    range: Names = ()
    nonuniformity: Names = ()
    zones: Names = ()
    radius: float | None = Field(default=None, gt=0)
    max_delay: Duration = timedelta(days=30)

    @property
    def names(self) -> tuple[str, ...]:
        """What is read from the files."""
        raise NotImplementedError

    @property
    def derived(self) -> dict[str, tuple[str, ...]]:
        """The suffix of each thing that can be worked out over sites, and the names that want it."""
        statistics = {"spread": self.spread, "range": self.range, "nonuniformity": self.nonuniformity}
        return statistics | dict.fromkeys(ZONES, self.zones)

    @property
    def all_names(self) -> tuple[str, ...]:
        """What is read, then what is worked out over its sites."""
        return (
            *self.names,
            *(f"{name}_{suffix}" for suffix, names in self.derived.items() for name in names),
        )

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        derived = {name for names in self.derived.values() for name in names}
        if (derived or self.min_sites > 1) and not self.site:
            raise ValueError(
                "spread, range, nonuniformity, zones and min_sites need `site`, "
                "the columns that tell sites apart"
            )
        if self.zones and len(self.site) < 2:
            raise ValueError('zones need the coordinates among the columns of `site`, such as ["X", "Y"]')
        for name in sorted({*derived, *self.limits} - set(self.names)):
            raise ValueError(
                f"{name!r} has a spread, range, nonuniformity, zones or limits, "
                f"but is not among {list(self.names)}"
            )
        if len(set(self.all_names)) < len(self.all_names):
            raise ValueError(f"a name occurs twice in {list(self.all_names)}")
        return self


class Metrology(Measured):
    """The measurements. Without a `path`, the targets are columns of the sensor files."""

    path: Locations = ()
    targets: Names = Field(min_length=1)
    delay: Duration = timedelta(hours=4)
    nominal: dict[str, str] = Field(default_factory=dict)  # a column of the sensor files for each target
    gauge: str | None = None
    qualifier: str | None = None  # a `*` in its name stands for the column that it qualifies
    notch: str | None = None

    @model_validator(mode="after")
    def _has_sites_to_turn(self) -> Self:
        if self.notch and len(self.site) < 2:
            raise ValueError('notch needs the coordinates among the columns of `site`, such as ["X", "Y"]')
        return self

    @model_validator(mode="after")
    def _has_nominals_of_targets(self) -> Self:
        for name in sorted(self.nominal.keys() - set(self.all_names)):
            raise ValueError(f"{name!r} has a nominal, but is not among {list(self.all_names)}")
        return self

    @property
    def names(self) -> tuple[str, ...]:
        return self.targets

    @property
    def all_targets(self) -> tuple[str, ...]:
        """Every name that is estimated."""
        return self.all_names


class Upstream(Measured):
    """Measurements taken before the run, such as incoming thickness, which serve as inputs."""

    inputs: Names = Field(min_length=1)

    @property
    def names(self) -> tuple[str, ...]:
        return self.inputs


class UpstreamStep(Section):
    """An earlier process step, whose targets serve as inputs. `key` pairs columns here with its key's."""

    config: LocalFile
    inputs: Names = Field(min_length=1)
    key: Pairs = Field(default_factory=dict)
    max_delay: Duration = timedelta(days=30)


class Maintenance(Source):
    """The maintenance log. Without a `tool`, each entry concerns all tools."""

    time: str = Field(min_length=1)
    date: str | None = None
    tool: str | None = None


class Capacity(Section):
    """Sizes past which input is refused, so that a wrong file cannot exhaust the machine."""

    columns: int = Field(default=20_000, ge=1)
    features: int = Field(default=200_000, ge=1)
    samples_per_run: int = Field(default=2_000_000, ge=1)
    file_gb: float = Field(default=100, gt=0)
    workbook_gb: float = Field(default=1, gt=0)


class InputConfig(Section):
    """All that decides how files become runs and measurements."""

    timezone: Zone = "UTC"
    store: Location = Path("store")
    sensors: Sensors
    metrology: Metrology
    upstream: tuple[Upstream, ...] = ()
    upstream_steps: tuple[UpstreamStep, ...] = ()  # the `[[upstream]]` tables that have a `config`
    maintenance: Maintenance | None = None
    capacity: Capacity = Capacity()

    @model_validator(mode="before")
    @classmethod
    def _with_steps_apart(cls, entries: object) -> object:
        if not isinstance(entries, dict) or not isinstance(tables := entries.get("upstream"), list):
            return entries
        steps = [table for table in tables if isinstance(table, dict) and "config" in table]
        files = [table for table in tables if table not in steps]
        return entries | {"upstream": files, "upstream_steps": steps} if steps else entries

    @property
    def step_inputs(self) -> list[dict[str, str]]:
        """For each upstream step, its targets and their names as inputs: `NAME_upstream` if NAME is taken."""
        taken = {name for source in (self.metrology, *self.upstream) for name in source.all_names}
        found: list[dict[str, str]] = []
        for step in self.upstream_steps:
            found.append({})
            for target in dict.fromkeys(step.inputs):
                choices = chain([target, f"{target}_upstream"], (f"{target}_upstream{n}" for n in count(2)))
                found[-1][target] = next(name for name in choices if name not in taken)
                taken.add(found[-1][target])
        return found

    @property
    def step_input_names(self) -> list[str]:
        return [name for names in self.step_inputs for name in names.values()]

    @property
    def has_lot_results(self) -> bool:
        """Whether `metrology.key` names a lot and no wafer, so that a result is the mean of the lot."""
        key, sensors = set(self.metrology.key), self.sensors
        return sensors.lot in key and key <= {sensors.lot, *sensors.context} and not key >= set(sensors.key)

    @model_validator(mode="after")
    def _sources_agree(self) -> Self:
        names = [name for source in (self.metrology, *self.upstream) for name in source.all_names]
        for name in sorted({name for name in names if names.count(name) > 1}):
            raise ValueError(f"upstream.inputs: {name!r} is already a target or an input")
        if self.metrology.key and not self.metrology.path:
            raise ValueError("metrology.key: needs metrology.path; without it sensors.key is used")
        return self
