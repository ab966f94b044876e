"""The Prefect events that automations can act on."""

from collections.abc import Iterable

from prefect.events import emit_event

from vm.config import Config
from vm.flows.names import slug
from vm.history.series import LIVE
from vm.pipeline.jobs import Outcome
from vm.results.alerts import Alert, change_alert
from vm.results.status import Status


def emit_conditions(config: Config, status: Status) -> None:
    """Every run raises a condition for as long as it holds."""
    _emit("vm", config, (alert for alert in status.alerts if alert.is_condition))


def emit_changes(config: Config, outcome: Outcome) -> None:
    """Once, when they are noticed. A backfill's have other names, so that last month calls nobody out."""
    _emit("vm" if outcome.series == LIVE else "vm.backfill", config, map(change_alert, outcome.tally.changes))


def _emit(prefix: str, config: Config, alerts: Iterable[Alert]) -> None:
    step = {"prefect.resource.id": f"vm.step.{slug(config.name)}", "prefect.resource.name": config.name}
    for alert in alerts:
        emit_event(f"{prefix}.{alert.kind}", step, payload={"message": alert.message})
