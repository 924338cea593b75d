"""What Prefect is told of a run: its name and parameters, with no URL's secret in them."""

import os
import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from batchloom.core.settings import Pipeline
from batchloom.core.urls import without_secrets

_URL = re.compile(r"""[A-Za-z][A-Za-z0-9+.-]+://[^\s"'<>]+""")


def scrubbed(text: str) -> str:
    """For messages of other libraries too, which quote URLs in full."""
    return _URL.sub(lambda url: without_secrets(url[0]), text)


def public(value: Any) -> Any:
    """A parameter as JSON that is safe to show."""
    if isinstance(value, Pipeline):
        value = value.tables()
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): public(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [public(item) for item in value]
    if value is None or isinstance(value, int | float):
        return value
    return scrubbed(without_secrets(str(value)))


def name_of(pipeline: object) -> str:
    """A pipeline is named for its file, or else for its output."""
    if not isinstance(pipeline, str | os.PathLike):
        tables = public(pipeline)
        output = tables.get("output") if isinstance(tables, dict) else None
        pipeline = output.get("path", "") if isinstance(output, dict) else ""
    # Prefect refuses these characters in a name.
    return re.sub(r"[%&<>\ud800-\udfff]", "-", PurePosixPath(str(pipeline)).stem) or "pipeline"
