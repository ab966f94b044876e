"""Prefect's server, whole or cut down to what records vm's flows. These imports read the settings."""

import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

from fastapi import FastAPI, Request
from starlette.routing import Mount

_WHOLE = "prefect.server.api.server"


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
    sys.modules[_WHOLE] = whole = _Deferred(_WHOLE)
    from prefect.server.api import admin, artifacts, events, flow_runs, flows, logs, task_runs
    from prefect.server.events.services.event_persister import EventPersister
    from prefect.server.services.task_run_recorder import TaskRunRecorder

    async def answer_error(request: Request, error: Exception) -> Any:
        """Above all, it has the client try again while another server holds the database."""
        return await whole.custom_internal_exception_handler(request, error)

    app = FastAPI(openapi_url=None, exception_handlers={Exception: answer_error})
    modules = admin, flows, flow_runs, events, artifacts, logs, task_runs
    # `include_router` would build each route again.
    app.routes.append(Mount("/api", routes=[route for module in modules for route in module.router.routes]))
    async with EventPersister.running(), TaskRunRecorder.running():
        yield app


class _Deferred(ModuleType):
    """Stands for a module of functions until one is called.

    Each change of a run's state imports one, for errors only, from the module that builds all thirty routers.
    """

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("__"):
            raise AttributeError(name)

        def call(*args: Any, **kwargs: Any) -> Any:
            if sys.modules[self.__name__] is self:
                del sys.modules[self.__name__]
            return getattr(import_module(self.__name__), name)(*args, **kwargs)

        return call
