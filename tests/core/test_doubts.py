import re
from pathlib import Path

import pytest

from batchloom import InputError, Pipeline
from batchloom.core.doubts import DOUBTS, WARNINGS, Remark, stop_on_doubts
from tests.support import run, write_csv

ROOT = Path(__file__).parents[2]


@pytest.fixture
def leaking(tmp_path):
    for name in ("a.csv", "b.csv"):
        write_csv(tmp_path / name, x=range(10), y=[0, 1] * 5)
    return {"source": {"path": tmp_path / "a.csv", "label": "y"}, "holdout": {"test": {"path": tmp_path / "b.csv"}}}


def test_a_doubt_stops_the_run_and_gives_the_line_that_accepts_it(tmp_path, leaking):
    with pytest.raises(InputError, match=r'(?s)b\.csv has the same content.*accept = \["gaps", "shared-rows"\]'):
        run(tmp_path, accept=["gaps"], **leaking)
    assert not (tmp_path / "out.zarr").exists()


def test_accepting_computes_nothing_twice_and_a_cached_stage_still_doubts(tmp_path, leaking):
    with pytest.raises(InputError):
        run(tmp_path, **leaking)
    published = run(tmp_path, accept=["shared-rows"], **leaking)
    assert (published.warnings, published.attrs["warnings"]) == ("", [])
    assert {"ingest", "catalog"}.isdisjoint(published.computed)
    with pytest.raises(InputError, match="shared-rows"):
        run(tmp_path, **leaking)


def test_accept_quiets_a_warning(tmp_path):
    write_csv(tmp_path / "a.csv", x=[1, 2, "oops", 4])
    source = {"path": tmp_path / "a.csv", "on_bad_row": "skip"}
    assert "Skipped 1 bad row" in run(tmp_path, source=source).warnings
    assert run(tmp_path, accept="bad-rows", source=source).warnings == ""


def test_an_unknown_name_is_an_error():
    with pytest.raises(InputError, match='Did you mean "shared-rows"'):
        Pipeline(accept=["gaps", "shared-row"])


def test_a_doubt_of_a_thousand_files_stays_short():
    with pytest.raises(InputError, match="997 more") as caught:
        stop_on_doubts([Remark(DOUBTS[0], f"file {number}") for number in range(1000)], ())
    assert len(str(caught.value).splitlines()) == 5


def test_the_manual_has_every_name_and_the_source_raises_each():
    doubts, warnings = (ROOT / "docs/doubts.md").read_text().split("## Warnings")
    assert re.findall(r"^\| `(.*?)` \|", doubts, re.MULTILINE) == sorted(DOUBTS)
    assert re.findall(r"^\| `(.*?)` \|", warnings, re.MULTILINE) == sorted(WARNINGS)
    files = [path for folder in ("batchloom", "flows", "storage", "tasks") for path in (ROOT / folder).rglob("*.py")]
    source = "".join(path.read_text() for path in files if path != ROOT / "batchloom/core/doubts.py")
    assert [name for name in (*DOUBTS, *WARNINGS) if f'"{name}"' not in source] == []
