"""What the benchmarks share: a folder to work in, a Prefect server, and batchloom as a user runs it."""

import argparse
import compileall
import json
import re
import shutil
import statistics
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.measure import NO_TELEMETRY, Measured, measure
from tests.support.loopback import running, wait_until

HERE = Path(__file__).parent
BATCHLOOM = [sys.executable, "-m", "batchloom"]


def arguments(description: str | None, choices: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", nargs="+", choices=choices, default=choices)
    parser.add_argument("--scale", type=float, default=1, help="of the number of rows")
    parser.add_argument("--rounds", type=int, default=3, help="the median is reported")
    parser.add_argument("--work", type=Path, default=HERE / "work", help="keeps the generated inputs")
    return parser


@dataclass(frozen=True)
class Bench:
    work: Path
    api: str = ""

    @property
    def output(self) -> Path:
        return self.work / "run/output"

    def start_afresh(self, source: Path) -> None:
        """No cache and no output, and the input in the page cache."""
        shutil.rmtree(self.work / "run", ignore_errors=True)
        self.output.mkdir(parents=True)
        self.warm(source)

    def warm(self, folder: Path) -> None:
        buffer = bytearray(1 << 20)
        for path in filter(Path.is_file, folder.rglob("*")):
            with path.open("rb", buffering=0) as file:
                while file.readinto(buffer):
                    pass

    def run(self, source: Path, settings: Mapping[str, Any], tracking: str = "server") -> Measured:
        """`tracking` is `server`, `temporary` or `untracked`. batchloom flushes its output before it publishes it."""
        places = {"source.path": str(source), "output.path": str(self.output), "run.memory": "1GB"}
        pipeline = self.work / "run/pipeline.toml"
        pipeline.write_text("".join(f"{key} = {_toml(value)}\n" for key, value in {**places, **settings}.items()))
        command = [*BATCHLOOM, "run", pipeline, "--json", *["--untracked"] * (tracking == "untracked")]
        if tracking == "server":
            return self.on_server(command)
        return measure(command, environment={"PREFECT_HOME": str(self.work / "prefect-temporary")})

    def on_server(self, command: Sequence[object]) -> Measured:
        return measure(
            command, environment={"PREFECT_HOME": str(self.work / "prefect-server"), "PREFECT_API_URL": self.api}
        )


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{json.dumps(key)} = {_toml(own)}' for key, own in value.items())}}}"
    return f"[{', '.join(map(_toml, value))}]" if isinstance(value, list) else json.dumps(value)


@contextmanager
def bench_with_server(work: Path) -> Iterator[Bench]:
    work = work.resolve()
    work.mkdir(parents=True, exist_ok=True)
    # As pip does when it installs a package, and has done for the peers.
    for package in ("batchloom", "flows", "storage", "tasks"):
        compileall.compile_dir(HERE.parent / package, quiet=1)
    log = work / "prefect-server.log"
    log.write_text("")
    with running([*BATCHLOOM, "ui", "--port", 0], log, NO_TELEMETRY | {"PREFECT_HOME": str(work / "prefect-server")}):
        wait_until(lambda: "is at http" in log.read_text(), "Prefect's server")
        try:
            yield Bench(work, re.findall(r"is at (http://\S+)", log.read_text())[0] + "/api")
        finally:
            shutil.rmtree(work / "run", ignore_errors=True)


def median_seconds(rounds: Sequence[Measured]) -> float:
    return statistics.median(each.seconds for each in rounds)


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    lines = [f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows)]
    print(f"\n{title}\n", *lines, sep="\n", flush=True)
