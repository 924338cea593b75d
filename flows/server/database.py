"""The database of a server of our own. None is migrated, since the Prefect that made it could not open it again."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from prefect.settings import get_current_settings

from batchloom.core.errors import BatchloomError
from batchloom.flows import internals
from batchloom.flows.server.children import warn_parent
from batchloom.flows.server.discovery import state_folder

_SQLITE = "sqlite+aiosqlite:///"
_UPGRADE = "`prefect server database upgrade`, after which an older Prefect cannot open it"


async def choose_database() -> None:
    """Use Prefect's usual database, or a separate one if the usual one belongs to another version of Prefect."""
    settings = get_current_settings()
    usual, url = settings.home / "prefect.db", settings.server.database.connection_url
    is_usual = url is not None and url.get_secret_value() == f"{_SQLITE}{usual}"
    if is_usual:
        await _use_file(usual)

    stored, newest = await internals.stored_schema(), internals.newest_schema()
    if stored is None:
        await internals.create_tables()
    elif stored != newest and is_usual:
        separate = state_folder() / f"prefect-{newest}.db"
        await _use_file(separate)
        warn_parent(
            f"{usual} belongs to another version of Prefect and is left as it is. batchloom's runs are in {separate}.\n"
            f"To share one database, use the newer Prefect and run {_UPGRADE}."
        )
    elif stored != newest:
        raise BatchloomError(
            "The database in Prefect's settings belongs to another version of Prefect, and is left as it is.\n"
            f"Name another in PREFECT_SERVER_DATABASE_CONNECTION_URL, or use the newer Prefect and run {_UPGRADE}."
        )


async def _use_file(database: Path) -> None:
    """Use this SQLite file. A new one is made whole or not at all: Ctrl-C may cut a migration that is not atomic."""
    if not database.exists():
        draft = state_folder() / "draft.db"
        _remove_drafts()
        internals.use_database(f"{_SQLITE}{draft}")
        await internals.create_tables()
        with closing(sqlite3.connect(draft)) as connection:
            connection.execute("VACUUM INTO ?", [f"{draft}-whole"])
        if not database.exists():
            os.rename(f"{draft}-whole", database)
        _remove_drafts()
    internals.use_database(f"{_SQLITE}{database}")


def _remove_drafts() -> None:
    for path in state_folder().glob("draft.db*"):
        path.unlink()
