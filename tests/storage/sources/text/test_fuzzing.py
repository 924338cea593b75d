"""Damaged input ends in a result or an `InputError`. `FUZZ_ROUNDS=100000` makes a long campaign of it."""

import io
import os
import random
import zipfile
from contextlib import suppress
from functools import cache

import pyarrow as pa
import pytest

from batchloom import InputError
from batchloom.core.columns.blocks import Layout
from batchloom.core.columns.columns import to_block
from batchloom.core.settings import Source
from batchloom.storage import sources
from batchloom.storage.sources.text import delimited
from tests.storage.sources.parsing import as_workbook, parse_source, saved, source_of, zipped

ROUNDS = range(int(os.environ.get("FUZZ_ROUNDS", "150")))
SPLINTERS = [
    *(bytes([byte]) for byte in b'"""\\\\,,;;\t\t|  \r\n\n\n#%$.-+:/019eaTZ()\0\x10\x11\x1a\x1f\xff\xe9'),
    *(text.encode() for text in ("€", "猫", "\u0663", "\u2212", "\u00a0", "\ufeff", "\u0130", "\u212a", "sep=", "NA")),
    *(text.encode() for text in ("\uff11", "\uff0e", "\uff05", "²", "kg", "(1)", "5%")),
    *(b"\r\n", b'""', b",,\n", b"Total", b"qid:", b"nan", b"inf", b"0x", b"1e999", b"9" * 20, b"# ", b" pm"),
    *(b"{", b"}", b"[", b"]", b"'", b"?", b"@", b"null", b"\\ud800", b"[]", b"{}", b"<", b">"),
]
TABLES = [
    b'a,b,kind\n1,2.5,x\n3,4.5,"y, z"\n5,6.5,x\n7,8.5,"y\nz"\n',
    b"Title\n\na;b;kind\r\ns;kg;\r\n1.234,5;2 %;x\r\n3,5;4 %;y\r\n;;\r\n5;6 %;x",
    b"# one, two\n#\n# a b kind\n1  2 x\n3\t4 y\n5 6 x\n",
    b'a\tb\tkind\n2024-01-01\t$1,234.00\t"a \\"b\\""\n2024-01-02\t$5.00\t5" c\n',
    b"a\n1\n\n2,5\n3\n",
    "a;b;kind\n$;km/h;\n(1.50);2;x\n4;\uff13;y\n5%;(1);x\u00a0z\n;;\nTotal;4;\n".encode(),
    b"kind,a,b\n(1),(2),(3)\nx,1,2\ny,3,4\nx,5,6\nTotal,9,12",
    b",a,a\n,x,y\nkind,,\n0,1,2,\n1,3,4,\n",
]
TABLE_SETTINGS = [
    *({"label": column} for column in ("kind", 0, 2)),
    *({"delimiter": mark} for mark in (",", " ", "::", "€", "\\")),
    *({"header": True}, {"header_rows": 2}, {"header_rows": 3}, {"skip_rows": 1}, {"time": 0}, {"decimal": ","}),
    *({"quoting": False}, {"escape": "\\"}, {"encoding": "utf-8"}, {"encoding": "utf-16"}, {"missing": ["-", 1]}),
    *[{"on_bad_row": "skip"}] * 5,
]
DATES = [
    *(b"2024-03-25T17:07:09.123+02:00", b"25.03.24 15:07", b"3/25/2024, 3:07:09 PM", b"Mon, 25 Mar 2024 15:07:09 GMT"),
    *(b"March 25th, 68", b"20240325", b"2024Q2", b"1711379229.5", b"2024 366", b"0000-01-01", b"9999-12-31 24:00"),
]
FORMATS = [None, None, None, "day-first", "year-first", "unix", "unix-ms", "counter", "%Y %j", "%d.%m.%y %H:%M", "%z%f"]
LINES = b"+1 qid:1 1:0.5 7:1e3 # note\n-1 qid:2 3:-2\n\n0.5 qid:2 2:1 1:4\r\n"
LINE_SETTINGS = [{"target": 0}, {"series": "qid"}, {"carry": "qid"}, {"on_missing": "error"}, {"on_bad_row": "skip"}]
ARFF = (
    b"% note\n@relation r\n@attribute a real\n@attribute 'b c' {1,2,30}\n@attribute kind {x, 'y, z'}\n@data\n"
    b"1,2,x\n{0 3, 2 'y, z'}\n?,30,'y, z' % note\n4 1 x"
)
JSON = [
    b'{"a": 1, "m": {"b": 2.5}, "e": [1, 2], "kind": "x"}\n{"a": "3", "m": null, "e": [3, 4], "kind": "y\\"}"}\n',
    b'[\n{"a": 1, "e": [[1], [2]], "kind": "x"},\n{"a": 2, "e": [[3], [4]], "kind": 7}\n]',
    b'{"count": 2, "data": [{"a": 1, "kind": "x"}, {"a": 2, "kind": "y"}]}',
    b'{"a": {"0": 1, "1": 3}, "kind": {"0": "x", "1": "y"}}',
    b'{"columns": ["a", "kind"], "data": [[1, "x"], [2, "y"]]}',
    b'[["a", "kind"], [1, "x"], [2, "y"]]',
]
RECORD_SETTINGS = [{"label": "kind"}, {"label": "kind"}, {"features": ["a"]}, {"on_bad_row": "skip"}, {"target": "a"}]


def damaged(text, rng):
    for _ in range(rng.choice([0, 1, 1, 2, 3, 8])):
        start = rng.randint(0, len(text))
        stop = start + rng.choice([0, 0, 0, 1, 1, 5, len(text) // 2])
        text = text[:start] + rng.choice([*SPLINTERS, b"", b"", text[start:stop] * 3]) + text[stop:]
    return text


def some_of(settings, rng):
    return {key: value for setting in rng.sample(settings, rng.randint(0, 3)) for key, value in setting.items()}


def read_table(folder, rng):
    table = rng.choice(TABLES)
    settings = ({"label": 2} if b"b" in table else {}) | some_of(TABLE_SETTINGS, rng)
    source = source_of(saved(folder, damaged(table, rng)), **settings)
    [input] = sources.find_inputs(source)
    input.settings["rows_are_steps"] = rng.random() < 0.3
    with suppress(InputError):
        delimited.sample(input, source)
    for part in sources.scan(input, source, rng.choice([5, 1000])).parts:
        list(part())


def read_dates(folder, rng):
    time_format = rng.choice(FORMATS)
    if time_format and rng.random() < 0.3:
        time_format = damaged(time_format.encode(), rng).decode(errors="replace")
    names = rng.choice([["t"], ["t"], ["t"], ["date", "time"], ["year", "doy"]])
    like = rng.choice(DATES)
    columns = [[damaged(like, rng).decode(errors="replace") for _ in range(3)] for _ in names]
    source = Source(time=names, time_format=time_format, on_bad_row=rng.choice(["skip", "error"]))
    to_block(pa.table(columns, names=names), Layout(time=source.time), source)


def read_libsvm(folder, rng):
    path = saved(folder, damaged(LINES, rng), "data.svm")
    parse_source(source_of(path, **some_of(LINE_SETTINGS, rng)), rng.choice([5, 1000]))


def read_arff(folder, rng):
    settings = {"label": "kind", "ignore": [1]} | some_of(RECORD_SETTINGS, rng)
    parse_source(source_of(saved(folder, damaged(ARFF, rng), "data.arff"), **settings), rng.choice([5, 1000]))


def read_json(folder, rng):
    path = saved(folder, damaged(rng.choice(JSON), rng), rng.choice(["data.json", "data.json", "data.jsonl"]))
    parse_source(source_of(path, **some_of(RECORD_SETTINGS, rng)), rng.choice([5, 1000]))


@cache
def workbook_members():
    def fill(book, sheet):
        sheet.merge_range(1, 2, 2, 2, "x")
        return [["a", "b", "kind"], [1, "=A2*2"], [2, "=A3*2"]]

    with zipfile.ZipFile(io.BytesIO(as_workbook(Data=fill, More=[["a", "b", "kind"], [3, 4, "y"]]))) as archive:
        return {name: archive.read(name) for name in archive.namelist() if "theme" not in name}


def read_workbook(folder, rng):
    members = workbook_members()
    name = rng.choice([name for name in members if name.startswith("xl/")])
    path = saved(folder, zipped(members | {name: damaged(members[name], rng)}), "data.xlsx")
    parse_source(source_of(path, **some_of(RECORD_SETTINGS, rng)), 1000)


@pytest.mark.parametrize("read", [read_table, read_dates, read_libsvm, read_arff, read_json, read_workbook])
@pytest.mark.slow
def test_damaged_input_raises_nothing_but_input_errors(tmp_path, read):
    for seed in ROUNDS:
        try:
            with suppress(InputError):
                read(tmp_path, random.Random(seed))
        except Exception as error:
            error.add_note(f"with the seed {seed}")
            raise
