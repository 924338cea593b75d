"""The flow `prepare`: a task for each stage of the pipeline's graph. Stored deployments name this module."""

import os
import time
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, cast

from prefect import State, get_client
from prefect.exceptions import PrefectSignal
from prefect.runtime import flow_run, task_run
from prefect.states import Cancelled, Completed, Failed
from pydantic import Field, GetPydanticSchema, WithJsonSchema
from pydantic_core import core_schema

from batchloom.core.errors import BatchloomError, CheckError, InputError
from batchloom.core.settings import Pipeline
from batchloom.flows.artifacts import publish_artifacts, publish_findings
from batchloom.flows.internals import DiscreetFlow
from batchloom.flows.privacy import name_of, scrubbed
from batchloom.flows.stage_tasks import CancelledInPrefect, is_bug, is_cancelled, log_failure, message_of, run_stage
from batchloom.storage.pipeline_file import load_pipeline
from batchloom.tasks.engine.events import Observer, Result
from batchloom.tasks.engine.runner import Runner
from batchloom.tasks.facts import Checked, facts_of

_SECONDS_TO_STORE_TASKS = 30
_ENDED = {"type": {"any_": ["COMPLETED", "FAILED", "CANCELLED", "CRASHED"]}}

# For the UI's form, which would else have a field for every setting.
_AnyPipeline = Annotated[
    str | os.PathLike[str] | Mapping[str, Any] | Pipeline,
    GetPydanticSchema(lambda *_: core_schema.any_schema()),
    WithJsonSchema({"anyOf": [{"type": "string", "title": "File"}, {"type": "object", "title": "Tables"}]}),
]


def _as_prepare(function: Any) -> DiscreetFlow:
    return DiscreetFlow(
        function,
        name="prepare",
        flow_run_name=lambda: name_of(flow_run.parameters["pipeline"]),
        persist_result=False,
        retries=0,  # whatever Prefect's default is set to: the stages have their own
        validate_parameters=False,  # Prefect would log those that it refuses, secrets and all
    )


@_as_prepare
def prepare(
    pipeline: Annotated[_AnyPipeline, Field(description="The path of a pipeline file, or its tables.")],
    settings: Annotated[
        dict[str, Any], Field(description='Changes for this run, such as {"balance.batch_size": 64}.')
    ] = {},  # noqa: B006  # never changed, and the UI shows a plainer form than for an optional value
    force: Annotated[Sequence[str], Field(description="Stages to compute again, with all that depends on them.")] = (),
) -> State[Any]:
    """Turn a pipeline's raw files into a version of its store. Only what has changed is computed."""
    try:
        runner = Runner(load_pipeline(pipeline, settings), [force] if isinstance(force, str) else force)
    except Exception as error:
        log_failure(error)
        return _failed(error)
    return _run_stages(runner, name_of(pipeline))


def _run_stages(runner: Runner, name: str) -> State[Any]:
    """Run every stage, and give the flow run's last state. Its data is the result, or the exception to raise."""
    states: dict[str, State[Any]] = {}
    try:
        for stage in runner.graph.names:
            states[stage] = run_stage(runner, stage, [states[parent] for parent in runner.graph.parents(stage)])
            if stage == "check":
                publish_findings(name, facts_of(runner.entries[stage], Checked).findings)
        result = runner.result()
        publish_artifacts(name, result, runner.version)
        end: State[Any] = Completed(message=f"Version {result.version} is the newest of {result.store}", data=result)
    except CancelledInPrefect as cancellation:
        return Cancelled(message=str(cancellation))
    except Exception as error:
        if isinstance(error, CheckError):
            publish_findings(name, error.findings)
        end = _failed(error)
    if is_cancelled():
        # The server takes no other end for such a run.
        return Cancelled(message=f"The run was cancelled in Prefect, but had ended already.\n{end.message}")
    return end


def _failed(error: Exception) -> State[Any]:
    """A failed state. Its error is raised to the caller, whose flow may log it, so it loses its secrets too."""
    message = message_of(error)
    if not is_bug(error) and message != str(error):
        error = next((kind for kind in (CheckError, InputError) if isinstance(error, kind)), BatchloomError)(message)
    return Failed(message=message, data=error)


def prepare_with(runner: Runner, parameters: Mapping[str, Any], wait_for_tasks: bool) -> Result:
    """Calls the flow for `batchloom.run`, whose pipeline was checked before Prefect started.

    `wait_for_tasks` is for a server that ends with this process: it stores tasks' states with a delay.
    """
    outcome: Result | BaseException | None = None
    tasks = _TaskRuns()
    runner.observers.append(tasks)

    @_as_prepare
    def prepare(pipeline: Any, settings: Any, force: Any) -> State[Any]:
        nonlocal outcome
        try:
            end = _run_stages(runner, name_of(pipeline))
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
    """Collects the ids of the run's tasks, to wait until the server has stored their last states."""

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
