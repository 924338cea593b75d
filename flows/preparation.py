"""The flow `prepare`: a task for each stage of the pipeline's graph."""

import os
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from prefect import Flow, State
from prefect.runtime import flow_run
from prefect.states import Cancelled, Completed, Failed
from pydantic import Field, GetPydanticSchema, WithJsonSchema
from pydantic_core import core_schema

from batchloom.core.errors import BatchloomError, InputError
from batchloom.core.settings import Pipeline
from batchloom.flows.artifacts import publish_artifacts
from batchloom.flows.head_start import HEAD_START, HeadStart, Interrupted
from batchloom.flows.privacy import name_of, public
from batchloom.flows.stage_tasks import is_bug, is_cancelled, log_failure, message_of, run_stage
from batchloom.storage.pipeline_file import load_pipeline
from batchloom.tasks.events import Observer, Result, StageReport
from batchloom.tasks.runner import Runner

# For the UI's form, which would else have a field for every setting.
_AnyPipeline = Annotated[
    str | os.PathLike[str] | Mapping[str, Any] | Pipeline,
    GetPydanticSchema(lambda *_: core_schema.any_schema()),
    WithJsonSchema({"anyOf": [{"type": "string", "title": "File"}, {"type": "object", "title": "Tables"}]}),
]


class _Direct:
    """The stages run inside their tasks."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner

    def attempt(self, stage: str, observer: Observer) -> StageReport:
        self.runner.observers = [observer]
        return self.runner.execute(stage)

    def result(self) -> Result:
        return self.runner.result()


class _DiscreetFlow(Flow[..., Result]):
    """Keeps the secrets of URLs out of the parameters that Prefect stores."""

    def serialize_parameters(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        return {name: public(value) for name, value in parameters.items()}

    def with_options(self, **options: Any) -> Flow[..., Result]:
        copy = super().with_options(**options)
        copy.__class__ = type(self)  # Prefect's copy is a plain Flow
        return copy


def _discreet_flow(function: Any) -> _DiscreetFlow:
    return _DiscreetFlow(
        function,
        flow_run_name=lambda: name_of(flow_run.parameters["pipeline"]),
        persist_result=False,
        retries=0,  # whatever Prefect's default is set to: the stages have their own
        validate_parameters=False,  # Prefect would log those that it refuses, secrets and all
    )


@_discreet_flow
def prepare(
    pipeline: Annotated[_AnyPipeline, Field(description="The path of a pipeline file, or its tables.")],
    settings: Annotated[
        dict[str, Any], Field(description='Changes for this run, such as {"balance.batch_size": 64}.')
    ] = {},  # noqa: B006  # never changed, and the UI shows a plainer form than for an optional value
    force: Annotated[Sequence[str], Field(description="Stages to compute again, with all that depends on them.")] = (),
) -> State[Any]:
    """Turn a pipeline's raw files into a version of its store. Only what has changed is computed."""
    try:
        forced = [force] if isinstance(force, str) else force
        stages = HEAD_START.get() or _Direct(Runner(load_pipeline(pipeline, settings), forced))
    except Exception as error:
        log_failure(error)
        return _failed(error)
    state = _run(stages, name_of(pipeline))
    if not state.is_cancelled() and is_cancelled():
        # The server takes no other end for such a run.
        return Cancelled(message=f"The run was cancelled in Prefect, but had ended already.\n{state.message}")
    return state


def _run(stages: HeadStart | _Direct, name: str) -> State[Any]:
    runner = stages.runner
    states: dict[str, State[Any]] = {}
    try:
        for stage in runner.graph.names:
            parents = [states[parent] for parent in runner.graph.parents(stage)]
            states[stage] = run_stage(stage, stages.attempt, runner.pipeline.run.retries, parents)
        result = stages.result()
    except Interrupted as interruption:
        return Cancelled(message=str(interruption))
    except Exception as error:
        return _failed(error)
    publish_artifacts(name, result, runner.entries["write"])
    return Completed(message=f"Version {result.version} is the latest of {result.store}", data=result)


def _failed(error: Exception) -> State[Any]:
    """The state's data is raised to the caller, whose own flow may log it."""
    message = message_of(error)
    if not is_bug(error) and message != str(error):
        error = (InputError if isinstance(error, InputError) else BatchloomError)(message)
    return Failed(message=message, data=error)
