"""Imported once, by the process that every victim is forked from, so that none of them has to import anything."""

import gc
import importlib
import pkgutil

from batchloom.storage.pipeline_file import load_pipeline
from tests.support.fault_workloads import workload

_LIBRARIES = (
    "dask.local",
    "dask.task_spec",
    "distributed",
    "s3fs",
    "numcodecs",
    "scipy.sparse",
    "duckdb",
    "pydantic.dataclasses",
)
_PACKAGES = ("core", "storage", "tasks", "reading")
_FAULTS = (f"tests.support.{name}" for name in ("fault_readers", "fault_sources", "fault_versions"))
_NEVER_NEEDED = ("batchloom.core.kernels.loops",)  # the compiler

for name in (*_LIBRARIES, "batchloom.versioning", *_FAULTS):
    importlib.import_module(name)
for package in (importlib.import_module(f"batchloom.{name}") for name in _PACKAGES):
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        if module.name not in _NEVER_NEEDED:
            importlib.import_module(module.name)
load_pipeline(workload("ids").pipeline("/source", 0) | {"output": {"path": "/out.zarr"}})  # which builds the validators
gc.freeze()  # a collection in a victim would copy every page of this process
