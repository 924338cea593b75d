"""Call the flow for `batchloom.run`, whose pipeline was checked before Prefect started."""

import time
from collections.abc import Mapping
from typing import Any, cast

from prefect import State, get_client
from prefect.exceptions import PrefectSignal
from prefect.runtime import task_run
from prefect.states import Cancelled

from batchloom.core.errors import BatchloomError
from batchloom.flows.preparation import as_prepare, run_stages
from batchloom.flows.privacy import name_of, scrubbed
from batchloom.tasks.engine.runner import Runner
from batchloom.tasks.events import Observer, Result

_SECONDS_TO_STORE_TASKS = 30
_ENDED = {"type": {"any_": ["COMPLETED", "FAILED", "CANCELLED", "CRASHED"]}}


def prepare_with(runner: Runner, parameters: Mapping[str, Any], wait_for_tasks: bool) -> Result:
    """`wait_for_tasks` is for a server that ends with this process: it stores tasks' states with a delay."""
    outcome: Result | BaseException | None = None
    tasks = _TaskRuns()
    runner.observers.append(tasks)

    @as_prepare
    def prepare(pipeline: Any, settings: Any, force: Any) -> State[Any]:
        nonlocal outcome
        try:
            end = run_stages(runner, name_of(pipeline))
        except KeyboardInterrupt as interrupt:
            outcome = interrupt
            return Cancelled(message="Interrupted.")
        outcome = cast("Result | BaseException | None", end.data)
        return end

    try:
        try:
            state: Any = prepare(**parameters, return_state=True)
        finally:
            if wait_for_tasks:
                tasks.wait_until_stored()
    except (Exception, PrefectSignal) as error:
        # What has stopped the stages matters more than that it went unrecorded.
        if not isinstance(outcome, BaseException):
            raise _not_recorded(error, outcome) from error
    if isinstance(outcome, BaseException):
        raise outcome
    if outcome is None or not state.is_completed():
        raise BatchloomError(state.message or f"The run is {state.name}.")
    return outcome


def _not_recorded(error: BaseException, result: Result | None) -> BatchloomError:
    cause = scrubbed(str(error) or type(error).__name__).splitlines()[0].rstrip(".")
    published = f"Version {result.version} is published all the same. " if result else ""
    return BatchloomError(
        f"Prefect could not record the run: {cause}.\n"
        f"{published}Check Prefect's settings, or run with --untracked (tracked=False in Python)."
    )


class _TaskRuns(Observer):
    def __init__(self) -> None:
        self._ids: set[str] = set()

    def started(self, stage: str, attempt: int) -> None:
        self._ids.add(task_run.id)

    def wait_until_stored(self) -> None:
        deadline = time.monotonic() + _SECONDS_TO_STORE_TASKS
        query = {"task_runs": {"id": {"any_": list(self._ids)}, "state": _ENDED}}
        with get_client(sync_client=True) as client:
            while client.request("POST", "/task_runs/count", json=query).json() < len(self._ids):
                if time.monotonic() > deadline:
                    return
                time.sleep(0.1)
