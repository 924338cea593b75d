"""A setting of the form `{ env = "NAME" }` is read from the environment when it is needed, and never kept."""

import hashlib
import os
import re
from collections.abc import Iterator
from typing import Any

from batchloom.core.errors import InputError
from batchloom.core.urls import without_secrets

_SECRET_NAME = re.compile(
    r"(?:^|_)(?:(?:api|access|secret|private|auth|licen[cs]e|signing|encryption|account|client|app|hmac|subscription)_?key"
    r"|\w*(?:password|passwd|passphrase|secret)|pwd|credentials?|authorization|bearer|salt"
    r"|(?<!pad_)(?<!unk_)(?<!sep_)(?<!eos_)(?<!bos_)(?<!cls_)(?<!mask_)token)s?$"
)
_STRETCHING = 50_000  # rounds, so that a password cannot be guessed quickly from a cache key


def is_variable(value: Any) -> bool:
    return isinstance(value, dict) and list(value) == ["env"] and isinstance(value["env"], str)


def with_variables(value: Any, place: str) -> Any:
    """Replace each variable in a setting by its value in the environment."""
    if is_variable(value):
        if value["env"] not in os.environ:
            raise InputError(f"{place}: the environment variable {value['env']} is not set.\nExport it.")
        return os.environ[value["env"]]
    if isinstance(value, dict):
        return {key: with_variables(item, place) for key, item in value.items()}
    return [with_variables(item, place) for item in value] if isinstance(value, list) else value


def values_of_variables(value: Any, place: str) -> list[str]:
    return [with_variables(item, place) for _, item in _leaves(value, "") if is_variable(item)]


def stretched(secret: str) -> str:
    """A slow hash of a secret. It enters cache keys, since a secret such as a salt may change a result."""
    return hashlib.pbkdf2_hmac("sha256", os.fsencode(secret), b"batchloom", _STRETCHING).hex()


def literal_secrets(value: Any) -> list[str]:
    """The dotted keys of the texts that look like secrets, by their names or as a URL with a login."""
    return [
        path
        for path, item in _leaves(value, "")
        if isinstance(item, str) and item and (_is_secret_name(path) or without_secrets(item) != item)
    ]


def _is_secret_name(path: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[- ]", "_", path).lower()
    return any(_SECRET_NAME.search(key) for key in words.split("."))


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and not is_variable(value):
        for key, item in value.items():
            yield from _leaves(item, f"{path}.{key}".lstrip("."))
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, path)
    else:
        yield path, value
