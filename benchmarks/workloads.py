"""The jobs that batchloom and its peers are given."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from benchmarks import clicks as click_log
from benchmarks import everyday, generate, shards
from benchmarks.history import cards
from benchmarks.shards import Figures


@dataclass(frozen=True)
class Workload:
    source: Path
    settings: dict[str, Any]
    """Of the pipeline, by dotted key."""
    peers: dict[str, list[object]]
    """Each one's script, and its arguments after the source and the output."""
    figures: Callable[[Path, str], Figures]
    """From a contender's output folder and what it printed."""
    tolerance: float
    """Tight where the job has one answer; where rows are drawn at random, a few times the sampling error."""
    afterwards: list[object] = field(default_factory=list)
    """A script that reads batchloom's store as part of the job, and its arguments after the store."""


def table(work: Path, scale: float) -> Workload:
    rows = int(8_000_000 * scale)
    peers = {"pandas + scikit-learn": "pandas", "Polars": "polars", "Dask DataFrame": "dask", "Ray Data": "ray"}
    return Workload(
        generate.table(work, rows),
        {"source.label": "label", "partition.workers": 4, "normalize.method": "standard"},
        {name: [f"table_{script}.py"] for name, script in peers.items()},
        lambda folder, _: shards.dense_figures(folder),
        tolerance=20 / rows**0.5,
    )


def clicks(work: Path, scale: float) -> Workload:
    rows = int(click_log.ROWS * scale)
    peers = {"Polars": ["clicks_polars.py"], "DuckDB": ["clicks_duckdb.py"]}
    return Workload(click_log.source(work, rows), click_log.SETTINGS, peers, click_log.figures, 30 / rows**0.5)


def undersampled(work: Path, scale: float) -> Workload:
    return _balanced(work, scale, {"balance.strategy": "undersample"}, batches=0)


def oversampled(work: Path, scale: float) -> Workload:
    batches = int(8_000_000 * scale) // (4 * 100)
    return _balanced(work, scale, {"balance.strategy": "oversample", "balance.batches": batches}, batches)


def _balanced(work: Path, scale: float, balance: dict[str, Any], batches: int) -> Workload:
    plain = table(work, scale)
    settings = plain.settings | {"holdout.test": 0.1, "balance.batch_size": 100} | balance
    peers = {"pandas + imbalanced-learn": ["balanced_imblearn.py", batches]}
    return Workload(plain.source, settings, peers, plain.figures, 3 * plain.tolerance)


def windows(work: Path, scale: float) -> Workload:
    wanted = max(1, round(1_000_000 * scale / 256)) * 256
    series = 20 * max(1, round(50 * scale))
    settings = {
        "source.series": "station",
        "source.time": "time",
        "source.target": "f0",
        "normalize.method": "standard",
    }
    return Workload(
        generate.series(work, max(int(20_000_000 * scale), 4000 * series), series),
        settings | {"window.length": 240, "window.step": 6, "window.horizon": 144},
        {"pandas + NumPy": ["windows_numpy.py", wanted]},
        lambda _, printed: json.loads(printed),
        tolerance=0.05 + 5 / wanted**0.5,
        afterwards=["read_windows.py", wanted],
    )


def sparse(work: Path, scale: float) -> Workload:
    width = max(100, int(10_000 * scale) * 100)
    settings = {"source.n_features": width, "partition.workers": 4, "normalize.method": "standard"}
    return Workload(
        generate.libsvm(work, int(2_000_000 * scale), width),
        settings | {"compress.threshold": 1e-11},
        {"scikit-learn + SciPy": ["sparse_sklearn.py", width]},
        lambda folder, _: shards.sparse_figures(folder),
        tolerance=1e-5,
    )


def files(work: Path, scale: float) -> Workload:
    return Workload(
        generate.small_files(work, max(20, int(5000 * scale))),
        {"source.label": "label"},
        {"pandas.read_csv of each": ["files_pandas.py"]},
        lambda folder, _: shards.dense_figures(folder),
        tolerance=1e-5,
    )


def payments(work: Path, scale: float) -> Workload:
    return _everyday(*everyday.payments(work, int(6_000_000 * scale)), "Polars", "payments_polars.py", 1e-3)


def sales(work: Path, scale: float) -> Workload:
    return _everyday(*everyday.sales(work, max(4, int(6000 * scale))), "Polars", "sales_polars.py", 0.02)


def robust(work: Path, scale: float) -> Workload:
    rows = int(5_000_000 * scale)
    return _everyday(*everyday.readings(work, rows), "Polars", "robust_polars.py", 20 / rows**0.5)


def events(work: Path, scale: float) -> Workload:
    return _everyday(*everyday.events(work, int(3_000_000 * scale)), "Polars", "events_polars.py", 1e-3)


def photos(work: Path, scale: float) -> Workload:
    return _everyday(*everyday.photos(work, max(8, int(4000 * scale))), "Pillow", "photos_pillow.py", 0.02)


def history(work: Path, scale: float) -> Workload:
    job = _everyday(*cards(work, int(5_500_000 * scale)), "Polars", "history_polars.py", 1e-5)
    return replace(job, peers=job.peers | {"DuckDB": ["history_duckdb.py"]})


def _everyday(source: Path, tables: dict[str, Any], peer: str, script: str, tolerance: float) -> Workload:
    # The source's keys are dotted, since its path is added to them. The peers write uncompressed.
    settings = {f"source.{key}": value for key, value in tables.pop("source").items()} | {"output.codec": "none"}
    return Workload(source, settings | tables, {peer: [script]}, everyday.figures, tolerance)


_EVERYDAY = (payments, sales, robust, events, photos, history)
WORKLOADS = {
    each.__name__: each for each in (*_EVERYDAY, table, clicks, undersampled, oversampled, windows, sparse, files)
}
