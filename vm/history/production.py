"""Production's settings: which are in force, whatever the config file says at the moment."""

from dataclasses import asdict, dataclass, field
from typing import Self

from vm.config import Config
from vm.config.settings import differences, settings_of, with_settings
from vm.errors import VmError
from vm.history.series import Series
from vm.store import Store
from vm.store.identity import original_of

__all__ = ["Production", "as_last_run", "check_not_a_trial", "in_force", "unapproved"]


@dataclass
class Production:
    """The store's `state["settings"]`: the newest row of its settings table, and what follows from it."""

    settings: str = ""
    number: int = 0  # 0 before the first row
    paths: dict[str, list[str]] = field(default_factory=dict)  # for a section that has left the file
    needs_approval: bool = False  # so that switching approval off needs approval too
    overruled: str = ""  # the file's settings, when someone went back to earlier ones
    warnings: dict[str, str] = field(default_factory=dict)  # by target whose held-out error rose

    @classmethod
    def load(cls, store: Store) -> Self:
        """Return a copy of the state. In a store of an earlier release, the series tell the settings."""
        if "settings" in store.state:
            return cls(**store.state["settings"])
        return cls(next((series.settings for series in Series.by_precedence(store) if series.cutoff), ""))

    def save(self, store: Store) -> None:
        store.state["settings"] = asdict(self)


def in_force(config: Config, store: Store) -> Config:
    """Return the config as the next job takes it. An edit counts unless it needs approval or is a copy's."""
    production = Production.load(store)
    given = settings_of(config)
    if production.settings in ("", given):
        return config
    needs_approval = config.model.approval or production.needs_approval
    if needs_approval or given == production.overruled or original_of(store, config):
        return with_settings(config, production.settings, production.paths)
    return config


def as_last_run(config: Config, store: Store) -> Config:
    """Return the config with the settings of the last run, which fitted the stored models."""
    production = Production.load(store)
    settings = Series.live(store).settings
    if not (settings and production.number):
        return in_force(config, store)
    return with_settings(config, settings, production.paths)


def unapproved(config: Config, store: Store) -> list[str]:
    """List what the config file says and production does not follow."""
    production = Production.load(store)
    listed = differences(settings_of(in_force(config, store)), settings_of(config))
    is_switched_off = production.needs_approval and not config.model.approval
    return [*listed, *["model.approval: true to false"] * is_switched_off]


def check_not_a_trial(config: Config, store: Store) -> None:
    """Refuse to write to production's store from an edited copy of its config."""
    original = original_of(store, config)
    if original and settings_of(config) != Production.load(store).settings:
        raise VmError(
            f"{config.file} is an edited copy of {original}, whose store it names. Try it with "
            f'`vm compare {original} {config.file}`, or give it a first line such as store = "trial". '
            "To make it production's config, run `vm check CONFIG --adopt`."
        )
