"""The flow `prepare`: a task for each stage of the pipeline's graph."""

import os
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from prefect import Flow, State
from prefect.runtime import flow_run
from prefect.states import Cancelled, Completed
from pydantic import Field, GetPydanticSchema, WithJsonSchema
from pydantic_core import core_schema

from batchloom.core.errors import BatchloomError
from batchloom.core.settings import Pipeline
from batchloom.flows.artifacts import publish_artifacts
from batchloom.flows.head_start import HEAD_START, HeadStart, Interrupted
from batchloom.flows.privacy import name_of, public
from batchloom.flows.stage_tasks import failed, run_stage
from batchloom.storage.pipeline_file import load_pipeline
from batchloom.tasks.reports import Observer, Result, StageReport
from batchloom.tasks.runner import Runner

# `load_pipeline` checks it, with better messages than Prefect's.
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
    return _DiscreetFlow(function, flow_run_name=lambda: name_of(flow_run.parameters["pipeline"]), persist_result=False)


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
        stages = HEAD_START.get() or _Direct(Runner(load_pipeline(pipeline, settings), force))
    except (BatchloomError, OSError) as error:
        return failed(error)
    try:
        return _run(stages, name_of(pipeline))
    except Interrupted:
        return Cancelled(message="Interrupted.")


def _run(stages: HeadStart | _Direct, name: str) -> State[Any]:
    runner = stages.runner
    states: dict[str, State[Any]] = {}
    for stage in runner.graph.names:
        parents = [states[parent] for parent in runner.graph.parents(stage)]
        states[stage] = run_stage(stage, stages.attempt, runner.pipeline.run.retries, parents)
        if states[stage].is_cancelled():
            raise Interrupted
        if not states[stage].is_completed():
            error = states[stage].result(raise_on_failure=False)
            assert isinstance(error, BaseException)
            return failed(error, log=False)
    result = stages.result()
    publish_artifacts(name, result, runner.entries["write"])
    return Completed(message=f"Version {result.version} is the latest of {result.store}", data=result)
