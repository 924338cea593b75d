"""Call the flow for stages that have begun already, on a server that Prefect's settings need not name."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, cast

import prefect.flow_engine
import prefect.task_engine  # noqa: F401  # both would else be loaded in the middle of the run
from prefect import State, get_client
from prefect.context import SettingsContext, get_settings_context
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogHandler

from batchloom.core.errors import BatchloomError
from batchloom.flows.head_start import HEAD_START, HeadStart
from batchloom.flows.preparation import prepare

_SECONDS_TO_RECORD_TASKS = 30
_SECONDS_TO_LEAVE_A_SERVER = 5

_last_api: str | None = None


@contextmanager
def using(api: str) -> Iterator[None]:
    global _last_api
    if _last_api not in (None, api):
        # Tasks' states travel as events, which a process goes on sending to the first server that it has used.
        EventsWorker.drain_all(_SECONDS_TO_LEAVE_A_SERVER)
    _last_api = api

    current = get_settings_context()
    settings = current.settings
    if settings.api.url != api:
        # `temporary_settings` would read all of Prefect's settings again, which takes a tenth of a second.
        changes = {"api": settings.api.model_copy(update={"url": api}), "ui_url": api.removesuffix("/api")}
        settings = settings.model_copy(update=changes)
    with SettingsContext(profile=current.profile, settings=settings):
        yield


def call_prepare(stages: HeadStart, parameters: Mapping[str, Any]) -> State[Any]:
    HEAD_START.set(stages)
    return cast("State[Any]", prepare(**parameters, return_state=True))


def error_in(state: State[Any]) -> BaseException | None:
    if state.is_completed():
        return None
    error = state.result(raise_on_failure=False) if state.is_failed() else None
    return error if isinstance(error, BaseException) else BatchloomError(state.message or f"The run is {state.name}.")


def wait_until_recorded(state: State[Any], tasks: int) -> None:
    """Tasks' states reach the database some time after the flow's, and an exit would not wait for them."""
    APILogHandler().flush()
    deadline = time.monotonic() + _SECONDS_TO_RECORD_TASKS
    final = {"type": {"any_": ["COMPLETED", "FAILED", "CANCELLED", "CRASHED"]}}
    wanted = {"flow_runs": {"id": {"any_": [str(state.state_details.flow_run_id)]}}, "task_runs": {"state": final}}
    with get_client(sync_client=True) as client:
        while client.request("POST", "/task_runs/count", json=wanted).json() < tasks and time.monotonic() < deadline:
            time.sleep(0.1)
