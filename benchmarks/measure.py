"""The time and the peak memory of a command, with all the processes that it starts."""

import os
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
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
    output: str = ""

    def then(self, other: "Measured") -> "Measured":
        return Measured(self.seconds + other.seconds, max(self.peak_bytes, other.peak_bytes), other.output)


def measure(command: Sequence[object], flush: Path | None = None, environment: Mapping[str, str] = {}) -> Measured:
    """The time includes flushing every file under `flush`. What earlier commands left unflushed is not counted."""
    os.sync()
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        began = time.perf_counter()
        process = psutil.Popen(
            list(map(str, command)), stdout=output, stderr=errors, env={**os.environ, **NO_TELEMETRY, **environment}
        )
        peak, family, samples = 0, [process], 0
        while process.poll() is None:
            # Looking for children costs more than reading their memory, and would slow what is measured.
            if samples % 10 == 0:
                with suppress(psutil.Error):
                    family = [process, *process.children(recursive=True)]
            peak, samples = max(peak, sum(map(_resident, family)), _high_water(process)), samples + 1
            time.sleep(_SAMPLE_SECONDS)
        if process.returncode:
            errors.seek(0)
            raise subprocess.SubprocessError(f"{command} ended with {process.returncode}:\n{errors.read()[-3000:]}")
        for path in flush.rglob("*") if flush else ():
            descriptor = os.open(path, os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)
        seconds = time.perf_counter() - began
        output.seek(0)
        return Measured(seconds, peak, output.read())


def _resident(process: psutil.Process) -> int:
    with suppress(psutil.Error):
        return process.memory_info().rss
    return 0


def _high_water(process: psutil.Process) -> int:
    """Linux's own record of the peak, which catches what falls between two samples."""
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    return 0
