import os

import pytest

from batchloom.tasks.runtime.resources import free_memory, usable_cores

CONTAINERS = {
    "cgroup v2": {"memory.max": "3000", "memory.stat": "anon 1000\nfile 1500", "cpu.max": "50000 100000"},
    "cgroup v1": {
        "memory/memory.limit_in_bytes": "3000",
        "memory/memory.stat": "total_cache 1500\ntotal_rss 1000",
        "cpu/cpu.cfs_quota_us": "50000",
        "cpu/cpu.cfs_period_us": "100000",
    },
}


def lay_out(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content)
    return folder


@pytest.mark.parametrize("kind", CONTAINERS)
def test_a_containers_limits_come_before_the_machines(tmp_path, kind):
    cgroup = lay_out(tmp_path, CONTAINERS[kind])
    assert (free_memory(cgroup), usable_cores(cgroup)) == (2000, 1)


def test_without_limits_the_machine_counts(tmp_path):
    cgroup = lay_out(tmp_path, {"memory.max": "max", "memory.stat": "anon 1000", "cpu.max": "max 100000"})
    assert free_memory(cgroup) > 10**6
    assert 1 <= usable_cores(cgroup) <= os.cpu_count()
