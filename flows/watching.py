"""A running stage and Prefect's server: its progress goes there, and a cancellation comes back."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from typing import Any, cast
from uuid import UUID

from prefect import get_client, get_run_logger
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.runtime import flow_run

from batchloom.flows.privacy import scrubbed
from batchloom.tasks.events import Observer

_SECONDS_TO_FIRST_UPDATE = 1.0
_MOST_SECONDS_BETWEEN_UPDATES = 5.0  # each costs the stage some CPU time, here and in the server
_SECONDS_FOR_THE_LAST_UPDATE = 5.0


class CancelledInPrefect(Exception):
    pass


def is_cancelled() -> bool:
    """Whether someone has cancelled the run. Prefect itself stops only the runs that a runner or worker started."""
    with suppress(Exception):  # a server that is away has cancelled nothing
        run: Any = get_client(sync_client=True).read_flow_run(UUID(flow_run.id))
        return bool(run.state.is_cancelling() or run.state.is_cancelled())
    return False


class Watcher(Observer):
    """Of one stage. It calls the server from a thread of its own, so that a slow or absent server holds up no work."""

    def __init__(self, stage: str) -> None:
        self._stage = stage
        self._bar: UUID | None = None
        self._progress: tuple[float, str] = (0, stage)
        self._shown: tuple[float, str] | None = None
        self._is_cancelled = False

    def warned(self, stage: str, message: str) -> None:
        get_run_logger().warning("%s", scrubbed(message))

    def progressed(self, stage: str, step: str, done: int, total: int) -> None:
        if self._is_cancelled:
            raise CancelledInPrefect(
                "The run was cancelled in Prefect.\nThe next one goes on from the finished blocks."
            )
        if done < total:  # the end of a step would leave a full bar standing while the next one runs
            self._progress = 100 * done / total, f"{stage}: {step}, {done:,} of {total:,}"

    @contextmanager
    def attempt(self) -> Iterator[None]:
        ended = threading.Event()
        thread = threading.Thread(target=copy_context().run, args=(self._watch, ended), daemon=True)
        thread.start()
        try:
            yield
            self._progress = 100, f"{self._stage}: done"
        finally:
            ended.set()
        thread.join(_SECONDS_FOR_THE_LAST_UPDATE)

    def _watch(self, ended: threading.Event) -> None:
        interval = _SECONDS_TO_FIRST_UPDATE
        while not ended.wait(interval):
            self._is_cancelled = is_cancelled()
            self._show()
            interval = min(2 * interval, _MOST_SECONDS_BETWEEN_UPDATES)
        if self._bar:
            self._show()

    def _show(self) -> None:
        if self._shown == self._progress:
            return
        percent, description = self._shown = self._progress
        try:
            if self._bar is None:
                self._bar = cast(UUID, create_progress_artifact(percent, description=description))
            else:
                update_progress_artifact(self._bar, percent, description)
        except Exception as error:  # a bar is not worth a stage
            get_run_logger().debug("The progress could not be shown: %s", error)
