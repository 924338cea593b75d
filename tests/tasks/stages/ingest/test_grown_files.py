"""A text file that has grown is parsed only where it is new, and gives what a fresh cache gives."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from batchloom.tasks.source.survey import Sizes
from tests.support import run

SMALL = Sizes(block_bytes=40_000)
ROWS = 30_000  # more than the head from which the dialect is told
LINES = {
    "in.csv": lambda row: f"{row},{row % 7}.5,k{row % 3}\n",
    "in.libsvm": lambda row: f"{row % 3} 1:{row} {row % 5 + 2}:1\n",
}


def grow(path, start, stop):
    with open(path, "a") as file:
        file.writelines(map(LINES[path.name], range(start, stop)))
    return {"path": path} | ({"label": 2} if path.suffix == ".csv" else {})


def parsed(published):
    return published.stages["ingest"].blocks - published.stages["ingest"].blocks_reused


@pytest.mark.parametrize(("name", "tables"), [("in.csv", {}), ("in.csv", {"window": {"length": 2}}), ("in.libsvm", {})])
@pytest.mark.slow
def test_a_grown_file_is_parsed_only_at_its_end(tmp_path, name, tables):
    first = run(tmp_path, SMALL, source=grow(tmp_path / name, 0, ROWS), **tables)
    source = grow(tmp_path / name, ROWS, ROWS + 100)
    second = run(tmp_path, SMALL, source=source, **tables)
    assert parsed(first) > 8
    assert parsed(second) <= 2
    assert second.arrays() == run(tmp_path / "fresh", SMALL, source=source, **tables).arrays()


@pytest.mark.slow
def test_another_process_knows_the_same_parts(tmp_path):
    script = (
        "import json, pathlib, sys; from tests.support import run\n"
        "from tests.tasks.stages.ingest.test_grown_files import *\n"
        "print(parsed(run(pathlib.Path(sys.argv[1]), SMALL, source=json.loads(sys.argv[2]))))"
    )
    source = grow(tmp_path / "in.csv", 0, ROWS) | {"missing": ["?", "-"], "on_bad_row": "skip", "delimiter": ","}
    run(tmp_path, SMALL, source=source)
    grow(tmp_path / "in.csv", ROWS, ROWS + 100)
    command = [sys.executable, "-c", script, tmp_path, json.dumps(source, default=str)]
    assert int(subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": "7"})) <= 2


def test_an_edit_inside_a_grown_file_is_read(tmp_path):
    path = tmp_path / "in.csv"
    run(tmp_path, SMALL, source=grow(path, 0, ROWS))
    path.write_text(path.read_text().replace("\n20000,", "\n99999,"))
    assert run(tmp_path, SMALL, source=grow(path, ROWS, ROWS + 1)).x()[20_000, 0] == 99_999


def test_a_line_that_was_cut_short_is_read_whole_once_it_is_finished(tmp_path):
    path = tmp_path / "in.libsvm"
    source = grow(path, 0, ROWS)
    path.write_text(path.read_text() + "1 1:12")
    run(tmp_path, SMALL, source=source)
    path.write_text(path.read_text() + "34\n")
    assert run(tmp_path, SMALL, source=source).x()[-1, 0] == 1234


def test_a_damaged_part_is_parsed_again_and_not_carried_over(tmp_path):
    run(tmp_path, SMALL, source=grow(tmp_path / "in.csv", 0, ROWS))
    (chunk,) = tmp_path.glob(".batchloom/ingest/*/2/c.0")
    chunk.write_bytes(b"\xff" + chunk.read_bytes()[1:])
    second = run(tmp_path, SMALL, source=grow(tmp_path / "in.csv", ROWS, ROWS + 1))
    assert (second.warnings, second.x()[:, 0].tolist()) == ("", list(range(ROWS + 1)))


def test_other_settings_and_force_take_no_part_over(tmp_path):
    source = grow(tmp_path / "in.csv", 0, ROWS)
    run(tmp_path, SMALL, source=source)
    grow(tmp_path / "in.csv", ROWS, ROWS + 1)
    marked = run(tmp_path, SMALL, source=source | {"missing": "0.5"})
    assert np.flatnonzero(np.isnan(marked.x()[:, 1])).tolist() == list(range(0, ROWS + 1, 7))
    grow(tmp_path / "in.csv", ROWS + 1, ROWS + 2)
    assert run(tmp_path, SMALL, force=["ingest"], source=source).stages["ingest"].blocks_reused == 0
