"""A run as it goes: a bar for the current stage on a terminal, and plain lines anywhere."""

import time
from typing import Self

from rich.progress import BarColumn, Progress, SpinnerColumn, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from batchloom.cli.display import terminal
from batchloom.cli.process import has_started
from batchloom.core.wording import counted
from batchloom.flows.privacy import scrubbed
from batchloom.tasks.engine.events import Observer, StageReport
from batchloom.tasks.runtime.retries import is_transient

_NAME_WIDTH = 16
_SECONDS_BETWEEN_LINES = 10.0


class Display(Observer):
    def __init__(self, retries: int) -> None:
        self._retries = retries
        self._is_live = terminal.err.is_interactive
        self._told = time.monotonic()
        self._bars = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            console=terminal.err,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=8,
        )
        self._awaited: str | None = None
        self._waiting_since: float | None = None
        self.seconds_waited = 0.0

    def __enter__(self) -> Self:
        if self._is_live:
            self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._end_wait()
        if self._is_live:
            self._bars.stop()

    def started(self, stage: str, attempt: int) -> None:
        has_started()
        self._end_wait()
        self._show_only(stage if attempt == 1 else f"{stage}, attempt {attempt}")

    def progressed(self, stage: str, step: str, done: int, total: int) -> None:
        if done == 0:
            self._show_only(f"{stage}: {step}")
        self._bars.update(self._bars.task_ids[0], completed=done, total=total)
        if not self._is_live and time.monotonic() - self._told >= _SECONDS_BETWEEN_LINES:
            self._line(Text(f"  {stage:{_NAME_WIDTH}}{step}, {done:,} of {total:,}"))

    def warned(self, stage: str, message: str) -> None:
        terminal.print_warning(message)

    def failed(self, stage: str, attempt: int, error: Exception) -> None:
        if is_transient(error) and attempt <= self._retries:
            terminal.print_warning(f"{stage} will be tried again: {scrubbed(str(error)).rstrip('.')}.")

    def finished(self, report: StageReport) -> None:
        line = Text(f"  {report.name:{_NAME_WIDTH}}")
        line.append(report.state, "green" if report.state == "computed" else "blue")
        if report.state == "computed":
            line.append(f" {report.seconds:6.2f} s")
            if report.blocks_reused:
                line.append(f", {report.blocks_reused:,} of {counted(report.blocks, 'block')} reused")
            if report.attempts > 1:
                line.append(f", {report.attempts} attempts", "yellow")
        self._line(line)
        self._begin_wait()

    def waiting(self, for_what: str) -> None:
        """From now on, show that the run waits for `for_what` whenever no stage is running."""
        self._awaited = for_what
        self._begin_wait()
        if not self._is_live:
            self._line(Text(f"  waiting for {for_what}"))

    def _begin_wait(self) -> None:
        if self._awaited:
            self._waiting_since = time.monotonic()
            self._show_only(f"waiting for {self._awaited}")

    def _end_wait(self) -> None:
        if self._waiting_since is not None:
            self.seconds_waited += time.monotonic() - self._waiting_since
        self._waiting_since = None

    def _show_only(self, description: str) -> None:
        for bar in self._bars.task_ids:
            self._bars.remove_task(bar)
        self._bars.add_task(description, total=None)

    def _line(self, line: Text) -> None:
        terminal.tell(line)
        self._told = time.monotonic()
