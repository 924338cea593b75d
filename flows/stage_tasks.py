"""A stage as a Prefect task: its states, retries and logs."""

import traceback
from collections.abc import Sequence
from typing import Any

from prefect import State, Task, get_run_logger
from prefect.cache_policies import NO_CACHE
from prefect.states import Cancelled, Completed, Failed

from batchloom.core.errors import BatchloomError
from batchloom.core.wording import counted
from batchloom.flows.privacy import scrubbed
from batchloom.flows.watching import CancelledInPrefect, Watcher
from batchloom.tasks.engine.runner import Runner
from batchloom.tasks.events import StageReport
from batchloom.tasks.runtime import retries

_MOST_DELAYS = 50  # Prefect takes no more, and repeats the last


def run_stage(runner: Runner, stage: str, parents: Sequence[State[Any]]) -> State[Any]:
    """The stage's completed state. Else its error for the user is raised, which has been logged."""
    # Kept out of the states, since Prefect logs their data as it is.
    errors: list[BaseException] = []
    watcher, most_retries = Watcher(stage), runner.pipeline.run.retries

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
    """Only a bug has a traceback, which goes as text so that its URLs lose their secrets too."""
    get_run_logger().error("%s", scrubbed("".join(traceback.format_exception(error)) if is_bug(error) else str(error)))


def _outcome(report: StageReport) -> str:
    if report.state == "cached":
        return f"{report.name}: nothing that it depends on has changed"
    return f"{report.name}: {report.seconds:.2f} s, {counted(report.blocks, 'block')}, {report.blocks_reused:,} reused"
