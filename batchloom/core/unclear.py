"""Data that can be read in more than one way. A run stops and asks, and `init` takes the likelier way."""

from collections.abc import Mapping
from typing import Any

from batchloom.core.errors import InputError


class UnclearError(InputError):
    def __init__(self, message: str, guess: Mapping[str, Any] | None = None) -> None:
        """`guess` has the settings that would probably be right, under their dotted keys."""
        super().__init__(message)
        self.guess = dict(guess or {})
