"""Value types that the config's sections share."""

import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationInfo, model_validator

_UNITS = {"s": "seconds", "m": "minutes", "min": "minutes", "h": "hours", "d": "days", "w": "weeks"}


class Section(BaseModel):
    """A TOML table. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, validate_default=True)


class Limits(Section):
    """What is in spec, or what is physically possible."""

    lower: float = float("-inf")
    upper: float = float("inf")

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        if not self.lower < self.upper:
            raise ValueError("lower must be below upper")
        return self

    def excludes(self, values: Any) -> Any:
        """For each of an array's values, whether it lies outside. NaN does not."""
        return (values < self.lower) | (values > self.upper)


def parse_duration(text: object) -> timedelta:
    """Read a span such as `90s`, `30min`, `4h` or `7d`."""
    if isinstance(text, timedelta):
        return text
    match = re.fullmatch(rf"(\d+(?:\.\d+)?) *({'|'.join(_UNITS)})", str(text).strip().lower())
    if not match:
        raise ValueError(f'{text!r} is not a duration; write it like "30min", "4h" or "7d"')
    return timedelta(**{_UNITS[match[2]]: float(match[1])})


def _known_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise ValueError(f'{name!r} is not a time zone; use a name like "UTC" or "Asia/Taipei"') from error
    return name


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    return folder / path.expanduser()


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


Duration = Annotated[timedelta, BeforeValidator(parse_duration)]
Zone = Annotated[str, AfterValidator(_known_zone)]
Location = Annotated[Path, AfterValidator(_beside_config)]
Locations = Annotated[tuple[Location, ...], BeforeValidator(_listed)]
Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
