"""Prefect's runner, which starts a process for each run that comes due. `serve` starts it, and reads its news."""

import asyncio
import datetime
import json
import logging
import sys
import threading
import time
from contextlib import suppress
from typing import Any, TextIO

from batchloom.flows.server.children import as_child

PATIENCE = 10
_SECONDS_BETWEEN_POLLS = 2
_SECONDS_FOR_THE_SCHEDULER = 90  # by default it looks once a minute
_TOLD = ("RUNNING", "COMPLETED", "FAILED", "CRASHED", "CANCELLED")
_RECENT = 100  # runs, and warnings, that one look at the server takes in
_ONE_LINE_AT_A_TIME = threading.Lock()


async def main(news: TextIO, own_server: bool, paths: list[str]) -> None:
    """Until SIGTERM, which cancels the runs that are going and pauses the schedules."""
    from prefect.runner import Runner

    from batchloom.flows.schedule.deployments import deployment, end_orphans, other_file_served_as
    from batchloom.flows.server.version import TO_SERVE, require_version
    from batchloom.storage.pipeline_file import load_pipeline

    require_version(TO_SERVE)
    for path in paths:
        if other := other_file_served_as(path):
            _tell(news, path=path, served=other)
            return
    began = datetime.datetime.now(datetime.UTC)
    runner = Runner("batchloom", query_seconds=_SECONDS_BETWEEN_POLLS, prefetch_seconds=0, limit=None)
    names = {}
    for path in paths:
        each = deployment(path, load_pipeline(path))
        deployment_id = await runner.aadd_deployment(each)
        names[str(deployment_id)] = each.name
        if own_server:
            end_orphans(deployment_id)
    _tell(news, ui=_ui_address())
    threading.Thread(target=_tell_of_runs, args=(news, names, began), daemon=True).start()
    threading.Thread(target=_tell_of_unscheduled, args=(news, names), daemon=True).start()
    await runner.start()


def _ui_address() -> str | None:
    from prefect.settings import get_current_settings

    return get_current_settings().ui_url


def _tell_of_runs(news: TextIO, names: dict[str, str], since: datetime.datetime) -> None:
    """The server is asked, since only it knows of a run that was dropped, or whose process was killed."""
    from prefect import get_client

    ours = {
        "deployment_id": {"any_": list(names)},
        "state": {"type": {"any_": _TOLD}},
        "expected_start_time": {"after_": since.isoformat()},
    }
    told: dict[str, set[str]] = {}  # by run: the types of its states, and the ids of its warnings
    with get_client(sync_client=True) as client:
        while True:
            time.sleep(_SECONDS_BETWEEN_POLLS)
            query = {"flow_runs": ours, "sort": "EXPECTED_START_TIME_DESC", "limit": _RECENT}
            with suppress(Exception):  # the runner deals with a server that is away
                runs = client.request("POST", "/flow_runs/filter", json=query).json()
                told = {run["id"]: told.get(run["id"], set()) for run in runs}
                warned = {
                    "flow_run_id": {"any_": list(told)},
                    "level": {"ge_": logging.WARNING, "le_": logging.WARNING},
                }
                query = {"logs": warned, "sort": "TIMESTAMP_DESC", "limit": _RECENT}
                warnings = client.request("POST", "/logs/filter", json=query).json() if runs else []
                for run in reversed(runs):
                    for key, item in _items_of(run, warnings).items():
                        if key not in told[run["id"]]:
                            told[run["id"]].add(key)
                            _tell(news, pipeline=names[run["deployment_id"]], **item)


def _items_of(run: dict[str, Any], warnings: list[dict[str, Any]]) -> dict[str, dict[str, str]]:
    """What there is to tell of a run, oldest first."""
    state = {run["state_type"]: {"state": run["state"]["name"], "message": run["state"]["message"]}}
    own = {log["id"]: {"warning": log["message"]} for log in reversed(warnings) if log["flow_run_id"] == run["id"]}
    return state | own if run["state_type"] == "RUNNING" else own | state


def _tell_of_unscheduled(news: TextIO, names: dict[str, str]) -> None:
    """A scheduler that is off or failing tells no client. One look could fall between a run and the next."""
    from prefect import get_client

    from batchloom.flows.schedule.deployments import is_left_unscheduled

    looks = dict.fromkeys(names, 0)
    with get_client(sync_client=True) as client:
        while True:
            for each, name in names.items():
                with suppress(Exception):
                    looks[each] = looks[each] + 1 if is_left_unscheduled(client, each) else 0
                    if looks[each] == 2:
                        _tell(news, unscheduled=name)
            time.sleep(_SECONDS_FOR_THE_SCHEDULER)


def _tell(news: TextIO, **item: Any) -> None:
    with _ONE_LINE_AT_A_TIME:
        print(json.dumps(item), file=news, flush=True)


if __name__ == "__main__":
    with as_child(PATIENCE), open(int(sys.argv[1]), "w") as pipe:
        asyncio.run(main(pipe, sys.argv[2] == "own", sys.argv[3:]))
