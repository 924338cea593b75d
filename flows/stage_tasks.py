"""A stage as a Prefect task: its states, retries and logs. Progress goes out, and a cancellation comes back."""

import threading
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import copy_context
from typing import Any, cast
from uuid import UUID

from prefect import State, Task, get_client, get_run_logger
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.cache_policies import NO_CACHE
from prefect.runtime import flow_run
from prefect.states import Cancelled, Completed, Failed

from batchloom.core.errors import BatchloomError
from batchloom.core.wording import counted
from batchloom.flows.privacy import scrubbed
from batchloom.tasks.engine.events import Observer, StageReport
from batchloom.tasks.engine.runner import Runner
from batchloom.tasks.runtime import retries

_MOST_DELAYS = 50  # Prefect takes no more, and repeats the last
_SECONDS_TO_FIRST_UPDATE = 1.0
_MOST_SECONDS_BETWEEN_UPDATES = 5.0  # each costs the stage some CPU time, here and in the server
_SECONDS_FOR_THE_LAST_UPDATE = 5.0


def run_stage(runner: Runner, stage: str, parents: Sequence[State[Any]]) -> State[Any]:
    """Run a stage as a task, and give its completed state.

    A failure is logged, and raised as the user should see it.
    """
    # Kept out of the states, since Prefect logs their data as it is.
    errors: list[BaseException] = []
    watcher, most_retries = _Watcher(stage), runner.pipeline.run.retries

    def run() -> State[Any]:
        try:
            with watcher.attempt():
                report = runner.execute(stage)
        except (KeyboardInterrupt, CancelledInPrefect) as stop:
            errors.append(stop)
            return Cancelled(message=str(stop) or "Interrupted.")
        except Exception as error:
            if retries.is_transient(error) and len(errors) < most_retries:
                errors.append(error)
                get_run_logger().warning("Attempt %d failed: %s", len(errors), message_of(error))
            else:
                errors.append(retries.final_error(stage, len(errors) + 1, error))
                log_failure(errors[-1])
            # Returned, since Prefect logs a traceback for what is raised.
            return Failed(message=message_of(errors[-1]))
        # Prefect's own cache would report a hit after the data is deleted, so the store decides.
        return Completed(name="Cached" if report.state == "cached" else "Completed", message=_outcome(report))

    task = Task(
        run,
        name=stage,
        task_run_name=stage,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=most_retries,
        retry_delay_seconds=retries.delays(min(most_retries, _MOST_DELAYS)) or None,
        retry_condition_fn=lambda *_: bool(errors) and retries.is_transient(errors[-1]),
    )
    runner.observers.append(watcher)
    try:
        state: State[Any] = task(return_state=True, wait_for=parents)
    finally:
        runner.observers.remove(watcher)
    if not state.is_completed():
        raise errors[-1] if errors else RuntimeError(state.message)
    return state


def is_bug(error: BaseException) -> bool:
    return not isinstance(error, BatchloomError | OSError)


def message_of(error: BaseException) -> str:
    return scrubbed(f"{type(error).__name__}: {error}" if is_bug(error) else str(error))


def log_failure(error: BaseException) -> None:
    """Log an error. Only a bug has a traceback, which goes as text so that its URLs lose their secrets too."""
    get_run_logger().error("%s", scrubbed("".join(traceback.format_exception(error)) if is_bug(error) else str(error)))


def _outcome(report: StageReport) -> str:
    if report.state == "cached":
        return f"{report.name}: nothing that it depends on has changed"
    return f"{report.name}: {report.seconds:.2f} s, {counted(report.blocks, 'block')}, {report.blocks_reused:,} reused"


class CancelledInPrefect(Exception):
    pass


def is_cancelled() -> bool:
    """Whether someone has cancelled the run. Prefect itself stops only the runs that a runner or worker started."""
    with suppress(Exception):  # a server that is away has cancelled nothing
        run: Any = get_client(sync_client=True).read_flow_run(UUID(flow_run.id))
        return bool(run.state.is_cancelling() or run.state.is_cancelled())
    return False


class _Watcher(Observer):
    """Reports one stage to the server from another thread, so that a slow or absent server holds up no work."""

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
