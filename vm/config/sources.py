"""The sections that say where the input files are and how to read them."""

from datetime import timedelta
from pathlib import Path
from typing import Literal

from pydantic import Field

from vm.config.fields import Duration, Location, Locations, Names, Section, Zone


class Sensors(Section):
    """The FDC files."""

    path: Locations
    layout: Literal["trace", "summary"] = "trace"
    key: Names = Field(min_length=1)
    time: str
    step: str | None = None
    tool: str | None = None
    context: Names = ()
    lot: str | None = None
    ignore: Names = ()
    quiet: Duration = timedelta(minutes=5)
    pass_gap: Duration = timedelta(hours=12)


class Metrology(Section):
    """The measurements. Without a `path`, the targets are columns of the sensor files."""

    path: Locations = ()
    targets: Names = Field(min_length=1)
    delay: Duration = timedelta(hours=4)
    time: str | None = None
    site: Names = ()

    @property
    def all_targets(self) -> tuple[str, ...]:
        """Every name that is estimated."""
        return self.targets


class Inputs(Section):
    """All that decides how files become runs and measurements."""

    timezone: Zone = "UTC"
    store: Location = Path("store")
    sensors: Sensors
    metrology: Metrology
