"""Times and durations as users type them."""

import re
from datetime import datetime, timedelta

import pandas as pd

from vm.config import Config, parse_duration
from vm.errors import VmError

EVERY = timedelta(hours=6)  # between the cut-offs of a replay, unless the user says otherwise


def moment(when: datetime | str, config: Config) -> pd.Timestamp:
    """Parse an ISO time or "now", and return it in UTC. One without a zone is in the config's.

    It may end in "UTC", as the times do that vm prints.
    """
    zone = config.timezone
    if isinstance(when, str) and (when := when.strip()).upper().endswith("UTC"):
        zone = "UTC"
    if when == "now":
        return pd.Timestamp.now("UTC").as_unit("us")
    try:
        parsed = datetime.fromisoformat(re.sub(r"(?i)\s*UTC$", "", when)) if isinstance(when, str) else when
    except ValueError as error:
        raise VmError(
            f'{when!r} is not a time; write it like "2025-03-04" or "2025-03-04 06:00 UTC".'
        ) from error
    at = pd.Timestamp(parsed)
    if at.tzinfo is None:
        at = at.tz_localize(zone, ambiguous=True, nonexistent="shift_forward")
    return at.tz_convert("UTC").as_unit("us")


def period(
    start: datetime | str | None, end: datetime | str | None, config: Config
) -> tuple[pd.Timestamp | None, pd.Timestamp | None]:
    """Parse the two ends of a period, either of which may be left open."""
    since, until = (None if when is None else moment(when, config) for when in (start, end))
    if since and until and since > until:
        raise VmError(f"The start, {start}, lies after the end, {end}. Swap them.")
    return since, until


def span(duration: timedelta | str, name: str) -> timedelta:
    """Parse a duration such as "6h", given for the option `name`."""
    try:
        return parse_duration(duration)
    except ValueError as error:
        raise VmError(f"{name}: {error}") from error
