"""The mistakes a user can put right. The command line prints them without a traceback."""

__all__ = ["ConfigError", "StoreError", "VmError"]


class VmError(Exception):
    """A problem whose message names the cause and the remedy."""


class ConfigError(VmError):
    """The config is invalid, or does not fit the files it describes."""


class StoreError(VmError):
    """The store is busy, damaged, or was written by a newer release."""
