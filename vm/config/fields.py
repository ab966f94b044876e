"""Value types that the config's sections share."""

import re
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainValidator,
    ValidationInfo,
    model_validator,
)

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


@dataclass(frozen=True)
class Address:
    """A place in object storage: `s3://bucket/key`."""

    bucket: str
    key: str

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}".removesuffix("/")

    def __truediv__(self, name: str) -> "Address":
        return Address(self.bucket, f"{self.key}/{name}".removeprefix("/"))


def parse_location(place: object) -> Path | Address:
    """A local path or an `s3://` address. No other address is taken for a folder."""
    if isinstance(place, Address):
        return place
    if not isinstance(place, str | Path):
        raise ValueError(f'{place!r} is not a path; write it in quotes, like "exports/*.csv"')
    # A Path has lost the second slash.
    address = re.fullmatch(r"([A-Za-z][A-Za-z0-9+.-]+):/+([^/]*)/?(.*)", str(place), re.DOTALL)
    if not address:
        return Path(place).expanduser()
    scheme, bucket, key = address.groups()
    if scheme.lower() not in ("s3", "s3a"):
        raise ValueError(f"{scheme}:// addresses are not supported; give a local path, or s3://bucket/key")
    if not re.fullmatch(r"[\w.-]+", bucket):  # it is not quoted, since it may hold a password
        raise ValueError("write the address as s3://bucket/key, and give credentials in AWS_* variables")
    return Address(bucket, key.strip("/"))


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


def _beside_config(place: object, info: ValidationInfo) -> Path | Address:
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    location = parse_location(place)
    return folder / location if isinstance(location, Path) else location


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


Duration = Annotated[timedelta, BeforeValidator(parse_duration)]
Zone = Annotated[str, AfterValidator(_known_zone)]
Location = Annotated[Path | Address, PlainValidator(_beside_config)]
Locations = Annotated[tuple[Location, ...], BeforeValidator(_listed)]
Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
