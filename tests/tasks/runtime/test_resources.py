import os

import pytest

from batchloom.tasks.runtime.executor import Executor
from batchloom.tasks.runtime.resources import free_memory, usable_cores, within_limits

CONTAINERS = {
    "cgroup v2": {"memory.max": "3000", "memory.stat": "anon 1000\nfile 1500"},
    "cgroup v1": {
        "memory/memory.limit_in_bytes": "3000",
        "memory/memory.stat": "total_cache 1500\ntotal_rss 1000",
    },
}


def lay_out(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    return folder


@pytest.mark.parametrize("kind", CONTAINERS)
def test_a_containers_limits_come_before_the_machines(tmp_path, kind):
    cgroup = lay_out(tmp_path, CONTAINERS[kind])
    assert free_memory(cgroup) == 2000


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
    ],
)
def test_a_containers_quota_limits_the_cores(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    assert usable_cores(lay_out(tmp_path, files)) == cores


JOBS = {
    "cgroup v2": {
        "membership": "0::/slurm/job:7/step_0/task_0\n",
        "slurm/job:7/memory.max": "3000",
        "slurm/job:7/memory.stat": "anon 1000",
        "slurm/job:7/cpu.max": "200000 100000",
        "slurm/job:7/step_0/task_0/memory.max": "max",
    },
    "cgroup v1": {
        "membership": "9:memory:/slurm/job_7/step_0\n4:cpu,cpuacct:/batch/job_7/step_0\n1:name=systemd:/other\n0::/\n",
        "memory/slurm/job_7/memory.limit_in_bytes": "3000",
        "memory/slurm/job_7/memory.stat": "total_rss 1000",
        "memory/slurm/job_7/step_0/memory.limit_in_bytes": str(2**63 - 4096),
        "memory/other/memory.limit_in_bytes": "10",
        "memory/other/memory.stat": "total_rss 0",
        "cpu/batch/cpu.cfs_quota_us": "200000",
        "cpu/batch/cpu.cfs_period_us": "100000",
    },
}


@pytest.mark.parametrize("kind", JOBS)
def test_the_limits_of_a_group_above_the_process_count(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr("batchloom.tasks.runtime.resources._MEMBERSHIP", tmp_path / "membership")
    cgroup = lay_out(tmp_path, JOBS[kind])
    assert (free_memory(cgroup), within_limits(10**9, cgroup), usable_cores(cgroup)) == (2000, 3000, 2)


def test_without_limits_the_machine_counts(tmp_path):
    cgroup = lay_out(tmp_path, {"memory.max": "max", "memory.stat": "anon 1000"})
    assert free_memory(cgroup) > 10**6


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_threads_are_the_cores_that_the_process_may_use_unless_they_are_given():
    usable = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(usable)})
    try:
        assert [Executor(given, 2**30, print).threads for given in (None, 5)] == [1, 5]
    finally:
        os.sched_setaffinity(0, usable)
