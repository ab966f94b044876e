"""Prefect's server, whole or cut down to what records vm's flows. These imports read the settings."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI


@asynccontextmanager
async def full(*, has_ui: bool) -> AsyncIterator[FastAPI]:
    """The one with the UI also has the scheduler."""
    from prefect.server.api.collections import KNOWN_VIEWS
    from prefect.server.api.server import create_app

    KNOWN_VIEWS.update(dict.fromkeys(KNOWN_VIEWS, ""))  # with no address to fetch, it uses its bundled copy
    app = create_app(ephemeral=not has_ui)
    async with app.router.lifespan_context(app):
        yield app


@asynccontextmanager
async def recorder() -> AsyncIterator[FastAPI]:
    """Seven of Prefect's thirty routers, and the services that write down tasks and events."""
    from prefect.server.api import admin, artifacts, events, flow_runs, flows, logs, server, task_runs
    from prefect.server.events.services.event_persister import EventPersister
    from prefect.server.exceptions import ObjectNotFoundError
    from prefect.server.services.task_run_recorder import TaskRunRecorder
    from sqlalchemy.exc import IntegrityError

    # The first tells a client to try again while another server holds the database.
    handlers: dict[Any, Any] = {
        Exception: server.custom_internal_exception_handler,
        IntegrityError: server.integrity_exception_handler,
        ObjectNotFoundError: server.prefect_object_not_found_exception_handler,
    }
    app = FastAPI(openapi_url=None, exception_handlers=handlers)
    for routes in (admin, flows, flow_runs, events, artifacts, logs, task_runs):
        app.include_router(routes.router, prefix="/api")
    async with EventPersister.running(), TaskRunRecorder.running():
        yield app
