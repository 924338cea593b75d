"""A pipeline for unknown data, while it is being guessed."""

from dataclasses import dataclass, field
from typing import Any

from batchloom.cli.suggestion.profiles import Profile
from batchloom.cli.suggestion.steps import Steps


@dataclass
class Proposal:
    format: str
    files: int
    is_small: bool
    """Whether the data is little enough for a trial run."""
    source: dict[str, Any]
    rules: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The table `[columns]`."""
    holds_out: bool = True
    holds_out_series: bool = False
    """Where a series has one answer, which its other rows would give away."""
    held_out_paths: dict[str, str | list[str]] = field(default_factory=dict)
    """By subset."""
    doubts: list[str] = field(default_factory=list)
    """The names of those that stop a run."""
    reasons: dict[str, str] = field(default_factory=dict)
    """Why a key of `[source]` is set, where the data could mean something else."""
    hints: list[tuple[str, Any, str]] = field(default_factory=list)
    """Keys of `[source]` that are only offered, each with its value and its reason."""
    columns: list[Profile] = field(default_factory=list)
    arrays: dict[str, str] = field(default_factory=dict)
    """The shape and type of each, in words."""
    holds_images: bool = False
    steps: Steps | None = None
    """Where the rows have a time."""
    aggregate: dict[str, str] = field(default_factory=lambda: {"*": "last"})
    fill: dict[str, str | int] = field(default_factory=lambda: {"*": "forward"})
    """Both of `[resample]`."""
    has_windows: bool = False
    """Where a target's own past is the only feature."""
    warnings: list[str] = field(default_factory=list)

    def add(self, key: str, values: list[Any]) -> None:
        """To a list of `[source]`, after what was given."""
        given = self.source.get(key, [])
        self.source[key] = [*(given if isinstance(given, list) else [given]), *values]
