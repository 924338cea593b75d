"""Run pipelines on their schedules: a Prefect runner, and a server unless one is given."""

import json
import os
import select
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from batchloom.core.errors import InputError
from batchloom.core.settings import Pipeline
from batchloom.core.settings.checks import check_combinations
from batchloom.core.urls import without_secrets
from batchloom.core.wording import quoted
from batchloom.flows.privacy import name_of, scrubbed
from batchloom.flows.schedule.main import PATIENCE
from batchloom.flows.server import DEFAULT_PORT, Server, whole_server
from batchloom.flows.server.children import Child
from batchloom.flows.server.discovery import configured_api, require_answer
from batchloom.storage.fs import open_folder
from batchloom.storage.pipeline_file import load_pipeline
from batchloom.storage.versions import Store

# The UI has the runs' logs, and the runner's own are kept only to explain its failure.
_QUIET = {"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL"}


@dataclass(frozen=True)
class Ready:
    ui: str | None


@dataclass(frozen=True)
class RunChanged:
    pipeline: str
    state: str
    message: str | None


@dataclass(frozen=True)
class RunWarned:
    pipeline: str
    message: str


@dataclass(frozen=True)
class Trouble:
    message: str


News = Ready | RunChanged | RunWarned | Trouble


def checked_pipelines(paths: Sequence[str]) -> dict[str, Pipeline]:
    """By absolute path. Their data need not be there yet."""
    pipelines: dict[str, Pipeline] = {}
    for path in dict.fromkeys(os.path.abspath(os.path.expanduser(path)) for path in paths):
        pipeline = _checked(path)
        for other, earlier in pipelines.items():
            if name_of(other) == name_of(path):
                raise InputError(f"{other} and {path} would both be named {quoted(name_of(path))}.\nRename one.")
            if earlier.output.path == pipeline.output.path:
                output = without_secrets(str(pipeline.output.path))
                raise InputError(f"{other} and {path} both write to {output}.\nGive each its own output.path.")
        pipelines[path] = pipeline
    return pipelines


def _checked(path: str) -> Pipeline:
    try:
        pipeline = load_pipeline(path)
        check_combinations(pipeline)
        Store(open_folder(str(pipeline.output.path))).root()
    except InputError as error:
        raise (error if path in str(error) else InputError(f"{path}: {error}")) from None
    return pipeline


@contextmanager
def serving(paths: Sequence[str], port: int | None) -> Iterator[Iterator[News]]:
    """Gives what happens, without end. On the way out the runner stops first, since it needs the server to."""
    with ExitStack() as stack:
        server = None
        if api := configured_api():
            if port is not None:
                raise InputError(
                    f"--port is for a server of batchloom's own, and PREFECT_API_URL names {without_secrets(api)}.\n"
                    "Remove one of them."
                )
            require_answer(api)
        else:
            server = stack.enter_context(whole_server(DEFAULT_PORT if port is None else port))
            api = server.api
        ours, theirs = os.pipe()
        stack.callback(os.close, ours)
        arguments = [str(theirs), "own" if server else "given", *paths]
        try:
            runner = Child("batchloom.flows.schedule.main", arguments, {"PREFECT_API_URL": api} | _QUIET, [theirs])
        finally:
            os.close(theirs)
        stack.callback(runner.stop, PATIENCE)
        yield _news(ours, runner, server)


def _news(pipe: int, runner: Child, server: Server | None) -> Iterator[News]:
    unread = b""
    yield from map(Trouble, server.warnings() if server else ())
    while True:
        if server:
            server.check()
        if select.select([pipe], [], [], 1)[0]:
            *lines, unread = (unread + os.read(pipe, 1 << 16)).split(b"\n")
            yield from (_understood(json.loads(line), server) for line in lines)
        runner.check("Prefect's runner", "Mend that, and start serving again.")


def _understood(item: dict[str, Any], server: Server | None) -> News:
    if "ui" in item:
        return Ready(server.ui if server else item["ui"])
    if "served" in item:
        raise InputError(
            f"{scrubbed(item['served'])} is being served under the name {quoted(name_of(item['path']))}, which "
            f"{item['path']} would take from it.\nRename one of the files, or stop that serve."
        )
    if "warning" in item:
        return RunWarned(item["pipeline"], item["warning"])
    if "unscheduled" not in item:
        return RunChanged(**item)
    error = server and server.last_error()
    return Trouble(
        f"Prefect's server has scheduled no run of {item['unscheduled']}. Unless the next is more than 100 days away, "
        "its scheduler is off or failing.\n"
        + (
            f"Its last error: {scrubbed(error)}."
            if error
            else "Check its log, and PREFECT_SERVER_SERVICES_SCHEDULER_*."
        )
    )
