"""Keeps other web pages away from a server on loopback.

CORS only hides the answers. A page could still send a plain POST, open a websocket, or point its own
host name at 127.0.0.1, and whoever can call Prefect's API can make its runner execute code.
"""

import re

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")


def same_origin_only(app: ASGIApp) -> ASGIApp:
    """Let in the server's own pages, and programs, which send no origin."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        if _LOOPBACK.fullmatch(host) and headers.get("origin") in (None, f"http://{host}"):
            await app(scope, receive, send)
        elif scope["type"] == "websocket":
            await WebSocketClose()(scope, receive, send)
        else:
            await PlainTextResponse("This server answers only its own pages.", 403)(scope, receive, send)

    return guarded
