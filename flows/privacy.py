"""What Prefect is told of a run: its name and parameters, with no URL's secret in them."""

import math
import os
import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from batchloom.core.settings import Pipeline
from batchloom.core.settings.types import plain
from batchloom.core.urls import hide_secrets, without_secrets

_MOST_ITEMS = 200  # the server refuses a run whose parameters exceed 512 KiB, as a list of all its files can


def scrubbed(text: str) -> str:
    """Text without the secrets of its URLs. Other libraries' messages quote URLs in full."""
    return hide_secrets(text, "")


def public(value: Any) -> Any:
    """A parameter as JSON that is safe to show."""
    if isinstance(value, Pipeline):
        value = plain(value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): "…" if "storage_options" in str(key) else public(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        rest = [f"and {len(value) - _MOST_ITEMS:,} more"] if len(value) > _MOST_ITEMS else []
        return [*map(public, list(value)[:_MOST_ITEMS]), *rest]
    if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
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
