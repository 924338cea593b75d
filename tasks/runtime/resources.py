"""What this machine or container has to offer."""

import math
import os
from contextlib import suppress
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")
_MEMORY_FILES = (
    ("memory.max", "memory.stat", "anon"),
    ("memory/memory.limit_in_bytes", "memory/memory.stat", "total_rss"),
)
_CPU_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))


def free_memory(cgroup: Path = _CGROUP) -> int:
    free = int(psutil.virtual_memory().available)
    for limit, usage, resident in _MEMORY_FILES:
        # A limit that is absent, or is "max", is no limit.
        with suppress(OSError, ValueError, KeyError):
            used = dict(line.split() for line in (cgroup / usage).read_text().splitlines())[resident]
            free = min(free, int((cgroup / limit).read_text()) - int(used))
    return free


def usable_cores(cgroup: Path = _CGROUP) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in _CPU_FILES:
        with suppress(OSError, ValueError):
            quota, period = (int(word) for name in names for word in (cgroup / name).read_text().split())
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    return cores
