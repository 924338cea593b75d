"""The memory and the cores that this machine or container has to offer."""

import os
from contextlib import suppress
from itertools import product
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")
_MEMORY_FILES = (
    ("memory.max", "memory.stat", "anon"),
    ("memory/memory.limit_in_bytes", "memory/memory.stat", "total_rss"),
)
_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))


def usable_cores(cgroup: Path = _CGROUP) -> int:
    """Dask can tell too, but its import would take a fifth of a small run."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder, names in product(_own_and_root(cgroup), _QUOTA_FILES):
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
            cores = min(cores, -(-quota // period)) if quota > 0 else cores
    return cores


def _own_and_root(cgroup: Path) -> list[Path]:
    """A container sees its own group as the root. A job of systemd or Slurm does not."""
    with suppress(OSError):
        return [cgroup / Path("/proc/self/cgroup").read_text().rpartition(":")[2].strip("/\n"), cgroup]
    return [cgroup]


def free_memory(cgroup: Path = _CGROUP) -> int:
    free = int(psutil.virtual_memory().available)
    for folder, (limit, usage, resident) in product(_own_and_root(cgroup), _MEMORY_FILES):
        # A limit that is absent, or is "max", is no limit.
        with suppress(OSError, ValueError, KeyError):
            used = dict(line.split() for line in (folder / usage).read_text().splitlines())[resident]
            free = min(free, int((folder / limit).read_text()) - int(used))
    return free


def mappable_bytes() -> int:
    """What the page cache can be trusted to hold. Past that, rows taken at random would each wait for the disk."""
    return free_memory() // 2
