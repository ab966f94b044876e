"""The typed form of the TOML file that describes one process step."""

from vm.config.fields import parse_duration
from vm.config.job import Config, Spec, load_config

__all__ = ["Config", "Spec", "load_config", "parse_duration"]
