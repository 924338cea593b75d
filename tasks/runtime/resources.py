"""The memory and the cores that this machine or container has to offer."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
# Each has the names of cgroup v2, and then those of v1.
_MEMORY_LIMITS = (("memory.max", "anon"), ("memory.high", "anon"), ("memory.limit_in_bytes", "total_rss"))
_QUOTA_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))


def usable_cores(cgroup: Path = _CGROUP) -> int:
    """The cores within this process's affinity and quota.

    Dask can tell too, but its import is a fifth of a small run.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder, names in product(_groups(cgroup, "cpu"), _QUOTA_FILES):
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
            cores = min(cores, -(-quota // period)) if quota > 0 else cores
    return cores


def free_memory(cgroup: Path = _CGROUP) -> int:
    return min([int(psutil.virtual_memory().available), *(limit - used for limit, used in _memory_limits(cgroup))])


def within_limits(memory: int, cgroup: Path = _CGROUP) -> int:
    return min([memory, *(limit for limit, _ in _memory_limits(cgroup))])


def _memory_limits(cgroup: Path) -> Iterator[tuple[int, int]]:
    """Each memory limit that applies to this process, with the bytes that are used of it."""
    for folder, (name, resident) in product(_groups(cgroup, "memory"), _MEMORY_LIMITS):
        # A limit that is absent, or is "max", is no limit.
        with suppress(OSError, ValueError):
            limit = int((folder / name).read_text())
            usage = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
            yield limit, int(usage.get(resident, 0))


def _groups(cgroup: Path, controller: str) -> set[Path]:
    """This process's control group and all above it. Slurm limits a job, which lies some levels above its tasks."""
    groups = {cgroup, cgroup / controller}
    with suppress(OSError):
        for _, controllers, path in (line.split(":", 2) for line in _MEMBERSHIP.read_text().splitlines()):
            # Under v2 the line names no controller, and all are in one tree.
            if not controllers or controller in controllers.split(","):
                tree, innermost = cgroup / controller if controllers else cgroup, Path(path.lstrip("/"))
                groups |= {tree / group for group in (innermost, *innermost.parents)}
    return groups


def mappable_bytes() -> int:
    """What the page cache can be trusted to hold. Past that, rows taken at random would each wait for the disk."""
    return free_memory() // 2
