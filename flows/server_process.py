"""Prefect's server, on a listening socket that the parent has opened: `python -m ... DESCRIPTOR`."""

import fcntl
import gc
import os
import socket
import sys

from batchloom.flows.children import follow_parent
from batchloom.flows.discovery import own_folder

_PATIENCE = 3


def main(descriptor: int) -> None:
    follow_parent(_PATIENCE)
    gc.disable()  # a third of the start would go to searching for garbage among modules
    import uvicorn
    from prefect.server.api.server import create_app

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            # Two first starts would race to create the database.
            with open(own_folder() / "start.lock", "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                await super().startup(sockets)
            gc.freeze()
            gc.enable()

    config = uvicorn.Config(create_app(), log_level="warning", lifespan="on", timeout_graceful_shutdown=1)
    Server(config).run([socket.socket(fileno=descriptor)])
    os._exit(0)  # all is saved, and unloading the modules would keep the parent waiting


if __name__ == "__main__":
    main(int(sys.argv[1]))
