"""What can go wrong, sorted by who can mend it."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Finding(NamedTuple):
    """What `[check]` measured, beside its bound. Both are plain text that may hold users' labels and column names."""

    bound: str
    found: str
    passed: bool


class BatchloomError(Exception):
    """A failure with a message that is written for the user."""


class InputError(BatchloomError):
    """Bad data, settings or arguments. Trying again cannot help."""


class EntryError(InputError):
    """An entry of `[[preprocess]]` or `[[history]]` is wrong as it is written, so a file's first rows show it."""


class UnclearError(InputError):
    """The data can be read in more than one way. A run stops and asks, and `init` takes the likelier way."""

    def __init__(self, message: str, guess: Mapping[str, Any] | None = None) -> None:
        """`guess` has the settings that would probably be right, under their dotted keys."""
        super().__init__(message)
        self.guess = dict(guess or {})


class CheckError(InputError):
    """The data is outside a bound of `[check]`, and was not published."""

    def __init__(self, message: str, findings: tuple[Finding, ...] = ()) -> None:
        super().__init__(message)
        self.findings = findings


class DamagedError(BatchloomError):
    """A stored object is absent, cut short or fails its checksum."""

    def __init__(self, location: str, fault: str) -> None:
        super().__init__(location, fault)
        self.location = location
        self.fault = fault

    def __str__(self) -> str:
        return f"{self.location} {self.fault}."
