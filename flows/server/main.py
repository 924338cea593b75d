"""Prefect's server, on a listening socket that the parent has opened: `python -m ... DESCRIPTOR temporary|whole`."""

import fcntl
import gc
import os
import socket
import sys

from batchloom.flows.server.children import as_child
from batchloom.flows.server.discovery import own_folder
from batchloom.flows.server.origin import own_origin_only

_PATIENCE = 3


def main(descriptor: int, temporary: bool) -> None:
    gc.disable()  # else much of the start goes to searching for garbage among modules
    import uvicorn

    from batchloom.flows.internals import server_app
    from batchloom.flows.server.database import choose_database

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            # Two first starts would race to create the database.
            with open(own_folder() / "start.lock", "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                await choose_database()
                await super().startup(sockets)
            gc.freeze()
            gc.enable()

    application = own_origin_only(server_app(temporary))
    config = uvicorn.Config(application, log_level="warning", lifespan="on", timeout_graceful_shutdown=1)
    Server(config).run([socket.socket(fileno=descriptor)])
    os._exit(0)  # all is saved, and unloading the modules would keep the parent waiting


if __name__ == "__main__":
    with as_child(_PATIENCE):
        main(int(sys.argv[1]), sys.argv[2] == "temporary")
