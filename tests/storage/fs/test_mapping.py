import signal
import subprocess
import sys

_START = """
import mmap, os, resource, threading
from batchloom.storage.fs.mapping import map_file

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
for name in ("ours", "theirs"):
    with open(name, "wb") as file:
        file.write(b"x" * 2**20)
"""

_MANY_READERS = """
for _ in range(50):
    with open("ours", "wb") as file:
        file.write(b"x" * 2**20)
    content, together, sums = map_file("ours"), threading.Barrier(8), []
    os.truncate("ours", 0)
    threads = [threading.Thread(target=lambda: (together.wait(), sums.append(content.sum()))) for _ in range(8)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert sums == [0] * 8
    del content
"""

_ANOTHER_MAPPING = """
content, theirs = map_file("ours"), mmap.mmap(os.open("theirs", os.O_RDWR), 0)
os.truncate("theirs", 0)
theirs[9000]
"""


def _exit_status(code, folder):
    return subprocess.run([sys.executable, "-c", _START + code], cwd=folder, timeout=60, check=False).returncode


def test_many_threads_that_touch_a_cut_file_at_once_all_read_zeros(tmp_path):
    assert _exit_status(_MANY_READERS, tmp_path) == 0


def test_a_fault_in_another_programs_mapping_is_not_swallowed(tmp_path):
    assert _exit_status(_ANOTHER_MAPPING, tmp_path) == -signal.SIGBUS
