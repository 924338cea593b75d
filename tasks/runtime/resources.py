"""The memory that this machine or container has to offer."""

from contextlib import suppress
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")
_MEMORY_FILES = (
    ("memory.max", "memory.stat", "anon"),
    ("memory/memory.limit_in_bytes", "memory/memory.stat", "total_rss"),
)


def free_memory(cgroup: Path = _CGROUP) -> int:
    free = int(psutil.virtual_memory().available)
    for limit, usage, resident in _MEMORY_FILES:
        # A limit that is absent, or is "max", is no limit.
        with suppress(OSError, ValueError, KeyError):
            used = dict(line.split() for line in (cgroup / usage).read_text().splitlines())[resident]
            free = min(free, int((cgroup / limit).read_text()) - int(used))
    return free


def mappable_bytes() -> int:
    """What the page cache can be trusted to hold. Past that, rows taken at random would each wait for the disk."""
    return free_memory() // 2
