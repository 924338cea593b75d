"""batchloom beside its peers: whole processes in rotating order, on the same files, checked to do the same job."""

import subprocess
import sys
import venv
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import shards
from benchmarks.bench import HERE, Bench, arguments, bench_with_server, median_seconds, print_table
from benchmarks.measure import Measured, measure
from benchmarks.workloads import WORKLOADS, Workload

OURS = "batchloom"
TRACKED = "batchloom, tracked by a running server"
TEMPORARY = "batchloom, tracked by a temporary server"
RESEEDED = "batchloom, another seed on a warm cache"
LIMIT = "the limit: decode once, write once"
ONLY_ON_REQUEST = (TEMPORARY, LIMIT, "pandas + scikit-learn", "Dask DataFrame", "Ray Data")


def peers_python(work: Path) -> Path:
    """The peers have an environment of their own."""
    folder = work / "peers-env"
    if not (folder / "installed").exists():
        venv.create(folder, with_pip=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", "-r", HERE / "peers/requirements.txt"], check=True)
        (folder / "installed").touch()
    return folder / "bin/python"


class Contest:
    """Of one workload. Each contender starts with an empty cache and no output, but for `RESEEDED`."""

    def __init__(self, bench: Bench, name: str, workload: Workload, python: Path) -> None:
        self.bench, self.name, self.workload, self.python = bench, name, workload, python
        self.results: dict[str, list[Measured]] = defaultdict(list)
        self._figures: shards.Figures = {}
        self._output_bytes = 0

    def run(self, rounds: int, with_all: bool) -> None:
        turns: dict[str, Callable[[], Measured]] = {OURS: partial(self._ours, "untracked")}
        if self.name == "table":
            turns |= {TRACKED: partial(self._ours, "server"), TEMPORARY: partial(self._ours, "temporary")}
        turns |= {peer: partial(self._peer, peer) for peer in self.workload.peers} | {LIMIT: self._limit}
        names = [name for name in turns if with_all or name not in ONLY_ON_REQUEST]
        for number in range(rounds):
            first = number % len(names)
            for name in names[first:] + names[:first]:
                self.bench.start_afresh(self.workload.source)
                self.results[name].append(result := turns[name]())
                if number == 0:
                    self._check(name, result)
                if self.name in ("table", "payments") and name == OURS:
                    self.results[RESEEDED].append(self._reseeded())

    def report(self) -> None:
        peers = [median_seconds(self.results[peer]) for peer in self.workload.peers if peer in self.results]
        rows = [
            [
                contender,
                f"{median_seconds(own):.1f}",
                f"{min(each.seconds for each in own):.1f} to {max(each.seconds for each in own):.1f}",
                f"{min(peers) / median_seconds(own):.2f}",
                f"{max(each.peak_bytes for each in own) / 1e9:.2f}",
                f"{max(each.peak_with_files for each in own) / 1e9:.2f}",
            ]
            for contender, own in self.results.items()
        ]
        print_table(
            self.name, ["", "seconds", "range", "speed, fastest peer = 1", "peak GB", "with mapped files"], rows
        )

    def _check(self, name: str, result: Measured) -> None:
        bench, workload = self.bench, self.workload
        if name == OURS:
            self._figures = workload.figures(bench.output, result.output)
            self._output_bytes = sum(path.stat().st_size for path in bench.output.rglob("*"))
            ratio = _disk_bytes(bench.work / "run/.batchloom") / _disk_bytes(workload.source)
            print(f"\nThe cache of {workload.source.name} takes {ratio:.2f} times its disk space.")
        elif name in workload.peers:
            shards.require_same(self._figures, workload.figures(bench.output, result.output), workload.tolerance, name)

    def _ours(self, tracking: str) -> Measured:
        prepared = self.bench.run(self.workload.source, self.workload.settings, tracking)
        if not self.workload.afterwards:
            return prepared
        script, *rest = self.workload.afterwards
        return prepared.then(measure([sys.executable, HERE / str(script), self.bench.output, *rest]))

    def _reseeded(self) -> Measured:
        self.bench.warm(self.bench.work / "run/.batchloom")
        return self.bench.run(self.workload.source, self.workload.settings | {"seed": 1}, "untracked")

    def _peer(self, name: str) -> Measured:
        (script, *rest), output = self.workload.peers[name], self.bench.output
        return measure([self.python, HERE / "peers" / str(script), self.workload.source, output, *rest], output)

    def _limit(self) -> Measured:
        output = self.bench.output
        return measure([sys.executable, HERE / "limit.py", self.workload.source, output, self._output_bytes], output)


def _disk_bytes(folder: Path) -> int:
    return 512 * sum(path.stat().st_blocks for path in folder.rglob("*"))


def main() -> None:
    parser = arguments(__doc__, list(WORKLOADS))
    parser.add_argument("--all", action="store_true", help=f"also: {'; '.join(ONLY_ON_REQUEST)}")
    parser.add_argument("--peers-python", type=Path, help="default: an environment that is made under --work")
    options = parser.parse_args()
    with bench_with_server(options.work) as bench:
        python = options.peers_python or peers_python(bench.work)
        for name in options.only:
            contest = Contest(bench, name, WORKLOADS[name](bench.work, options.scale), python)
            contest.run(options.rounds, options.all)
            contest.report()


if __name__ == "__main__":
    main()
