"""Where this process's flows report to."""

from contextlib import AbstractContextManager

from prefect.context import SettingsContext, get_settings_context
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from pydantic import SecretStr


def reporting_to(url: str | None, password: SecretStr | None) -> AbstractContextManager[object]:
    """Prefect's `temporary_settings` would read all settings again, which takes a fifth of a second."""
    current = get_settings_context()
    api = current.settings.api.model_copy(update={"url": url, "auth_string": password})
    return SettingsContext(profile=current.profile, settings=current.settings.model_copy(update={"api": api}))


def send_what_is_queued() -> None:
    for worker in (APILogWorker, EventsWorker):
        worker.drain_all(timeout=30)
