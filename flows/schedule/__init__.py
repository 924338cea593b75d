"""Run pipelines on their schedules: a Prefect runner, and a server unless one is given."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe

from batchloom.core.errors import InputError
from batchloom.core.settings import Pipeline
from batchloom.core.settings.checks import check_combinations
from batchloom.core.urls import without_secrets
from batchloom.core.wording import quoted
from batchloom.flows.privacy import name_of, scrubbed
from batchloom.flows.server import DEFAULT_PORT, PrefectServer, whole_server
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


class _RunnerProcess(Child):
    name, patience = "Prefect's runner", 10
    fix = "Mend that, and start serving again."


def checked_pipelines(paths: Sequence[str]) -> dict[str, Pipeline]:
    """Load and check the pipelines to serve, by their absolute paths. Their data need not be there yet."""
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
    """Serve the pipelines, and yield an endless stream of news. The runner stops first, while it has its server."""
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
        ours, theirs = Pipe(duplex=False)
        stack.enter_context(ours)
        with theirs:
            arguments = [server.ui if server else "", *paths]
            runner = _RunnerProcess(f"{__name__}.runner", theirs.fileno(), arguments, {"PREFECT_API_URL": api} | _QUIET)
        stack.callback(runner.stop)
        yield _news(ours, runner, server)


def _news(pipe: Connection, runner: Child, server: PrefectServer | None) -> Iterator[News]:
    yield from map(Trouble, server.warnings() if server else ())
    while True:
        if server:
            server.check()
        with suppress(EOFError):
            while pipe.poll(1):
                if isinstance(item := pipe.recv(), InputError):
                    raise item
                yield _with_cause(item, server) if isinstance(item, Trouble) else item
        runner.check()


def _with_cause(trouble: Trouble, server: PrefectServer | None) -> Trouble:
    """Add the likely cause. The runner reports only one kind of trouble: that the server schedules nothing."""
    if error := server and server.last_error():
        return Trouble(f"{trouble.message}\nIts last error: {scrubbed(error)}.")
    return Trouble(f"{trouble.message}\nCheck its log, and PREFECT_SERVER_SERVICES_SCHEDULER_*.")
