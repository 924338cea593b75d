"""All that batchloom uses of Prefect beyond its documented interface. Try this file first on a new Prefect."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import prefect
from prefect.client.base import ServerType
from prefect.context import SettingsContext, get_settings_context
from prefect.settings import get_current_settings

from batchloom.core.errors import BatchloomError
from batchloom.core.urls import without_secrets
from batchloom.flows.privacy import public
from batchloom.tasks.engine.events import Result

_TRIED = "3.9"
_SECONDS_TO_LEAVE_A_SERVER = 5

_last_api: str | None = None

TO_RUN = (3, 6, 14)  # an older server refuses the connection on which the client sends its tasks' states
TO_SERVE = (3, 6, 22)  # an older one leaves a scheduled run pending for good


@contextmanager
def _relying_on(what: str) -> Iterator[None]:
    try:
        yield
    except (ImportError, AttributeError, TypeError) as error:
        raise BatchloomError(
            f"batchloom cannot use {what} of Prefect {prefect.__version__}: {str(error).rstrip('.')}.\n"
            f"Upgrade batchloom, or go back with: pip install 'prefect=={_TRIED}.*'"
        ) from error


# The client.


class DiscreetFlow(prefect.Flow[..., Result]):
    """Keeps the secrets of URLs out of the parameters that Prefect stores."""

    with _relying_on("the flows' parameters"):
        prefect.Flow.serialize_parameters  # noqa: B018  # without it, nothing would call ours

    def serialize_parameters(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        return {name: public(value) for name, value in parameters.items()}

    def with_options(self, **options: Any) -> prefect.Flow[..., Result]:
        copy = super().with_options(**options)
        copy.__class__ = type(self)  # Prefect's copy is a plain Flow
        return copy


def ui_of(api: str) -> str:
    """The address of our own server's UI. While Prefect has two UIs, a link to a run's page must name V2."""
    has_two = hasattr(prefect, "__ui_static_path__") and hasattr(prefect, "__ui_v2_static_path__")
    return api.removesuffix("/api") + ("/v2" if has_two else "")


def using(api: str, ui: str | None) -> SettingsContext:
    """A context in which Prefect's client talks to this server. Unless its settings name that, runs link to `ui`."""
    global _last_api
    if _last_api not in (None, api):
        # Tasks' states travel as events, which a process goes on sending to the first server that it has used.
        with _relying_on("the queue of events"):
            from prefect.events.worker import EventsWorker

            EventsWorker.drain_all(_SECONDS_TO_LEAVE_A_SERVER)
    _last_api = api

    with _relying_on("the settings"):
        current = get_settings_context()
        settings = current.settings
        if settings.api.url != api:
            # `temporary_settings` would read all of Prefect's settings again, which takes a tenth of a second.
            changes = {"api": settings.api.model_copy(update={"url": api}), "ui_url": ui}
            settings = settings.model_copy(update=changes)
        return SettingsContext(profile=current.profile, settings=settings)


# The server.


def server_app(temporary: bool) -> Any:
    """Prefect's ASGI application. A temporary server has neither the UI nor the scheduler."""
    with _relying_on("the server"):
        from prefect.server.api.server import create_app

        return create_app(ephemeral=temporary)


def use_database(url: str) -> None:
    """Have the server, and the functions below, use this SQLite file in place of the one in Prefect's settings."""
    with _relying_on("the database"):
        from prefect.server.database.configurations import AioSqliteConfiguration
        from prefect.server.database.dependencies import set_database_config

        set_database_config(AioSqliteConfiguration(connection_url=url))


def newest_schema() -> str:
    """The revision of the tables that the installed Prefect works with."""
    with _relying_on("the database"):
        from alembic.script import ScriptDirectory
        from prefect.server.database.alembic_commands import alembic_config

        # SQLite and PostgreSQL each have migrations of their own.
        scripts = ScriptDirectory.from_config(alembic_config())
        scripts.version_locations = [_database().orm.versions_dir]
        return str(scripts.get_current_head())


async def stored_schema() -> str | None:
    """The revision of the database's tables. None if it has none."""
    with _relying_on("the database"):
        from alembic.runtime.migration import MigrationContext

        async with (await _database().engine()).connect() as connection:
            found: str | None = await connection.run_sync(
                lambda plain: MigrationContext.configure(plain).get_current_revision()
            )
        return found


async def create_tables() -> None:
    with _relying_on("the database"):
        await _database().create_db()


def _database() -> Any:
    from prefect.server.database import provide_database_interface

    return provide_database_interface()


# A server that the user has named.


def require_version(oldest: tuple[int, int, int], other_way: str = "") -> None:
    """Refuse the server that Prefect's settings name, if it is too old for this client."""
    settings = get_current_settings()
    with prefect.get_client(sync_client=True) as client:
        if client.server_type is ServerType.CLOUD or not settings.client.server_version_check_enabled:
            return
        try:
            version = str(client.api_version())
        except Exception:
            return  # as for wrong credentials, which the client's next call reports
    if tuple(map(int, re.findall(r"\d+", version)[:3])) < oldest:
        raise BatchloomError(
            f"The server at {without_secrets(str(settings.api.url))} runs Prefect {version}, and batchloom needs "
            f"{'.'.join(map(str, oldest))} or later.\n"
            f"Upgrade it, best to {prefect.__version__} as here, or unset PREFECT_API_URL{other_way}."
        )
