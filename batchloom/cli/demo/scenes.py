"""What the demo shows once a pipeline has run."""

from collections.abc import Callable

import numpy as np

import batchloom
from batchloom.cli.demo.data import BAD_NIGHT
from batchloom.cli.display.terminal import out, print_error, say, table, text
from batchloom.cli.running import run_and_show
from batchloom.storage.pipeline_file import load_pipeline

_ROWS_SHOWN = 7


def _forecast(path: str, tracked: bool) -> None:
    data = batchloom.open(str(load_pipeline(path).output.path))
    batch, features = data.latest(), data.features or []
    if "sold" not in features or "future" not in batch:  # the file is the user's to change
        return
    last_week = batch["x"][:, -7:, features.index("sold")]
    frame = data.to_frame(batch, last_week[:, np.arange(batch["future"].shape[1]) % last_week.shape[1]])
    say()
    say(
        text("A forecast", "bold"),
        f" that repeats the last week, from data.latest() and data.to_frame(): {len(frame)} rows",
    )
    shown = table(*frame.column_names)
    for row in frame.slice(0, _ROWS_SHOWN).to_pylist():
        shown.add_row(
            *(text(round(v) if isinstance(v, float) else str(v).removesuffix(" 00:00:00")) for v in row.values())
        )
    out.print(shown)


def _bad_night(path: str, tracked: bool) -> None:
    say()
    say(text("A bad night", "bold"), ": the next file has its amounts in cents")
    try:
        run_and_show(path, {"source.path": ["data/cards-*.csv", f"data/{BAD_NIGHT}"]}, (), tracked)
    except batchloom.CheckError as error:
        print_error(str(error))
        say("That is [check] at work. Yesterday's version is still the latest.")


SCENES: dict[str, Callable[[str, bool], None]] = {"sales": _forecast, "cards": _bad_night}
