"""Run a pipeline through the flow, on whichever Prefect server there is."""

import atexit
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from batchloom.flows.server import PrefectServer
from batchloom.flows.server.discovery import announced_apis, configured_api, keep_on_this_machine, require_answer
from batchloom.tasks.engine.events import Result
from batchloom.tasks.engine.runner import Runner

_OR_UNTRACKED = ", or run with --untracked (tracked=False in Python)"

_temporary: PrefectServer | None = None


def run_tracked(
    runner: Runner, parameters: Mapping[str, Any], waiting: Callable[[str], None] = lambda for_what: None
) -> Result:
    """Run the flow. `runner` was made from its `parameters`, and `waiting` is told which server is awaited."""
    began = time.perf_counter()
    if given := configured_api():
        require_answer(given, _OR_UNTRACKED)
    api, temporary = (given, None) if given else _local_server()
    waiting("Prefect's temporary server" if temporary else "Prefect")

    # Imported only now, so that the server starts during the seconds that it takes.
    from batchloom.flows.internals import TO_RUN, require_version, ui_of, using
    from batchloom.flows.preparation import prepare_with

    if temporary:
        temporary.wait_until_ready()
    with using(api, ui=None if given or temporary else ui_of(api)):
        if given:
            require_version(TO_RUN, _OR_UNTRACKED)
        result = prepare_with(runner, parameters, wait_for_tasks=temporary is not None)
    return replace(result, seconds=round(time.perf_counter() - began, 3))


def _local_server() -> tuple[str, PrefectServer | None]:
    """The API's address, and the server if it is temporary. That one serves all the runs of this process."""
    global _temporary
    keep_on_this_machine()
    if api := next(announced_apis(), None):
        return api, None
    if _temporary is None or _temporary.has_ended():
        _temporary = PrefectServer(temporary=True)
    return _temporary.api, _temporary


def has_temporary_server() -> bool:
    return _temporary is not None


@atexit.register
def _stop_temporary_server() -> None:
    """Prefect has sent its last logs by now: it does so before any `atexit` function runs."""
    if _temporary:
        _temporary.stop()
