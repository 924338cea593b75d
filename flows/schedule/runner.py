"""The process of Prefect's runner: it deploys the pipelines, starts each run that comes due, and sends news of them."""

import asyncio
import datetime
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any
from uuid import UUID

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import GlobalConcurrencyLimitUpdate
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner
from prefect.schedules import Cron, Interval, Schedule
from prefect.settings import get_current_settings
from prefect.states import Crashed
from prefect.types.entrypoint import EntrypointType

from batchloom.core.errors import InputError
from batchloom.core.settings import Pipeline
from batchloom.core.units import parse_duration
from batchloom.core.wording import quoted
from batchloom.flows.internals import TO_SERVE, require_version
from batchloom.flows.preparation import prepare
from batchloom.flows.privacy import name_of, scrubbed
from batchloom.flows.schedule import News, Ready, RunChanged, RunWarned, Trouble
from batchloom.storage.pipeline_file import load_pipeline

_LONGEST_BETWEEN_POLLS = datetime.timedelta(seconds=60)
_SECONDS_BETWEEN_POLLS = 2
_SECONDS_FOR_THE_SCHEDULER = 90  # by default it looks once a minute
_TOLD = ("RUNNING", "COMPLETED", "FAILED", "CRASHED", "CANCELLED")
_RECENT = 100  # runs, and warnings, that one look at the server takes in

_Tell = Callable[[News], None]


def main(descriptor: int, local_ui: str, *paths: str) -> None:
    """Serve until SIGTERM, which cancels the runs and pauses the schedules. `local_ui` is empty for a given server."""
    pipe, one_at_a_time = Connection(descriptor, readable=False), threading.Lock()

    def tell(news: News) -> None:
        with one_at_a_time:
            pipe.send(news)

    require_version(TO_SERVE)
    try:
        for path in paths:
            _refuse_a_served_name(path)
    except InputError as error:
        pipe.send(error)
    else:
        asyncio.run(_serve(tell, local_ui, paths))


async def _serve(tell: _Tell, local_ui: str, paths: tuple[str, ...]) -> None:
    began, names = datetime.datetime.now(datetime.UTC), {}
    runner = Runner("batchloom", query_seconds=_SECONDS_BETWEEN_POLLS, prefetch_seconds=0, limit=None)
    for path in paths:
        deployment_id = await runner.aadd_deployment(deployment(path, load_pipeline(path)))
        names[str(deployment_id)] = name_of(path)
        if local_ui:
            end_orphans(deployment_id)
    tell(Ready(local_ui or get_current_settings().ui_url))
    threading.Thread(target=_tell_of_runs, args=(tell, names, began), daemon=True).start()
    threading.Thread(target=_tell_of_unscheduled, args=(tell, names), daemon=True).start()
    await runner.start()


def deployment(path: str, pipeline: Pipeline) -> RunnerDeployment:
    """A deployment whose parameter is the file's path, so each run reads the file anew, and Prefect gets no secret."""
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


def _refuse_a_served_name(path: str) -> None:
    """Another `serve` may be running a file of the same name, whose deployment this one would take over."""
    with get_client(sync_client=True) as client:
        try:
            found = client.read_deployment_by_name(f"{prepare.name}/{name_of(path)}")
        except ObjectNotFound:
            return
    other = found.parameters.get("pipeline")
    is_polled = found.last_polled and datetime.datetime.now(datetime.UTC) - found.last_polled < _LONGEST_BETWEEN_POLLS
    if other != path and is_polled and not found.paused:
        raise InputError(
            f"{scrubbed(str(other))} is being served under the name {quoted(name_of(path))}, which "
            f"{path} would take from it.\nRename one of the files, or stop that serve."
        )


def end_orphans(deployment_id: UUID) -> None:
    """Mark unfinished runs as crashed: one that was killed with its server would hold the only slot for good."""
    unfinished = {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}
    orphans = {"flow_runs": {"deployment_id": {"any_": [str(deployment_id)]}, "state": unfinished}}
    with get_client(sync_client=True) as client:
        for run in client.request("POST", "/flow_runs/filter", json=orphans).json():
            client.set_flow_run_state(run["id"], Crashed(message="Its server was stopped."), force=True)
        if limit := client.read_deployment(deployment_id).global_concurrency_limit:
            client.update_global_concurrency_limit(limit.name, GlobalConcurrencyLimitUpdate(active_slots=0))


def is_left_unscheduled(client: SyncPrefectClient, deployment_id: str) -> bool:
    """Whether the deployment has an active schedule, and no run to come."""
    found = client.read_deployment(deployment_id)
    if found.paused or not any(schedule.active for schedule in found.schedules):
        return False
    coming = {"deployment_id": {"any_": [deployment_id]}, "state": {"type": {"any_": ["SCHEDULED"]}}}
    return not client.request("POST", "/flow_runs/count", json={"flow_runs": coming}).json()


def _tell_of_unscheduled(tell: _Tell, names: dict[str, str]) -> None:
    """Watch for a scheduler that is off or failing, which tells no client.

    It takes two looks, since one could fall between a run and the next.
    """
    looks = dict.fromkeys(names, 0)
    cause = "Unless the next is more than 100 days away, its scheduler is off or failing."
    with get_client(sync_client=True) as client:
        while True:
            for each, name in names.items():
                with suppress(Exception):
                    looks[each] = looks[each] + 1 if is_left_unscheduled(client, each) else 0
                    if looks[each] == 2:
                        tell(Trouble(f"Prefect's server has scheduled no run of {name}. {cause}"))
            time.sleep(_SECONDS_FOR_THE_SCHEDULER)


def _tell_of_runs(tell: _Tell, names: dict[str, str], since: datetime.datetime) -> None:
    """Poll the server for the runs' states and warnings. Only it knows of a run that was dropped or killed."""
    ours = {
        "deployment_id": {"any_": list(names)},
        "state": {"type": {"any_": _TOLD}},
        "expected_start_time": {"after_": since.isoformat()},
    }
    level = {"ge_": logging.WARNING, "le_": logging.WARNING}
    told: dict[str, set[str]] = {}  # by run: the types of its states, and the ids of its warnings
    with get_client(sync_client=True) as client:
        while True:
            time.sleep(_SECONDS_BETWEEN_POLLS)
            with suppress(Exception):  # the runner deals with a server that is away
                query = {"flow_runs": ours, "sort": "EXPECTED_START_TIME_DESC", "limit": _RECENT}
                runs = client.request("POST", "/flow_runs/filter", json=query).json()
                told = {run["id"]: told.get(run["id"], set()) for run in runs}
                logs = {"flow_run_id": {"any_": list(told)}, "level": level}
                query = {"logs": logs, "sort": "TIMESTAMP_DESC", "limit": _RECENT}
                warnings = client.request("POST", "/logs/filter", json=query).json() if runs else []
                for run in reversed(runs):
                    for key, news in _news_of(names[run["deployment_id"]], run, warnings).items():
                        if key not in told[run["id"]]:
                            told[run["id"]].add(key)
                            tell(news)


def _news_of(name: str, run: dict[str, Any], warnings: list[dict[str, Any]]) -> dict[str, News]:
    """What there is to tell of a run, oldest first."""
    state = {run["state_type"]: RunChanged(name, run["state"]["name"], run["state"]["message"])}
    logs = (log for log in reversed(warnings) if log["flow_run_id"] == run["id"])
    warned = {log["id"]: RunWarned(name, log["message"]) for log in logs}
    return {**state, **warned} if run["state_type"] == "RUNNING" else {**warned, **state}
