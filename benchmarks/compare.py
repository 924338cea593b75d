"""batchloom beside its peers: whole processes in turns, on the same files, with a check that all did the same job."""

import subprocess
import sys
import venv
from collections import defaultdict
from pathlib import Path

from benchmarks import shards
from benchmarks.bench import HERE, Bench, arguments, bench_with_server, median_seconds, print_table
from benchmarks.measure import Measured, measure
from benchmarks.workloads import WORKLOADS, Workload

OURS = {"batchloom": "server", "batchloom, temporary server": "temporary", "batchloom --untracked": "untracked"}
RESEEDED = "batchloom, another seed on a warm cache"
LIMIT = "the limit: decode once, write once"


def peers_python(work: Path) -> Path:
    """The peers have an environment of their own."""
    folder = work / "peers-env"
    if not (folder / "installed").exists():
        venv.create(folder, with_pip=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", "-r", HERE / "peers/requirements.txt"], check=True)
        (folder / "installed").touch()
    return folder / "bin/python"


def one_round(bench: Bench, workload: Workload, python: Path, left_out: list[str], check: bool) -> dict[str, Measured]:
    results = {}
    for name in (name for name in OURS if name not in left_out):
        bench.start_afresh(workload.source)
        results[name] = _run_ours(bench, workload, OURS[name])
        if name == "batchloom":
            figures = workload.figures(bench.output, results[name].output) if check else {}
            output_bytes = sum(path.stat().st_size for path in bench.output.rglob("*"))
            if check:
                ratio = _disk_bytes(bench.work / "run/.batchloom") / _disk_bytes(workload.source)
                print(f"\nThe cache of {workload.source.name} takes {ratio:.2f} times its disk space.")
            if "Polars" in workload.peers:
                bench.warm(bench.work / "run/.batchloom")
                results[RESEEDED] = bench.run(workload.source, workload.settings | {"seed": 1})

    for name, (script, *rest) in workload.peers.items():
        if name not in left_out:
            bench.start_afresh(workload.source)
            results[name] = measure(
                [python, HERE / "peers" / str(script), workload.source, bench.output, *rest], bench.output
            )
            if check:
                shards.require_same(
                    figures, workload.figures(bench.output, results[name].output), workload.tolerance, name
                )

    bench.start_afresh(workload.source)
    results[LIMIT] = measure(
        [sys.executable, HERE / "limit.py", workload.source, bench.output, output_bytes], bench.output
    )
    return results


def _disk_bytes(folder: Path) -> int:
    return 512 * sum(path.stat().st_blocks for path in folder.rglob("*"))


def _run_ours(bench: Bench, workload: Workload, tracking: str) -> Measured:
    prepared = bench.run(workload.source, workload.settings, tracking)
    if not workload.afterwards:
        return prepared
    script, *rest = workload.afterwards
    return prepared.then(measure([sys.executable, HERE / str(script), bench.output, *rest]))


def report(name: str, workload: Workload, rounds: dict[str, list[Measured]]) -> None:
    fastest_peer = min(median_seconds(rounds[peer]) for peer in workload.peers if peer in rounds)
    rows = [
        [
            contender,
            f"{median_seconds(own):.1f}",
            f"{min(each.seconds for each in own):.1f} to {max(each.seconds for each in own):.1f}",
            f"{fastest_peer / median_seconds(own):.2f}",
            f"{median_seconds(own) / median_seconds(rounds[LIMIT]):.1f}",
            f"{max(each.peak_bytes for each in own) / 1e9:.2f}",
        ]
        for contender, own in rounds.items()
    ]
    print_table(name, ["", "seconds", "range", "speed, fastest peer = 1", "time, limit = 1", "peak GB"], rows)


def main() -> None:
    parser = arguments(__doc__, list(WORKLOADS))
    parser.add_argument("--without", nargs="+", default=[], metavar="CONTENDER", help='such as "Ray Data"')
    parser.add_argument("--peers-python", type=Path, help="default: an environment that is made under --work")
    options = parser.parse_args()
    with bench_with_server(options.work) as bench:
        python = options.peers_python or peers_python(bench.work)
        for name in options.only:
            workload, rounds = WORKLOADS[name](bench.work, options.scale), defaultdict(list)
            for number in range(options.rounds):
                for contender, result in one_round(bench, workload, python, options.without, number == 0).items():
                    rounds[contender].append(result)
            report(name, workload, rounds)


if __name__ == "__main__":
    main()
