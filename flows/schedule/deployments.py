"""Pipelines as deployments."""

import datetime
from uuid import UUID

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import GlobalConcurrencyLimitUpdate
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.schedules import Cron, Interval, Schedule
from prefect.states import Crashed
from prefect.types.entrypoint import EntrypointType

from batchloom.core.settings import Pipeline
from batchloom.core.units import parse_duration
from batchloom.flows.preparation import prepare
from batchloom.flows.privacy import name_of

_LONGEST_BETWEEN_POLLS = datetime.timedelta(seconds=60)


def deployment(path: str, pipeline: Pipeline) -> RunnerDeployment:
    """Its parameter is the file's path: each run reads the file anew, and no secret in it reaches Prefect."""
    return RunnerDeployment.from_flow(
        prepare,
        name=name_of(path),
        description=f"Runs the pipeline file `{path}`.",
        parameters={"pipeline": path},
        schedule=_schedule(pipeline),
        paused=False,
        # A run that comes due while another is going is dropped: the next one will see its files too.
        concurrency_limit=ConcurrencyLimitConfig(limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW),
        entrypoint_type=EntrypointType.MODULE_PATH,
    )


def _schedule(pipeline: Pipeline) -> Schedule | None:
    if (wanted := pipeline.schedule) is None:
        return None
    if wanted.interval is None:
        return Cron(str(wanted.cron), timezone=wanted.timezone)
    return Interval(datetime.timedelta(seconds=parse_duration(wanted.interval)), timezone=wanted.timezone)


def other_file_served_as(path: str) -> str | None:
    """The file of the same name that another `serve` is running, and whose deployment this one would take over."""
    with get_client(sync_client=True) as client:
        try:
            found = client.read_deployment_by_name(f"{prepare.name}/{name_of(path)}")
        except ObjectNotFound:
            return None
    other = found.parameters.get("pipeline")
    is_polled = found.last_polled and datetime.datetime.now(datetime.UTC) - found.last_polled < _LONGEST_BETWEEN_POLLS
    return str(other) if other != path and is_polled and not found.paused else None


def end_orphans(deployment_id: UUID) -> None:
    """A run that was killed with its server would hold the deployment's one slot for good."""
    unfinished = {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}
    orphans = {"flow_runs": {"deployment_id": {"any_": [str(deployment_id)]}, "state": unfinished}}
    with get_client(sync_client=True) as client:
        for run in client.request("POST", "/flow_runs/filter", json=orphans).json():
            client.set_flow_run_state(run["id"], Crashed(message="Its server was stopped."), force=True)
        if limit := client.read_deployment(deployment_id).global_concurrency_limit:
            client.update_global_concurrency_limit(limit.name, GlobalConcurrencyLimitUpdate(active_slots=0))


def is_left_unscheduled(client: SyncPrefectClient, deployment_id: str) -> bool:
    """Whether it has a schedule that is on, and no run to come."""
    found = client.read_deployment(deployment_id)
    if found.paused or not any(schedule.active for schedule in found.schedules):
        return False
    coming = {"deployment_id": {"any_": [deployment_id]}, "state": {"type": {"any_": ["SCHEDULED"]}}}
    return not client.request("POST", "/flow_runs/count", json={"flow_runs": coming}).json()
