"""Locations, which are local paths or URLs."""

import os
import re

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+(://|::)")


def is_url(location: str) -> bool:
    return _URL.match(location) is not None


def absolute(location: str, base: str) -> str:
    location = location.removeprefix("file://")
    if is_url(location):
        return location
    return os.path.abspath(os.path.join(base, os.path.expanduser(location)))


def without_secrets(location: str) -> str:
    """A location that is safe to log or store: no user, password or signed query."""
    if not is_url(location):
        return location
    return re.sub(r"\?[^/]*=.*", "", re.sub(r"://[^/]*@", "://", location))
