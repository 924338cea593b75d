"""Prefect's server, on a listening socket that the parent has opened: `python -m ... DESCRIPTOR temporary|whole`."""

import fcntl
import gc
import os
import socket
import sqlite3
import sys
from contextlib import closing

from batchloom.flows.server.children import follow_parent
from batchloom.flows.server.discovery import own_folder, prefect_home

_PATIENCE = 3
_SQLITE = "sqlite+aiosqlite:///"


def main(descriptor: int, temporary: bool) -> None:
    follow_parent(_PATIENCE)
    gc.disable()  # else much of the start goes to searching for garbage among modules
    import uvicorn
    from prefect.server.api.server import create_app

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            # Two first starts would race to create the database.
            with open(own_folder() / "start.lock", "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                await _create_database()
                await super().startup(sockets)
            gc.freeze()
            gc.enable()

    app = create_app(ephemeral=temporary)
    config = uvicorn.Config(app, log_level="warning", lifespan="on", timeout_graceful_shutdown=1)
    Server(config).run([socket.socket(fileno=descriptor)])
    os._exit(0)  # all is saved, and unloading the modules would keep the parent waiting


async def _create_database() -> None:
    """Whole or not at all: some of Prefect's migrations are not atomic, and a Ctrl-C may come at any moment."""
    from prefect.server.database.configurations import AioSqliteConfiguration
    from prefect.server.database.dependencies import provide_database_interface, temporary_database_config

    database, draft = prefect_home() / "prefect.db", own_folder() / "draft.db"
    if database.exists() or provide_database_interface().database_config.connection_url != f"{_SQLITE}{database}":
        return
    _remove_drafts()
    with temporary_database_config(AioSqliteConfiguration(connection_url=f"{_SQLITE}{draft}")):
        await provide_database_interface().create_db()
    with closing(sqlite3.connect(draft)) as connection:
        connection.execute("VACUUM INTO ?", [f"{draft}-whole"])
    if not database.exists():
        os.rename(f"{draft}-whole", database)
    _remove_drafts()


def _remove_drafts() -> None:
    for path in own_folder().glob("draft.db*"):
        path.unlink()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2] == "temporary")
