"""Locations, which are local paths or URLs."""

import os
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from batchloom.core.errors import InputError

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+(://|::)")
_URL_SHORT_OF_A_SLASH = re.compile(r"(s3a?|gcs|gs|az|abfss?|https?):/")
# A password may hold a slash, as AWS secret keys do. A number before a slash is a port, and what follows it a path.
_LOGIN = re.compile(r"(?<=://)(?:[^/]*|[^/:@\[]*:(?!\d*/)[^:@]*)@")
_QUERY = re.compile(r"\?[^/]*=.*")


def is_url(location: str) -> bool:
    return _URL.match(location) is not None


def is_s3(location: str) -> bool:
    return location.startswith(("s3://", "s3a://"))


def absolute(location: str, base: str) -> str:
    location = location.removeprefix("file://")
    if is_url(location):
        return location
    if _URL_SHORT_OF_A_SLASH.match(location):
        meant = without_secrets(location.replace(":/", "://", 1))
        raise InputError(
            f"A slash is missing from a URL, as after `pathlib.Path`.\nWrite it as {meant}, in plain text."
        )
    return os.path.abspath(os.path.join(base, os.path.expanduser(location)))


def without_secrets(location: str) -> str:
    """A location that is safe to log or store: no user, password or signed query."""
    if not is_url(location):
        return location
    return _QUERY.sub("", _LOGIN.sub("", location))


def without_any_secrets(value: Any) -> Any:
    """Settings as JSON. Every text is looked at, since even a label may be a URL."""
    if isinstance(value, dict):
        return {key: without_any_secrets(item) for key, item in value.items()}
    if isinstance(value, list):
        return [without_any_secrets(item) for item in value]
    return without_secrets(value) if isinstance(value, str) else value


def hide_secrets(text: str, location: str) -> str:
    """A library's words about a location, without its secrets or those of any other URL, such as a redirect's."""
    text = re.sub(r"\w+://[^\s'\"]+", lambda url: without_secrets(url[0]), text)
    passwords = [login.removesuffix("@").rpartition(":")[2] for login in _LOGIN.findall(location)]
    for secret in filter(None, [*_QUERY.findall(location), *passwords]):
        text = text.replace(secret, "").replace(unquote(secret), "")
    return text


def map_locations(tables: dict[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
    """A copy of a pipeline's JSON with `change` applied to every path and URL."""

    def mapped(key: str, value: Any) -> Any:
        if key in ("path", "cache"):
            return change(value) if isinstance(value, str) else [change(location) for location in value]
        return map_locations(value, change) if isinstance(value, dict) and key != "mix" else value

    return {key: mapped(key, value) for key, value in tables.items()}
