"""The settings: the part of a config that estimates depend on, as JSON that can be stored and restored."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from vm.config.fields import ISO_DURATION, Origin, Query, parse_duration
from vm.config.job import Config
from vm.config.messages import explain
from vm.config.sources import InputConfig
from vm.errors import ConfigError

__all__ = ["differences", "listed", "paths_of", "reads_inputs_alike", "settings_of", "with_settings"]

_OF_OPERATING = ("name", "store", "schedule", "plan", "dask", "secrets", "capacity")
_ORDERED = ("features", "views")  # tables in which a later entry depends on the earlier ones
_LONGEST_SHOWN = 80  # characters of a value


def settings_of(config: Config) -> str:
    """Return, as JSON, all that shapes an estimate apart from the input files' contents."""
    left_out: dict[str, Any] = dict.fromkeys(_OF_OPERATING, True)
    left_out |= {section: {"path"} for section in ("sensors", "metrology", "maintenance")}
    left_out |= {
        "upstream": {"__all__": {"path"}},
        "upstream_steps": {"__all__": {"config"}},
        "model": {"approval"},
    }
    settings = config.model_dump(mode="json", exclude=left_out, exclude_defaults=True)
    if not settings.get("model"):
        settings.pop("model", None)
    for table in _ORDERED:
        if (names := list(settings.get(table, ()))) != sorted(names):
            settings[f"order_of_{table}"] = names
    return json.dumps(settings | {"has_maintenance_log": config.maintenance is not None}, sort_keys=True)


def paths_of(config: Config) -> dict[str, list[str]]:
    """Return the paths of the sections that an edit may remove. A query may hold a password, so has none."""
    folder = _folder_of(config)

    def written(place: Origin) -> str:
        is_beside = isinstance(place, Path) and place.is_relative_to(folder)  # so that the step may move
        return os.path.relpath(str(place), folder) if is_beside else str(place)

    return {
        name: list(map(written, places))
        for name, places in _optional_places(config).items()
        if not any(isinstance(place, Query) for place in places)
    }


def with_settings(config: Config, settings: str, paths: Mapping[str, Sequence[str]]) -> Config:
    """Return the config with other settings. `paths` serve the sections that the config lacks."""
    if settings == settings_of(config):
        return config
    entries = json.loads(settings)
    entries.pop("has_maintenance_log", None)
    for table in _ORDERED:
        if order := entries.pop(f"order_of_{table}", None):
            entries[table] = {name: entries[table][name] for name in order}
    places = {**paths, **_optional_places(config)}
    entries["sensors"]["path"] = config.sensors.path
    entries["metrology"]["path"] = config.metrology.path
    if "maintenance" in entries:
        entries["maintenance"]["path"] = places.get("maintenance", ())
    for number, section in enumerate(entries.get("upstream", ())):
        in_its_place = config.upstream[number].path if number < len(config.upstream) else ()
        section["path"] = places.get(_upstream_name(section["inputs"]), in_its_place)
    for number, section in enumerate(entries.get("upstream_steps", ())):
        if files := places.get(_step_name(number, section["inputs"])):
            section["config"] = files[0]
    entries.setdefault("model", {})["approval"] = config.model.approval
    folder = _folder_of(config)
    try:
        restored = Config.model_validate(entries | {"name": config.name}, context={"folder": folder})
    except ValidationError as error:
        raise ConfigError(
            f"{config.file or config.name} lacks what the settings in question need: "
            f"{'; '.join(explain(error, Config))}. Put it back, or approve the file with `vm approve`."
        ) from error
    return config.model_copy(update={name: value for name, value in restored if name not in _OF_OPERATING})


def listed(settings: str) -> dict[str, str]:
    """Return each dotted key that is set, with its value as JSON."""
    entries = json.loads(settings)
    entries.pop("has_maintenance_log", None)
    # In the file, the chained steps are `[[upstream]]` tables too.
    entries["upstream"] = [*entries.get("upstream", ()), *entries.pop("upstream_steps", ())] or {}
    return dict(_flattened(entries))


def differences(before: str, after: str) -> list[str]:
    """Describe each key that differs between two settings, such as `sensors.ignore: unset to ["s0"]`."""
    old, new = listed(before), listed(after)
    return [
        f"{key}: {_shortened(old.get(key, 'unset'))} to {_shortened(new.get(key, 'unset'))}"
        for key in sorted(old.keys() | new.keys())
        if old.get(key) != new.get(key)
    ]


def reads_inputs_alike(first: str, second: str) -> bool:
    """Return whether two settings make the same runs and measurements of the same files."""
    one, other = json.loads(first), json.loads(second)
    return all(one.get(name) == other.get(name) for name in InputConfig.model_fields)


def _flattened(value: object, key: str = "") -> Iterator[tuple[str, str]]:
    """Yield each dotted key with its value as JSON. The tables of a list are numbered from 1."""
    if isinstance(value, list) and value and isinstance(value[0], dict):
        value = dict(enumerate(value, 1))
    if isinstance(value, dict):
        for name, part in value.items():
            yield from _flattened(part, f"{key}.{name}" if key else name)
    else:
        yield key, json.dumps(_as_typed(value), ensure_ascii=False)


def _as_typed(value: object) -> object:
    """Spell a stored duration as a config does: "36h", not "P1DT12H"."""
    if not (isinstance(value, str) and ISO_DURATION.fullmatch(value)):
        return value
    seconds = parse_duration(value).total_seconds()
    units = (("d", 86_400), ("h", 3600), ("min", 60))
    return next((f"{seconds / size:g}{unit}" for unit, size in units if not seconds % size), f"{seconds:g}s")


def _shortened(text: str) -> str:
    return (
        text
        if len(text) <= _LONGEST_SHOWN
        else f"{text[: _LONGEST_SHOWN // 2]}…{text[-_LONGEST_SHOWN // 2 :]}"
    )


def _folder_of(config: Config) -> Path:
    return config.file.parent if config.file else Path.cwd()


def _optional_places(config: Config) -> dict[str, tuple[Origin, ...]]:
    places = {_upstream_name(section.inputs): section.path for section in config.upstream}
    for number, step in enumerate(config.upstream_steps):
        places[_step_name(number, step.inputs)] = (step.config,)
    return places | ({"maintenance": config.maintenance.path} if config.maintenance else {})


def _step_name(number: int, inputs: Sequence[str]) -> str:
    return f"step {number} {_upstream_name(inputs)}"


def _upstream_name(inputs: Sequence[str]) -> str:
    return f"upstream {', '.join(inputs)}"
