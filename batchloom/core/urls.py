"""Locations, which are local paths or URLs.

A URL carries its storage options, as it does a login. So they reach every task that is given the URL, and
`without_secrets` takes them out of all that is shown or stored.
"""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any
from urllib.parse import unquote

from batchloom.core.errors import InputError

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+(://|::)")
_URL_SHORT_OF_A_SLASH = re.compile(r"(s3a?|gcs|gs|az|abfss?|https?):/")
# A password may hold a slash, as AWS secret keys do. A number before a slash is a port, and what follows it a path.
_LOGIN = re.compile(r"(?<=://)(?:[^/]*|[^/:@\[]*:(?!\d*/)[^:@]*)@")
# Here what precedes the @ is part of the place: a container, a bucket or a repository.
_NO_LOGIN = re.compile(r"\b(?:(?:abfss?|az|wasbs?|oci|ocilake|hf)://|github://[^/:@]+:)[^/:@]+@\Z", re.IGNORECASE)
_QUERY = re.compile(r"\?[^/]*=.*")
_OPTIONS = re.compile(r"(?<=://)storage-options-([0-9a-f]+)@")
_SHORTEST_SECRET = 6  # a shorter text, such as "s3", would be found inside other words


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


def with_options(location: str, options: Mapping[str, Any] | None) -> str:
    """Put storage options into a URL. A local path takes none."""
    if not options or "://" not in location:
        return location
    return split_options(location)[0].replace("://", f"://storage-options-{json.dumps(options).encode().hex()}@", 1)


def split_options(location: str) -> tuple[str, dict[str, Any]]:
    """The URL as the user wrote it, and its storage options."""
    found = _OPTIONS.search(location)
    return (_OPTIONS.sub("", location), json.loads(bytes.fromhex(found[1]))) if found else (location, {})


def without_secrets(location: str) -> str:
    """A location that is safe to log or store: no user, password, signed query or storage options."""
    if not is_url(location):
        return location
    return _QUERY.sub("", _LOGIN.sub(lambda found: "" if _is_login(found) else found[0], _OPTIONS.sub("", location)))


def _is_login(found: re.Match[str]) -> bool:
    return _NO_LOGIN.search(found.string[: found.end()]) is None


def without_any_secrets(value: Any) -> Any:
    """Take the secrets out of settings as JSON. Every text is looked at, since even a label may be a URL."""
    return map_texts(value, without_secrets)


def map_texts(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of some JSON with `change` applied to every text in it."""
    if isinstance(value, Mapping):
        return {key: map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def hide_secrets(text: str, location: str) -> str:
    """Take a location's secrets out of a library's message, and those of any other URL, such as a redirect's."""
    text = re.sub(r"\w+://[^\s'\"]+", lambda url: without_secrets(url[0]), text)
    location, options = split_options(location)
    for value in _texts(options):
        if len(value) >= _SHORTEST_SECRET and not is_url(value):
            text = text.replace(value, "…")
    passwords = [login[0][:-1].rpartition(":")[2] for login in _LOGIN.finditer(location) if _is_login(login)]
    for secret in filter(None, [*_QUERY.findall(location), *passwords]):
        text = text.replace(secret, "").replace(unquote(secret), "")
    return text


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def map_locations(tables: dict[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
    """A copy of a pipeline's JSON with `change` applied to every path and URL."""

    def mapped(key: str, value: Any) -> Any:
        if key == "preprocess":
            return [_with_located_files(entry, change) for entry in value]
        if key in ("path", "cache"):
            return change(value) if isinstance(value, str) else [change(location) for location in value]
        return (
            map_locations(value, change) if isinstance(value, dict) and key not in ("mix", "storage_options") else value
        )

    return {key: mapped(key, value) for key, value in tables.items()}


def _with_located_files(entry: dict[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
    file, _, function = entry.get("call", "").rpartition(":")
    if file.endswith(".py"):
        return entry | {"call": f"{change(file)}:{function}"}
    return entry | {"join": change(entry["join"])} if "join" in entry else entry


def with_options_in_urls(tables: dict[str, Any]) -> dict[str, Any]:
    """A pipeline's JSON, with each table's `storage_options` moved into its URLs. Other inputs take the source's."""
    moved = dict(tables)
    for name, key, sharing in (
        ("source", "path", ["holdout", "preprocess"]),
        ("output", "path", []),
        ("run", "cache", []),
    ):
        if (options := tables.get(name, {}).get("storage_options")) is None:
            continue
        located = {other: tables[other] for other in sharing if other in tables}
        located[name] = {setting: value for setting, value in tables[name].items() if setting != "storage_options"}
        changed = map_locations(located, partial(with_options, options=options))
        if options and changed == located:
            raise InputError(f"{name}.storage_options has no effect unless {name}.{key} is a URL.\nLeave it out.")
        moved |= changed
    return moved
