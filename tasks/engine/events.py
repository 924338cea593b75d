"""What a run tells of itself: as it goes, and at the end."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from batchloom.core.change import Change
from batchloom.core.notebook import html_table


@dataclass(frozen=True)
class StageReport:
    name: str
    state: Literal["computed", "cached"]
    attempts: int
    seconds: float
    blocks: int
    blocks_reused: int


@dataclass(frozen=True)
class Result:
    store: str
    version: str
    seconds: float
    warnings: list[str] = field(default_factory=list)
    stages: list[StageReport] = field(default_factory=list)
    change: Change | None = None
    """How this version differs from the last. None where nothing was published, or it is the first."""

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def _repr_html_(self) -> str:
        rows = [(stage.name, stage.state, f"{stage.seconds:.2f}") for stage in self.stages]
        stages = html_table(f"{self.store}, version {self.version}", ("stage", "state", "seconds"), rows)
        return stages + html_table("", ["warnings"], zip(self.warnings)) * bool(self.warnings)


class Observer:
    """A listener to a run. Override what is of interest: every call comes from the thread that runs the stage."""

    def started(self, stage: str, attempt: int) -> None:
        pass

    def progressed(self, stage: str, step: str, done: int, total: int) -> None:
        """A stage has several steps, each with tasks of its own."""

    def warned(self, stage: str, message: str) -> None:
        pass

    def failed(self, stage: str, attempt: int, error: Exception) -> None:
        """Another attempt may follow."""

    def finished(self, report: StageReport) -> None:
        pass
