"""The demo: the pipeline files in this folder, and the data that they read."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import numpy as np

from batchloom.cli.demo import data
from batchloom.core.errors import InputError

_MARK = "# Written by `batchloom demo`. Change it as you like: the demo will not overwrite it.\n"


@dataclass(frozen=True)
class Demo:
    about: str
    files: Callable[[np.random.Generator], data.Files]


DEMOS = {
    "payments": Demo("a table with rare classes, as balanced batches for 4 workers", data.payments),
    "weather": Demo("hourly readings of three stations, as windows held out by time", data.weather),
    "reviews": Demo("counts of 20,000 words, scaled and kept sparse", data.reviews),
    "sales": Demo("daily sales of 80 series with holes, as windows for a week's forecast", data.sales),
    "retail": Demo("wide sales, a calendar and weekly prices, as the M5 competition has them", data.retail),
    "cards": Demo("raw card payments, joined and checked, with codes for embeddings", data.cards),
}


def write_demo(folder: str) -> None:
    """Only what is absent is written, and only into a folder that is new, empty or the demo's own."""
    root = Path(folder)
    if root.exists() and not (root.is_dir() and (_is_ours(root) or not any(root.iterdir()))):
        raise InputError(f"{folder} holds something other than the demo, and is left as it is.\nGive a new folder.")
    (root / "data").mkdir(parents=True, exist_ok=True)
    for name, demo in DEMOS.items():
        _write_if_absent(root / f"{name}.toml", f"{_MARK}\n{(files(__name__) / f'{name}.toml').read_text('utf-8')}")
        for file, content in demo.files(np.random.default_rng(0)):
            _write_if_absent(root / "data" / file, content)


def _is_ours(root: Path) -> bool:
    pipelines = (root / f"{name}.toml" for name in DEMOS)
    return any(path.is_file() and path.read_bytes().startswith(_MARK.encode()) for path in pipelines)


def _write_if_absent(path: Path, content: str) -> None:
    if not path.exists():
        path.write_text(content, encoding="utf-8")
