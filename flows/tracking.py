"""Run a pipeline through the flow, on whichever Prefect server there is, without waiting for Prefect to begin."""

import atexit
import gc
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import replace
from typing import Any

from batchloom.core.errors import BatchloomError
from batchloom.flows.head_start import HeadStart
from batchloom.flows.privacy import scrubbed
from batchloom.flows.server import Server
from batchloom.flows.server.discovery import announced_apis, configured_api, keep_on_this_machine, require_answer
from batchloom.tasks.events import Result
from batchloom.tasks.runner import Runner

_SECONDS_TO_RECORD_AN_INTERRUPT = 3
# With Python's 5 ms, a stage would wait that long for Prefect's import after each of its NumPy calls.
_SWITCH_INTERVAL = 0.0002

_temporary: Server | None = None


def run_tracked(
    runner: Runner, parameters: Mapping[str, Any], waiting: Callable[[str], None] = lambda for_what: None
) -> Result:
    """`parameters` are those of `prepare` that `runner` was made from. `waiting` is told when only Prefect is left."""
    api, server = _find_server()
    stages = HeadStart(runner, lambda: waiting("Prefect's temporary server" if server else "Prefect"))
    flow = _FlowThread(stages, parameters, api, server)
    flow.start()
    try:
        result = stages.work()
        worked = time.perf_counter()
        flow.ended.wait()
    except BaseException:
        flow.give_up()
        raise
    if flow.stage_error:
        raise flow.stage_error
    if flow.prefect_error or result is None:
        published = f"Version {result.version} is published all the same. " if result else ""
        raise BatchloomError(
            f"Prefect could not record the run: {scrubbed(str(flow.prefect_error)).splitlines()[0].rstrip('.')}.\n"
            f"{published}Check Prefect's settings, or run with --untracked (tracked=False in Python)."
        ) from flow.prefect_error
    return replace(result, seconds=round(result.seconds + time.perf_counter() - worked, 3))


def _find_server() -> tuple[str, Server | None]:
    """The API's address, and the server if it is temporary. That one serves all the runs of this process."""
    global _temporary
    if api := configured_api():
        require_answer(api, ", or run with --untracked (tracked=False in Python)")
        return api, None
    keep_on_this_machine()
    if api := next(announced_apis(), None):
        return api, None
    if _temporary is None or _temporary.has_ended():
        _temporary = Server(temporary=True)
    return _temporary.api, _temporary


def has_temporary_server() -> bool:
    return _temporary is not None


@atexit.register
def stop_temporary_server(patience: float = 5) -> None:
    if _temporary:
        _temporary.stop(patience)


class _FlowThread(threading.Thread):
    def __init__(self, stages: HeadStart, parameters: Mapping[str, Any], api: str, server: Server | None) -> None:
        super().__init__(name="batchloom-flow", daemon=True)
        self._stages, self._parameters, self._api, self._server = stages, parameters, api, server
        self._caller = copy_context()  # so that a call inside a user's flow is its subflow
        self._has_begun = self._is_unwanted = False
        self.ended = threading.Event()
        self.stage_error: BaseException | None = None
        self.prefect_error: BaseException | None = None

    def run(self) -> None:
        try:
            self._caller.run(self._call_the_flow)
        except BaseException as error:
            self.prefect_error = error if str(error) else RuntimeError(type(error).__name__)
        finally:
            self._stages.flow_has_ended()
            self.ended.set()

    def give_up(self) -> None:
        self._is_unwanted = True
        if self._has_begun:
            self.ended.wait(_SECONDS_TO_RECORD_AN_INTERRUPT)

    def _call_the_flow(self) -> None:
        with _importing_beside_the_stages():
            from batchloom.flows import recording
        if self._server:
            self._server.wait_until_ready()
        self._has_begun = True
        if self._is_unwanted:
            return
        with recording.using(self._api):
            state = recording.call_prepare(self._stages, self._parameters)
            if self._server or self._is_unwanted:
                recording.wait_until_recorded(state, len(self._stages.tracked))
            self.stage_error = recording.error_in(state)


@contextmanager
def _importing_beside_the_stages() -> Iterator[None]:
    """Share the interpreter finely, and spare the import the searches for garbage that are a quarter of its time."""
    if "batchloom.flows.recording" in sys.modules:
        yield
        return
    usual_interval, was_collecting = sys.getswitchinterval(), gc.isenabled()
    sys.setswitchinterval(_SWITCH_INTERVAL)
    gc.disable()
    try:
        yield
    finally:
        sys.setswitchinterval(usual_interval)
        if not gc.get_freeze_count():
            # Moves the new objects to the oldest generation unsearched.
            gc.freeze()
            gc.unfreeze()
        if was_collecting:
            gc.enable()
