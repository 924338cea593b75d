"""What can go wrong, sorted by who can mend it."""

from typing import NamedTuple


class Finding(NamedTuple):
    """Of `[check]`: a value beside its bound, as plain text that holds users' labels and column names."""

    bound: str
    found: str
    passed: bool


class BatchloomError(Exception):
    """A failure with a message that is written for the user."""


class InputError(BatchloomError):
    """Bad data, settings or arguments. Trying again cannot help."""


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
