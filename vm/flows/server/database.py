"""What a starting server asks of its database."""

from contextlib import suppress
from datetime import date

import prefect
from prefect.server.database import provide_database_interface
from prefect.server.models.configuration import write_configuration
from prefect.server.schemas.core import Configuration
from sqlalchemy import inspect, select
from sqlalchemy.exc import DBAPIError

_KEY = "vm-full-start"


async def note_full_start() -> None:
    async with provide_database_interface().session_context(begin_transaction=True) as session:
        await write_configuration(session, Configuration(key=_KEY, value=_today()))  # type: ignore[attr-defined]


async def needs_full_server() -> bool:
    """To fire automations; and once a day, to migrate the database and to delete old events."""
    database = provide_database_interface()
    async with (await database.engine()).connect() as connection:
        is_new = not await connection.run_sync(lambda plain: inspect(plain).get_table_names())
    if is_new:
        await database.create_db()
        await note_full_start()
    with suppress(DBAPIError):  # the tables are those of another release
        async with database.session_context() as session:
            last = await session.scalar(select(database.Configuration.value).filter_by(key=_KEY))
            return last != _today() or bool(await session.scalar(select(database.Automation.id).limit(1)))
    return True


def _today() -> dict[str, str]:
    return {"day": date.today().isoformat(), "prefect": prefect.__version__}
