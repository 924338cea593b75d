"""The process of Prefect's server, on a listening socket that the parent has opened, and closed to web pages."""

import fcntl
import gc
import os
import re
import socket
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from batchloom.flows.server.discovery import state_folder

Application = Callable[[Any, Any, Any], Awaitable[None]]

# On any port, since a tunnel may end on another. Any other name may be a page's own, pointed at this machine.
_LOCAL_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
_REFUSAL = b"This server answers only its own pages, at 127.0.0.1 or localhost.\n"


def main(descriptor: int, kind: str) -> None:
    gc.disable()  # else much of the start goes to searching for garbage among modules
    import uvicorn

    from batchloom.flows.internals import server_app
    from batchloom.flows.server.database import choose_database

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            # Two first starts would race to create the database.
            with open(state_folder() / "start.lock", "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                await choose_database()
                await super().startup(sockets)
            gc.freeze()
            gc.enable()

    application = _same_origin_only(server_app(temporary=kind == "temporary"))
    config = uvicorn.Config(application, log_level="warning", lifespan="on", timeout_graceful_shutdown=1)
    Server(config).run([socket.socket(fileno=descriptor)])
    os._exit(0)  # all is saved, and unloading the modules would keep the parent waiting


def _same_origin_only(application: Application) -> Application:
    """Keeps web pages away from a server that asks for no login, and that can start any of its deployments.

    CORS alone would hide the answer from a page, and still let its forms and websockets through.
    """

    async def guarded(scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "lifespan" or _is_same_origin(scope):
            await application(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await send({"type": "http.response.start", "status": 403, "headers": [(b"content-type", b"text/plain")]})
            await send({"type": "http.response.body", "body": _REFUSAL})

    return guarded


def _is_same_origin(request: Mapping[str, Any]) -> bool:
    headers = {name.decode("latin-1"): value.decode("latin-1").lower() for name, value in request["headers"]}
    host = headers.get("host", "")
    if not _LOCAL_HOST.fullmatch(host) or headers.get("origin", f"http://{host}") != f"http://{host}":
        return False
    # Frames, scripts and images are fetched without an origin. A link from elsewhere may open the UI.
    is_link = request.get("method") == "GET" and headers.get("sec-fetch-dest") == "document"
    return is_link or headers.get("sec-fetch-site") not in ("same-site", "cross-site")
