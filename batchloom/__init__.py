"""Turn raw files into training-ready data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from batchloom.api import run as run
    from batchloom.core.errors import BatchloomError as BatchloomError
    from batchloom.core.errors import CheckError as CheckError
    from batchloom.core.errors import DamagedError as DamagedError
    from batchloom.core.errors import InputError as InputError
    from batchloom.core.settings import Pipeline as Pipeline
    from batchloom.reading.dataset import open as open
    from batchloom.reading.difference import diff as diff
    from batchloom.reading.serving import load_transform as load_transform
    from batchloom.versioning import repair as repair
    from batchloom.versioning import rollback as rollback
    from batchloom.versioning import tag as tag

# Imported on first use, so that reading a store never pays for Prefect or Dask.
_HOMES = {
    "BatchloomError": "batchloom.core.errors",
    "CheckError": "batchloom.core.errors",
    "DamagedError": "batchloom.core.errors",
    "InputError": "batchloom.core.errors",
    "Pipeline": "batchloom.core.settings",
    "diff": "batchloom.reading.difference",
    "load_transform": "batchloom.reading.serving",
    "open": "batchloom.reading.dataset",
    "repair": "batchloom.versioning",
    "rollback": "batchloom.versioning",
    "run": "batchloom.api",
    "tag": "batchloom.versioning",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "trees":
        return import_module("batchloom.trees")
    if name not in _HOMES:
        raise AttributeError(f"module 'batchloom' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
