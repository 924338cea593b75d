"""Many small files share entries of the cache, which must change nothing but the cost."""

import random
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

import batchloom
from batchloom.storage import sources
from batchloom.tasks.source import survey
from tests import support
from tests.storage.sources.parsing import Parsed, saved, source_of
from tests.storage.sources.text.test_fuzzing import damaged

FILES = 300


def rows_of(number):
    return "".join(f"{number},{number + row / 8},{'ab'[row % 2]}\n" for row in range(4))


@pytest.fixture
def folder(tmp_path):
    for number in range(FILES):
        saved(tmp_path, "file,v,label\n" + rows_of(number), f"in/{number}.csv")
    return tmp_path


def pipeline(folder, **source):
    source = {"path": folder / "in", "label": "label", **source}
    return {"source": source, "output": {"path": folder / "out.zarr"}, "run": {"cache": folder / "cache"}}


def run(folder, **source):
    return batchloom.run(pipeline(folder, **source), tracked=False)


def stored(folder):
    batches = batchloom.open(folder / "out.zarr").loader("train", batch_size=1000, shuffle=False)
    return np.concatenate([batch["x"] for batch in batches])


def test_the_rows_keep_their_order_among_empty_large_and_other_files(folder):
    saved(folder, "file,v,label\n", "in/3.csv")
    saved(folder, "file,v,label\n" + rows_of(50) * 2000, "in/50.csv")
    saved(folder, "label;v;file\na;0,5;70\n", "in/70.csv")
    saved(folder, '{"file": 90, "v": 1.5, "label": "b"}\n', "in/90a.jsonl")
    expected = {number: [[number, number + row / 8] for row in range(4)] for number in range(FILES)}
    expected |= {3: [], 50: expected[50] * 2000, 70: [[70, 0.5]], 90: [*expected[90], [90, 1.5]]}
    assert any("3.csv has no rows" in warning for warning in run(folder).warnings)
    assert stored(folder).tolist() == [row for rows in expected.values() for row in rows]
    assert {stage.state for stage in run(folder).stages} == {"cached"}


def test_the_cache_takes_less_of_the_disk_than_the_files(folder):
    run(folder)
    taken = {name: sum(path.stat().st_blocks for path in (folder / name).rglob("*")) for name in ("in", "cache")}
    assert taken["cache"] < taken["in"]


def test_a_changed_file_costs_only_its_neighbours_and_only_its_rows_are_new(folder, monkeypatch):
    monkeypatch.setattr(survey, "_USUAL_BUNDLE", 8)
    run(folder)
    saved(folder, "file,v,label\n-1,-1,a\n" + rows_of(150), "in/150.csv")
    result = run(folder)
    assert 0 < result.stages[0].blocks - result.stages[0].blocks_reused < result.stages[0].blocks / 4
    assert result.change.new_rows.rows == 1
    assert stored(folder)[600].tolist() == [-1, -1]


def test_a_bad_row_is_named_by_its_own_file_and_line(folder):
    saved(folder, "file,v,label\n1,2,a\n1,2x,a\n" + rows_of(0) * 3, "in/222.csv")
    with pytest.raises(batchloom.InputError, match=r'222\.csv, line 3, column "v"'):
        run(folder)
    assert any("222.csv, line 3" in warning for warning in run(folder, on_bad_row="skip").warnings)


def test_a_damaged_bundle_is_parsed_again(folder):
    run(folder)
    expected, pack = stored(folder), next((folder / "cache/ingest").rglob("c.0"))
    pack.write_bytes(b"\x01" * pack.stat().st_size)
    result = batchloom.run(pipeline(folder) | {"normalize": {"method": "maxabs"}}, tracked=False)
    assert any("is being mended" in warning for warning in result.warnings)
    np.testing.assert_allclose(stored(folder), expected / expected.max(axis=0), rtol=1e-6)


@pytest.mark.slow
def test_a_file_that_changes_after_it_was_hashed_is_not_cached_under_that_hash(folder, monkeypatch):
    scan_each, edits = sources.scan_each, ["file,v,label\n-1,-1,a\n"]

    def after_an_edit(*arguments):
        with suppress(IndexError):
            saved(folder, edits.pop(), "in/0.csv")
        return scan_each(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(sources, "scan_each", after_an_edit)
        run(folder)
    assert stored(folder)[0].tolist() == [-1, -1]
    saved(folder, "file,v,label\n" + rows_of(0), "in/0.csv")
    run(folder)
    assert stored(folder)[0].tolist() == [0, 0]


def test_a_file_that_is_changed_for_its_parsing_and_put_back_is_read_again(folder, monkeypatch):
    scan_each, edits = sources.scan_each, ["file,v,label\n-1,-1,a\n"]

    def during_an_edit(inputs, *arguments):
        if edits and inputs[0].name.endswith("/0.csv"):
            saved(folder, edits.pop(), "in/0.csv")
            scans = [
                replace(scan, parts=[list(part()).copy for part in scan.parts])
                for scan in scan_each(inputs, *arguments)
            ]
            saved(folder, "file,v,label\n" + rows_of(0), "in/0.csv")
            return iter(scans)
        return scan_each(inputs, *arguments)

    monkeypatch.setattr(sources, "scan_each", during_an_edit)
    run(folder)
    assert (edits, stored(folder)[0].tolist()) == ([], [0, 0])


def outcome(scans):
    """Of all the files, and how many rows each has."""
    rows, blocks, layouts = [], [], set()
    try:
        for scan in scans:
            blocks += (own := [block for part in scan.parts for block in part()])
            rows.append(scan.shared_rows or sum(map(len, own)))
            layouts |= {scan.layout} if rows[-1] else set()
    except batchloom.InputError as error:
        return rows, str(error)
    if len(layouts) > 1:
        return rows, layouts
    parsed = Parsed(*layouts, blocks, 0)
    return rows, layouts, str(parsed.x.tolist()), parsed.labels, parsed.warnings, parsed.skipped


@pytest.mark.slow
@pytest.mark.parametrize(
    ("header", "rows"),
    [
        (b"a,b,kind\n", b'1,2.5,x\n3,4.5,"y, z"\n5,6.5,x\n7,8.5,y\n'),
        (b"a;b;kind\r\n", b"1;2,5;x\r\n3;4,125;y\r\n5;6;x\r\n"),
        (b"kind\ta\tb\n", b"x\t1\t2.5\ny\t3\t4.25\nx\t5\t6.75\n"),
        (b"a b kind\n", b"1  2.5 x\n3 4.5 y\n5 6.5 x\n"),
    ],
)
def test_a_file_is_read_beside_others_as_it_is_alone(tmp_path, header, rows):
    for seed in range(150):
        rng = random.Random(seed)
        paths = [saved(tmp_path, header + own, f"{at}.csv") for at, own in enumerate([rows, damaged(rows, rng), rows])]
        source = source_of(paths, label="kind", on_bad_row=rng.choice(["skip", "error"]))
        inputs = sources.find_inputs(source)
        alone = outcome(sources.scan(input, source) for input in inputs)
        assert outcome(sources.scan_each(inputs, source)) == alone, seed


def test_a_row_of_a_shared_block_is_told_with_its_own_file_and_line(tmp_path):
    for at in range(250):
        (tmp_path / f"{at:03}.csv").write_text(f"a,b\n1,2\n{int(at != 137)},2\n")
    tables = {"source": {"path": tmp_path / "*.csv"}, "preprocess": [{"derive": {"c": "ln(a)"}}]}
    with pytest.raises(batchloom.InputError, match=r"137\.csv, line 3"):
        support.run(tmp_path / "stopped", **tables)
    tables["source"]["on_bad_row"] = "skip"
    made = support.run(tmp_path / "skipped", **tables)
    assert [(row["file"][-7:], row["line"], row["row"]) for row in made.attrs["skipped"]] == [("137.csv", 3, 275)]
    assert [source["rows"] for source in made.attrs["sources"]] == [2] * 250
    assert made.stages["ingest"].blocks < 50


def test_files_share_blocks_also_where_the_entries_read_all_their_numbers(tmp_path):
    for at in range(250):
        (tmp_path / f"{at:03}.csv").write_text(f"a,b\n1,2\n{at},2.5\n")
    made = support.run(tmp_path / "run", source={"path": tmp_path / "*.csv"}, preprocess=[{"derive": {"c": "a * b"}}])
    assert made.x()[:, 2].tolist() == [value for at in range(250) for value in (2, 2.5 * at)]
    assert made.stages["ingest"].blocks < 50
