"""The whole config: the inputs, and what is done with them."""

import tomllib
from datetime import timedelta
from pathlib import Path
from typing import Self

from pydantic import Field, PrivateAttr, ValidationError, model_validator

from vm.config.fields import Duration, Limits, Names, Section, Zone
from vm.config.messages import explain
from vm.config.sources import Inputs
from vm.errors import ConfigError


class ModelSettings(Section):
    """What is served, and how much history it works on."""

    method: str = "vm"
    coverage: float = Field(default=0.9, gt=0, lt=1)
    horizon: Duration = timedelta(days=2)
    window: int = Field(default=12_000, ge=100)


class Schedule(Section):
    """When `vm serve` runs the job, and what each run watches for."""

    cron: str = "0 * * * *"
    timezone: Zone | None = None
    stale_after: Duration = timedelta(hours=12)
    measure_next: int = Field(default=5, ge=0)


class Dask(Section):
    """A cluster to spread work over: the one at `scheduler`, or else a local one of `workers`."""

    scheduler: str | None = None
    workers: int = Field(default=2, ge=1)


class Config(Inputs):
    """One process step."""

    name: str = Field(min_length=1)
    views: dict[str, Names] = Field(default_factory=dict)
    specs: dict[str, Limits] = Field(default_factory=dict)
    model: ModelSettings = ModelSettings()
    schedule: Schedule = Schedule()
    dask: Dask | None = None
    _file: Path | None = PrivateAttr(default=None)

    @property
    def file(self) -> Path | None:
        """The file that it was read from."""
        return self._file

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if len(self.views) == 1:
            raise ValueError("views: co-training needs two or more; add one, or remove the table")
        for target in sorted(self.specs.keys() - set(self.metrology.all_targets)):
            raise ValueError(f"specs.{target}: not one of the targets {list(self.metrology.all_targets)}")
        return self


def load_config(path: Path | str) -> Config:
    """Read a config file. Its relative paths start at the file."""
    path = Path(path)
    try:
        entries = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        config = Config.model_validate(entries, context={"folder": path.resolve().parent})
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}. `vm init FILE...` writes a config.") from error
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise ConfigError(f"{path} is not valid UTF-8 TOML: {error}") from error
    except ValidationError as error:
        raise ConfigError("\n".join(f"{path}: {line}" for line in explain(error, Config))) from error
    config._file = path.resolve()
    return config
