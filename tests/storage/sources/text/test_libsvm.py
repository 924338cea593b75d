import random
import re

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from tests.storage.sources.parsing import parse, refusal, saved, texts


def test_a_file_of_many_steps_reads_as_in_scikit_learn(tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=(3000, 60)) * (random.random((3000, 60)) < 0.3)
    dump_svmlight_file(x, random.normal(size=3000), str(tmp_path / "t"), comment="a note", query_id=range(3000))
    expected, targets = load_svmlight_file(tmp_path / "t", zero_based=True)
    parsed = parse(tmp_path / "t", target=0, block_bytes=1 << 24)
    np.testing.assert_array_equal(parsed.blocks[0].x.to_scipy().toarray(), expected.toarray())
    np.testing.assert_array_equal(parsed.target[:, 0], targets)
    assert parsed.layout.label is None


def test_comments_queries_zeros_and_any_order_are_taken(tmp_path):
    content = "# made by hand\n+1 qid:3 7:0.5 2:1e1 # 9:9\r\n\n1\n-1\t3:0  1099511627776:-2 "
    parsed = parse(saved(tmp_path, content, "t.txt"), block_bytes=1000)
    assert [list(row.items()) for row in parsed.entries] == [[(2, 10), (7, 0.5)], [], [(2**40, -2)]]
    assert parsed.labels == ["+1", "1", "-1"]
    assert (parsed.blocks[0].x.width, parsed.blocks[0].uses_index_zero) == (2**40 + 1, False)


def test_index_zero_counts_even_with_the_value_zero(tmp_path):
    assert parse(saved(tmp_path, "1 0:0 2:1\n", "t.svm")).blocks[0].uses_index_zero


@pytest.mark.parametrize(
    "line",
    ["1 2:x", "1 2:", "1 :2", "1 2", "1 2:3:4", "1 -2:1", "1 1.5:1", "1 0x2:1", "1 2:1 2:3", "2:1 3:1", "1,2 3:1"],
)
def test_a_bad_line_is_named_or_skipped(tmp_path, line):
    path = saved(tmp_path, f"1 1:1\n\n{line}\n0 2:2\n", "t.svm")
    assert "t.svm, line 3: " in refusal(path)
    parsed = parse(path, on_bad_row="skip")
    assert [skipped[:2] for skipped in parsed.skipped] == [(1, 3)]
    assert (parsed.entries, parsed.labels) == ([{1: 1}, {}, {2: 2}], ["1", None, "0"])


def test_only_the_first_field_can_be_the_label(tmp_path):
    assert "first field" in refusal(saved(tmp_path, "1 1:1\n", "t.svm"), label="kind")


def plain_loop(line):
    """The label and the entries, or None for a bad line."""
    label, *words = line.split()
    entries = {}
    for word in words:
        index, _, value = word.partition(":")
        try:
            if not index.isdigit() or int(index) in entries or int(index) >= 2**63 - 1:
                return None
            entries[int(index)] = float(value)
        except ValueError:
            return None
    return (
        None
        if ":" in label or "," in label
        else (label, {k: np.nan if np.isinf(v) else v for k, v in sorted(entries.items()) if v})
    )


def test_any_text_reads_as_in_a_plain_loop(tmp_path):
    splinters = [*"0129::.-+ex,  \t\n\r#", *[" 3:1", " 12:-0.5", " 5:1e3", "\n1", "\n-1 "] * 3, "9" * 10]
    rows = []
    for rng in map(random.Random, range(150)):
        content = "".join(rng.choices(splinters, k=rng.randint(0, 30)))
        lines = [(number, line.partition("#")[0]) for number, line in enumerate(re.split("\r\n|\r|\n", content), 1)]
        expected = {number: plain_loop(line) for number, line in lines if line.strip()}
        parsed = parse(saved(tmp_path, content, "t.svm"), on_bad_row="skip", block_bytes=rng.choice([4, 1000]))
        assert [line for _, line, _ in parsed.skipped] == [number for number, row in expected.items() if row is None]
        found = list(zip(parsed.labels, parsed.entries, strict=True))
        np.testing.assert_equal(found, [row or (None, {}) for row in expected.values()], content)
        rows += expected.values()
    assert min(rows.count(None), sum(bool(row and row[1]) for row in rows)) > len(rows) / 10


@pytest.mark.parametrize("block_bytes", [8, 1000])
def test_the_query_may_be_the_series_and_be_carried(tmp_path, block_bytes):
    path = saved(tmp_path, "# qid:9\n2 qid:10 1:1\r\n\n qid:5\n1 qid:10 # qid:8\n0\tqid:007 2:1", "t.svm")
    parsed = parse(path, series="qid", carry=["qid"], block_bytes=block_bytes)
    assert parsed.series == [text for block in parsed.blocks for text in texts(block.texts["qid"])] == ["10", "10", "7"]
    assert parsed.entries == [{1: 1}, {}, {2: 1}]


def test_a_line_without_the_query_that_is_asked_for_is_a_bad_row(tmp_path):
    path = saved(tmp_path, "1 qid:1 1:1\n0 1:1\n", "t.svm")
    assert "line 2: the line has no query" in refusal(path, series="qid")
    assert 'only "qid"' in refusal(path, series="user")


@pytest.mark.parametrize(("end", "doubts"), [("0.54", 1), ("0.54321", 0), ("0.54\n", 0)])
def test_a_file_that_is_cut_inside_its_last_value_is_a_doubt(tmp_path, end, doubts):
    parsed = parse(saved(tmp_path, "1 1:0.12345\n" * 9 + f"0 2:{end}", "t.svm"), 10_000)
    assert list(parsed.doubts) == ["cut-file"] * doubts


@pytest.mark.parametrize(("last", "is_cut"), [("1", True), ("12 3:1", False), ("12 3:99", False)])
def test_a_file_that_is_cut_inside_its_last_label_is_a_doubt(tmp_path, last, is_cut):
    assert ("cut-file" in parse(saved(tmp_path, "12 3:100\n" * 9 + last, "t.libsvm"), 10_000).doubts) == is_cut
