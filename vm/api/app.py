"""The routes, and their OpenAPI description."""

import hmac
import logging
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, ConfigDict, Field
from starlette.requests import ClientDisconnect

from vm.api.rows import RefusedError, as_json
from vm.api.served import ServedStep
from vm.errors import VmError

# The waits between looks at a store's manifest.
_POLL_S = 0.25
_BUCKET_POLL_S = 2.0

log = logging.getLogger(__name__)


class Estimate(BaseModel):
    """A row of `vm export`. The key, tool, context and lot columns have their names in the step's files."""

    model_config = ConfigDict(extra="allow")

    pass_: int = Field(alias="pass")
    target: str
    processed_at: datetime
    measured: float | None
    estimate: float | None
    baseline: float | None
    lower: float | None
    upper: float | None
    out_of_spec: float | None
    trust: Literal["ok", "low", "none"]
    reason: str
    drivers: str
    known_at: datetime
    origin: str
    model: str


class Receipt(BaseModel):
    wafers: int = Field(description="How many have a value in the post.")


class Problem(BaseModel):
    detail: str = Field(description="The cause and the remedy.")


Strict = Annotated[
    bool, Query(description="With false, what a job would quarantine is quarantined, and the rest is used.")
]
_ROWS = {"type": "array", "minItems": 1, "items": {"type": "object"}}
_BODY = {
    "requestBody": {
        "description": "Rows, with the columns of the step's files.",
        "required": True,
        "content": {"application/json": {"schema": _ROWS}},
    }
}
_PROBLEMS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Problem, "description": "Refused. Nothing was stored."},
    503: {"model": Problem, "description": "The store cannot be used. It is safe to post again."},
}


def create_app(steps: Sequence[ServedStep], *, token: str | None, max_body_mb: float) -> FastAPI:
    @asynccontextmanager
    async def watching(_: FastAPI) -> AsyncIterator[None]:
        stop = threading.Event()
        for step in steps:
            threading.Thread(target=_watch, args=(step, stop), daemon=True).start()
        yield
        stop.set()

    # FastAPI's pages for the description would load their scripts from other hosts.
    app = FastAPI(title="vm", version="1", docs_url=None, redoc_url=None, lifespan=watching)
    # FastAPI caches the routes for good, so they must not hold the steps and their models themselves.
    app.state.steps = {step.config.name: step for step in steps}
    router = APIRouter(responses=_PROBLEMS, dependencies=[Depends(_requiring(token))] if token else [])

    @app.get("/health")
    async def health() -> dict[str, str]:
        """It needs no token, and answers once every step is loaded."""
        return {"status": "ok"}

    @router.get("/steps")
    async def list_steps(request: Request) -> list[dict[str, Any]]:
        """Each step, with the store's commit and the models that its answers rest on."""
        return [step.describe() for step in request.app.state.steps.values()]

    @router.post("/steps/{name:path}/runs", response_model=list[Estimate], openapi_extra=_BODY)
    async def post_runs(name: str, request: Request, strict: Strict = True) -> Response:
        """All samples of one or more finished runs. The answer has a row for each run and target."""
        step = _step_named(request, name)
        body = await _read(request, max_body_mb)
        answer = await run_in_threadpool(
            lambda: as_json(step.as_export(step.post("sensors", body, is_strict=strict)))
        )
        return Response(answer, media_type="application/json")

    @router.post("/steps/{name:path}/measurements", openapi_extra=_BODY)
    async def post_measurements(name: str, request: Request, strict: Strict = True) -> Receipt:
        """They count from the next request. One whose run is still to come waits for it."""
        step = _step_named(request, name)
        body = await _read(request, max_body_mb)
        return Receipt(wafers=await run_in_threadpool(step.post_measurements, body, is_strict=strict))

    @router.get("/steps/{name:path}/runs", response_model=list[Estimate])
    def look_up(name: str, request: Request, first: bool = False) -> Response:
        """A wafer's latest or first estimates. Name it by its key columns, as in `?wafer=W01`."""
        labels = {column: value for column, value in request.query_params.items() if column != "first"}
        return Response(
            as_json(_step_named(request, name).look_up(labels, first=first)), media_type="application/json"
        )

    app.include_router(router)
    for kind in (VmError, OSError):
        app.add_exception_handler(kind, _explained)
    return app


def _step_named(request: Request, name: str) -> ServedStep:
    steps: dict[str, ServedStep] = request.app.state.steps
    if name not in steps:
        raise RefusedError(f"No step is named {name!r}. There is {', '.join(map(repr, steps))}.", 404)
    return steps[name]


def _requiring(token: str) -> Callable[..., Awaitable[None]]:
    Given = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]

    async def check(given: Given) -> None:
        if not given or not hmac.compare_digest(given.credentials.encode(), token.encode()):
            detail = "Send the service's VM_API_TOKEN in the header `Authorization: Bearer TOKEN`."
            raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})

    return check


async def _read(request: Request, limit_mb: float) -> bytes:
    """Read a body up to the limit. One that declares a greater length is not read at all."""
    refusal = RefusedError(f"The body exceeds {limit_mb:g} MB. Post fewer runs, or raise --max-body-mb.", 413)
    if int(request.headers.get("content-length", 0)) > limit_mb * 1e6:
        raise refusal
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit_mb * 1e6:
                raise refusal
    except ClientDisconnect:
        raise RefusedError("The connection was lost before the body had arrived.", 400) from None
    return bytes(body)


async def _explained(_: Request, error: Exception) -> Response:
    if isinstance(error, RefusedError):
        return JSONResponse({"detail": str(error)}, error.status)
    log.error("A request failed: %s", error)
    return JSONResponse({"detail": str(error)}, 503)


def _watch(step: ServedStep, stop: threading.Event) -> None:
    """Follow the store's commits. While a new one cannot be loaded, answers come from the one before."""
    usual_s = wait_s = _POLL_S if isinstance(step.config.store, Path) else _BUCKET_POLL_S
    while not stop.wait(wait_s):
        try:
            step.refresh()
            wait_s = usual_s
        except Exception as error:
            is_expected = isinstance(error, VmError | OSError)
            log.warning("%s: cannot load the store: %s", step.config.name, error, exc_info=not is_expected)
            wait_s = min(4 * wait_s, 60)
