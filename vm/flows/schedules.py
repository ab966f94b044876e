"""A deployment's schedules: the config's own, beside any that were added in the UI."""

from collections.abc import Sequence
from dataclasses import dataclass

from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.objects import DeploymentSchedule
from prefect.client.schemas.schedules import SCHEDULE_TYPES, CronSchedule, IntervalSchedule

_FROM_CONFIG = "from-config"  # the slug that tells the config's schedule from those of the UI


@dataclass(frozen=True)
class Schedules:
    """What to deploy, since deploying replaces all schedules, and what to tell the user about it."""

    kept: list[DeploymentScheduleCreate]
    notes: list[str]

    @property
    def is_active(self) -> bool:
        return any(schedule.active for schedule in self.kept)


def merged(cron: CronSchedule | None, deployed: Sequence[DeploymentSchedule]) -> Schedules:
    """Put the config's `cron` in place of its earlier one. All others stay, and so does each one's switch."""
    own = [found for found in deployed if found.slug == _FROM_CONFIG]
    # An earlier release gave it no slug.
    own = own or [found for found in deployed if not found.slug and found.schedule == cron][:1]
    added = [found for found in deployed if found not in own]
    kept = [
        DeploymentScheduleCreate(**found.model_dump(include={"schedule", "active", "parameters", "slug"}))
        for found in added
    ]
    notes = [
        f"also runs {_in_words(found.schedule)}, as set in the Prefect UI" for found in added if found.active
    ]
    if cron:
        is_active = all(found.active for found in own)
        parameters = own[0].parameters if own else {}
        kept.append(
            DeploymentScheduleCreate(
                schedule=cron, active=is_active, parameters=parameters, slug=_FROM_CONFIG
            )
        )
        notes += [
            f"no longer runs {_in_words(found.schedule)}, since schedule.cron sets that schedule. "
            "One that is added in the Prefect UI is kept"
            for found in own
            if found.schedule != cron
        ]
    return Schedules(kept, notes)


def _in_words(schedule: SCHEDULE_TYPES) -> str:
    if isinstance(schedule, CronSchedule):
        return f'at "{schedule.cron}", {schedule.timezone or "UTC"}'
    return f"every {schedule.interval}" if isinstance(schedule, IntervalSchedule) else "by a recurrence rule"
