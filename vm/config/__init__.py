"""The typed form of the TOML file that describes one process step."""

from vm.config.fields import Limits, parse_duration
from vm.config.job import Config, load_config

__all__ = ["Config", "Limits", "load_config", "parse_duration"]
