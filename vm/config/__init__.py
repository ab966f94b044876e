"""The typed form of the TOML file that describes one process step."""

from vm.config.fields import Address, Limits, Query, parse_duration, parse_location
from vm.config.job import Config, load_config

__all__ = ["Address", "Config", "Limits", "Query", "load_config", "parse_duration", "parse_location"]
