"""The time and the peak memory of a command, with all the processes that it starts."""

import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

NO_TELEMETRY = {
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "DO_NOT_TRACK": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "AWS_EC2_METADATA_DISABLED": "true",
}

_SAMPLE_SECONDS = 0.05


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_bytes: int
    """Without mapped files, whose pages are the page cache's."""
    peak_with_files: int
    output: str = ""

    def then(self, other: "Measured") -> "Measured":
        peaks = max(self.peak_bytes, other.peak_bytes), max(self.peak_with_files, other.peak_with_files)
        return Measured(self.seconds + other.seconds, *peaks, other.output)


def measure(command: Sequence[object], flush: Path | None = None, environment: Mapping[str, str] = {}) -> Measured:
    """The time includes flushing every file under `flush`. What earlier commands left unflushed is not counted."""
    os.sync()
    ended = threading.Event()
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors, ThreadPoolExecutor(1) as side:
        began = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=errors, env={**os.environ, **NO_TELEMETRY, **environment}
        )
        peaks = side.submit(_peaks, psutil.Process(process.pid), ended)
        try:
            process.wait()
        finally:
            ended.set()
        if process.returncode:
            errors.seek(0)
            raise subprocess.SubprocessError(f"{command} ended with {process.returncode}:\n{errors.read()[-3000:]}")
        for path in flush.rglob("*") if flush else ():
            descriptor = os.open(path, os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)
        seconds = time.perf_counter() - began
        output.seek(0)
        return Measured(seconds, *peaks.result(), output.read())


def _peaks(process: psutil.Process, ended: threading.Event) -> tuple[int, int]:
    own, with_files, family, samples = 0, 0, [process], 0
    while not ended.wait(_SAMPLE_SECONDS):
        # Looking for children costs more than reading their memory, and would slow what is measured.
        if samples % 10 == 0:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
        resident, of_files = map(sum, zip(*map(_resident, family), strict=True))
        own, with_files = max(own, resident - of_files), max(with_files, resident, _status(process).get("VmHWM", 0))
        samples += 1
    return own, with_files


def _resident(process: psutil.Process) -> tuple[int, int]:
    """All its resident bytes, and those of them that are files'."""
    with suppress(psutil.Error):
        status = _status(process)
        return status.get("VmRSS") or process.memory_info().rss, status.get("RssFile", 0)
    return 0, 0


def _status(process: psutil.Process) -> dict[str, int]:
    """Linux's own figures, in bytes. Elsewhere there are none."""
    with suppress(OSError):
        lines = map(str.split, Path(f"/proc/{process.pid}/status").read_text().splitlines())
        return {words[0].rstrip(":"): int(words[1]) * 1024 for words in lines if words[-1] == "kB"}
    return {}
