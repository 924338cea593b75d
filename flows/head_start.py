"""The stages start at once, and the flow catches up: Prefect takes seconds to load, and longer to start a server.

The stages run in the caller's thread, and the flow in another. Each of the flow's tasks is handed what its stage has
reported, live or in hindsight. A failed stage waits to be tried again by its task, so the retries are Prefect's.
"""

from collections.abc import Callable
from contextvars import ContextVar
from queue import SimpleQueue

from batchloom.tasks.events import Observer, Result, StageReport
from batchloom.tasks.runner import Runner

_Event = Callable[[Observer], None]


class Interrupted(Exception):
    """Tells the flow that the stages were stopped from outside, as by Ctrl-C, and why."""


class _Abandoned(BaseException):
    """Unwinds a stage whose flow has ended. It is no failure of the stage, so no `Exception`."""


class HeadStart(Observer):
    def __init__(self, runner: Runner, waiting: Callable[[], None]) -> None:
        """`waiting` is told when the stages can do no more until the flow has caught up."""
        self.runner, self._waiting = runner, waiting
        self.tracked: set[str] = set()
        """The stages whose tasks have begun."""
        self._reported: SimpleQueue[_Event | StageReport | Result | Exception] = SimpleQueue()
        self._try_again: SimpleQueue[bool] = SimpleQueue()
        self._has_failed = False
        self._flow_has_ended = False
        runner.observers.append(self)

    # In the caller's thread.

    def work(self) -> Result | None:
        """Run every stage. None if the flow has given up on one, or has itself failed."""
        try:
            if not all(map(self._succeeds, self.runner.graph.names)):
                return None
            result = self.runner.result()
        except _Abandoned:
            return None
        except BaseException:
            self._reported.put(Interrupted("Interrupted."))
            raise
        self._reported.put(result)
        self._waiting()
        return result

    def _succeeds(self, stage: str) -> bool:
        while True:
            try:
                self._reported.put(self.runner.execute(stage))
                return True
            except Exception as error:
                self._reported.put(error)
            if not self.tracked:
                self._waiting()
            if not self._try_again.get():
                return False

    def started(self, stage: str, attempt: int) -> None:
        self._report(lambda observer: observer.started(stage, attempt))

    def progressed(self, stage: str, step: str, done: int, total: int) -> None:
        self._report(lambda observer: observer.progressed(stage, step, done, total))

    def warned(self, stage: str, message: str) -> None:
        self._report(lambda observer: observer.warned(stage, message))

    def _report(self, event: _Event) -> None:
        if self._flow_has_ended:
            raise _Abandoned
        self._reported.put(event)

    # In the flow's thread.

    def attempt(self, stage: str, observer: Observer) -> StageReport:
        self.tracked.add(stage)
        if self._has_failed:
            self._has_failed = False
            self._try_again.put(True)
        report = self._next_outcome(observer)
        assert isinstance(report, StageReport)
        assert report.name == stage
        observer.finished(report)
        return report

    def result(self) -> Result:
        result = self._next_outcome(Observer())
        assert isinstance(result, Result)
        return result

    def flow_has_ended(self) -> None:
        self._flow_has_ended = True
        self._try_again.put(False)

    def _next_outcome(self, observer: Observer) -> StageReport | Result:
        while callable(reported := self._reported.get()):
            reported(observer)
        if isinstance(reported, Exception):
            self._has_failed = True
            raise reported
        return reported


HEAD_START: ContextVar[HeadStart | None] = ContextVar("head_start", default=None)
"""Set where the flow is called for stages that have begun already."""
