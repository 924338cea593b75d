"""A stage as a Prefect task: its states, retries, logs and progress."""

import time
from collections.abc import Callable, Sequence
from typing import Any
from uuid import UUID

from prefect import State, Task, get_run_logger
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.cache_policies import NO_CACHE
from prefect.states import Cancelled, Completed, Failed

from batchloom.core.errors import BatchloomError, InputError
from batchloom.core.wording import counted
from batchloom.flows.head_start import Interrupted
from batchloom.flows.privacy import scrubbed
from batchloom.tasks import retries
from batchloom.tasks.reports import Observer, StageReport

_SECONDS_BETWEEN_UPDATES = 1.0
_MOST_DELAYS = 50  # Prefect takes no more, and repeats the last


def run_stage(
    stage: str, attempt: Callable[[str, Observer], StageReport], most_retries: int, parents: Sequence[State[Any]]
) -> State[Any]:
    """The stage's final state. Where it has failed, that holds the error for the user."""
    errors: list[Exception] = []
    watcher = _Watcher()

    def run() -> State[Any]:
        try:
            report = attempt(stage, watcher)
        except Interrupted:
            return Cancelled(message="Interrupted.")
        except Exception as error:
            errors.append(error)
            if retries.is_transient(error) and len(errors) <= most_retries:
                get_run_logger().warning("Attempt %d failed: %s", len(errors), scrubbed(str(error)))
                return Failed(message=scrubbed(str(error)))
            return failed(retries.final_error(stage, len(errors), error))
        watcher.finished(report)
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
    state: State[Any] = task(return_state=True, wait_for=parents)
    return state


def failed(error: BaseException, log: bool = True) -> State[Any]:
    """Returned rather than raised, since Prefect logs a traceback for what is raised. Only a bug should have one."""
    is_bug = not isinstance(error, BatchloomError | OSError)
    message = scrubbed(f"{type(error).__name__}: {error}" if is_bug else str(error))
    if log:
        get_run_logger().error("%s", message, exc_info=error if is_bug else None)
    if not is_bug and message != str(error):
        error = (InputError if isinstance(error, InputError) else BatchloomError)(message)
    return Failed(message=message, data=error)


def _outcome(report: StageReport) -> str:
    if report.state == "cached":
        return f"{report.name}: nothing that it depends on has changed"
    return f"{report.name}: {report.seconds:.2f} s, {counted(report.blocks, 'block')}, {report.blocks_reused:,} reused"


class _Watcher(Observer):
    """Puts a stage's warnings in the run's logs, and gives it a progress bar once it has lasted a while."""

    def __init__(self) -> None:
        self._bar: UUID | None = None
        self._updated = time.monotonic()

    def warned(self, stage: str, message: str) -> None:
        get_run_logger().warning("%s", scrubbed(message))

    def progressed(self, stage: str, step: str, done: int, total: int) -> None:
        if time.monotonic() - self._updated >= _SECONDS_BETWEEN_UPDATES:
            self._show(100 * done / total, f"{stage}: {step}, {done:,} of {total:,}")

    def finished(self, report: StageReport) -> None:
        if self._bar:
            self._show(100, f"{report.name}: done")

    def _show(self, percent: float, description: str) -> None:
        try:
            if self._bar is None:
                self._bar = create_progress_artifact(percent, description=description, _sync=True)  # type: ignore
            else:
                update_progress_artifact(self._bar, percent, description, _sync=True)  # type: ignore
        except Exception as error:  # a bar is not worth a stage
            get_run_logger().debug("The progress could not be shown: %s", error)
        self._updated = time.monotonic()
