"""The demo: the pipeline files in this folder, the data that they read, and what it shows of their results."""

import os
import shlex
import shutil
import sys
from importlib.resources import files
from pathlib import Path

import numpy as np

import batchloom
from batchloom.cli.demo import data
from batchloom.cli.display.terminal import print_error, print_table, say, text
from batchloom.cli.running import run_and_show
from batchloom.core.errors import CheckError, InputError
from batchloom.storage.pipeline_file import load_pipeline

_MARK = "# Written by `batchloom demo`. Change it as you like: the demo will not overwrite it.\n"
_FORECAST_ROWS = 7
_DEMOS = {
    "payments": (data.payments, "a table with rare classes, as balanced batches for 4 workers"),
    "weather": (data.weather, "hourly readings of three stations, as windows held out by time"),
    "reviews": (data.reviews, "counts of 20,000 words, scaled and kept sparse"),
    "sales": (data.sales, "daily sales of 80 series with holes, as windows for a week's forecast"),
    "retail": (data.retail, "wide sales, a calendar and weekly prices, as the M5 competition has them"),
    "cards": (data.cards, "raw card payments, joined and checked, with codes for embeddings"),
}


def show_demo(folder: str, tracked: bool) -> None:
    write_demo(folder)
    for name, (_, about) in _DEMOS.items():
        path = os.path.join(folder, f"{name}.toml")
        say(text(path, "bold"), f": {about}")
        run_and_show(path, {}, (), tracked)
        if name == "sales":
            _show_forecast(path)
        elif name == "cards":
            _show_bad_night(path, tracked)
        say()

    pipeline, store = (shlex.quote(os.path.join(folder, f"payments.{suffix}")) for suffix in ("toml", "zarr"))
    steps = {
        f"inspect {store}": "what was published",
        f"report {store}": "the same, with plots",
        f"run {pipeline} --set balance.batch_size=64": "only two stages run again",
    }
    if tracked:
        steps["ui"] = "these runs in the Prefect UI"
    say(text("Try next:", "bold"))
    for command, outcome in steps.items():
        say(f"  {_program()} {command:{max(map(len, steps))}}", text(f"  # {outcome}", "dim"))


def _program() -> str:
    """The command as the user can type it: `make demo` runs it from an environment that is not on the PATH."""
    if shutil.which("batchloom"):
        return "batchloom"
    return shlex.quote(sys.argv[0]) if sys.argv[0].endswith("batchloom") else f"{sys.executable} -m batchloom"


def write_demo(folder: str) -> None:
    """Write only what is absent, and only into a folder that is new, empty or from an earlier demo."""
    root = Path(folder)
    pipelines = {name: root / f"{name}.toml" for name in _DEMOS}
    is_ours = any(path.is_file() and path.read_bytes().startswith(_MARK.encode()) for path in pipelines.values())
    if root.exists() and not is_ours and (not root.is_dir() or any(root.iterdir())):
        raise InputError(f"{folder} holds something other than the demo, and is left as it is.\nGive a new folder.")
    (root / "data").mkdir(parents=True, exist_ok=True)
    for name, (generate, _) in _DEMOS.items():
        contents = {pipelines[name]: f"{_MARK}\n{(files(__name__) / f'{name}.toml').read_text('utf-8')}"}
        contents |= {root / "data" / file: content for file, content in generate(np.random.default_rng(0))}
        for path, content in contents.items():
            if not path.exists():
                path.write_text(content, encoding="utf-8")


def _show_forecast(path: str) -> None:
    store = batchloom.open(str(load_pipeline(path).output.path))
    batch, features = store.latest(), store.features or []
    if "sold" not in features or "future" not in batch:  # the file is the user's to change
        return
    last_week = batch["x"][:, -7:, features.index("sold")]
    frame = store.to_frame(batch, last_week[:, np.arange(batch["future"].shape[1]) % last_week.shape[1]])
    how = f"that repeats the last week, from data.latest() and data.to_frame(): {len(frame)} rows"
    say()
    say(text("A forecast ", "bold"), how)
    rows = [
        [str(round(cell) if isinstance(cell, float) else cell).removesuffix(" 00:00:00") for cell in row.values()]
        for row in frame.slice(0, _FORECAST_ROWS).to_pylist()
    ]
    print_table(frame.column_names, rows)


def _show_bad_night(path: str, tracked: bool) -> None:
    say()
    say(text("A bad night", "bold"), ": the next file has its amounts in cents")
    try:
        run_and_show(path, {"source.path": ["data/cards-*.csv", f"data/{data.BAD_NIGHT}"]}, (), tracked)
    except CheckError as error:
        print_error(str(error))
        say("That is [check] at work. Yesterday's version is still the latest.")
