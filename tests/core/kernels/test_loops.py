"""The steps that every row goes through. Each compiled loop gives the bits of its twin."""

import os
import shutil
import subprocess
import sys
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse

from batchloom.core.columns.blocks import Block, Coded
from batchloom.core.columns.hashes import row_hashes
from batchloom.core.columns.matrix import to_rows
from batchloom.core.errors import InputError
from batchloom.core.kernels import loops, moments
from batchloom.core.kernels.compiler import COMPILER
from batchloom.core.kernels.indexing import stable_order
from batchloom.core.kernels.resident import Resident
from batchloom.core.kernels.rows import Csr
from batchloom.core.transforms.transform import Transform
from batchloom.storage.sources.text import libsvm
from batchloom.tasks.context import Sizes
from tests.support import run, write_csv

RNG = np.random.default_rng(0)


def both_ways(loop, function):
    """What `function` gives with the loops, which is also what it gives without."""
    results = []
    with mock.patch.object(loops, loop, wraps=getattr(loops, loop)) as compiled:
        for worth_bytes in (float("inf"), 0):
            assert not compiled.called
            with mock.patch.object(COMPILER, "worth_bytes", worth_bytes):
                results.append(function())
    assert compiled.called
    bits = [[(each.dtype, each.shape, each.tobytes()) for each in arrays] for arrays in results]
    assert bits[0] == bits[1]
    return results[1]


def awkward(shape, dtype):
    values = (RNG.standard_normal(shape) * 10.0 ** RNG.integers(-8, 8, shape)).astype(dtype)
    odd = RNG.random(shape) < 0.05
    values[odd] = RNG.choice([np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-44], odd.sum())
    return values


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
@pytest.mark.parametrize("shape", [(256, 1), (300, 7), (1001, 8), (700, 21)])
def test_columns_become_rows(dtype, shape):
    values = (RNG.standard_normal((shape[0] + 3, shape[1])) * 1000).astype(dtype)
    nulls = RNG.random(values.shape) < 0.01 * (dtype != "i8")
    table = pa.table({str(at): pa.array(values[:, at], mask=nulls[:, at]) for at in range(shape[1])}).slice(3)
    np.testing.assert_array_equal(to_rows(table), np.where(nulls, np.nan, values)[3:])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("shape", [(3000, 1), (2500, 7), (300, 600)])
def test_dense_numbers_are_hashed_and_measured_the_same(dtype, shape):
    for values in (awkward(shape, dtype), -awkward(shape, dtype), RNG.standard_normal(shape).astype(dtype) + 1000):
        both_ways("hash_rows", lambda values=values: [row_hashes(Block(values))])
        both_ways("measure", lambda values=values: list(moments.finish(moments.measure_dense(values)).values()))


@pytest.mark.parametrize(("raw", "result"), [("f4", "float32"), ("f8", "float32"), ("f8", "float64")])
@pytest.mark.parametrize("fill", [None, np.array([1.5, np.nan, -2])])
def test_dense_numbers_are_scaled_the_same(raw, result, fill):
    values = np.nan_to_num(-awkward((30_000, 3), raw), nan=-np.nan, posinf=1, neginf=-1)
    values[-1] = np.inf
    for center in (None, np.array([0.1, -3, 1e-9])):
        transform = Transform(result, center, np.array([0.3, 7, 1]), fill, may_compile=True)
        both_ways("scale", lambda transform=transform: [transform(values)])


@pytest.mark.parametrize("loop", ["hash_texts", "hash_cells"])
def test_texts_are_hashed_the_same(loop):
    texts = pa.array(["", "7", "007", "-1.5", *("aé" * n + "x" * (n % 2) for n in range(1, 14))])
    cells = Coded(RNG.integers(-1, len(texts), 500).astype(np.int32), texts)
    both_ways(loop, lambda: [row_hashes(Block(np.empty((500, 0)), texts={"shop": cells}))])


def test_sparse_rows_are_hashed_the_same():
    rows = Csr(awkward(3000, "f8"), RNG.integers(0, 2**31, 3000, np.int32), np.array([0, 0, 7, 7, 3000]), 2**31)
    both_ways("hash_entries", lambda: [row_hashes(Block(rows))])


@pytest.mark.parametrize("width", [40, 2**40])
def test_sparse_statistics_are_the_same(width):
    tiles = [
        Csr(awkward(3000, "f8"), RNG.integers(0, 10, 3000) * 3 + np.arange(3000) % 3, np.arange(1001) * 3, width)
        for _ in range(3)
    ]
    both_ways("tally", lambda: list(moments.finish(moments.measure_sparse(tiles, width)).values()))


@pytest.mark.parametrize(
    ("dtype", "shape"), [("u1", (3,)), ("f4", ()), ("f8", (2, 300)), ("f8", (3000,)), ("U3", ()), ("?", (0,))]
)
def test_rows_are_taken_from_uneven_blocks(dtype, shape):
    values = RNG.integers(0, 256, (900, *shape)).astype(dtype)
    rows, ids = (
        Resident([own.copy() for own in np.split(values, [0, 1, 2, 2, 500, 900])]),
        np.append(RNG.integers(0, 900, 2000), [0, 899]),
    )
    np.testing.assert_array_equal(rows(ids), values[ids], strict=True)


def test_runs_of_entries_are_taken_alike():
    values = RNG.random(900)
    entries = Resident([own.copy() for own in np.split(values, [2, 2, 500])])
    firsts, lengths = np.array([500, 0, 7, 899, 7]), np.array([400, 2, 90, 1, 1])
    (taken,) = both_ways("copy_runs", lambda: [entries.runs(firsts, lengths)])
    assert taken.tolist() == [each for at, size in zip(firsts, lengths, strict=True) for each in values[at : at + size]]


@pytest.mark.parametrize("outside", [-1, 10])
def test_a_row_that_is_not_there_is_refused_and_not_read(outside):
    with pytest.raises(IndexError):
        Resident([np.zeros((10, 2))])(np.array([3, outside]))


@pytest.mark.parametrize(("raw", "dtype"), [("f4", "float32"), ("f8", "float32"), ("f4", "float64")])
@pytest.mark.parametrize("fills", [False, True])
def test_rows_are_filled_and_scaled_in_float64(raw, dtype, fills):
    values, ids = awkward((500, 4, 13), raw), RNG.integers(0, 500, 800)
    center, scale, fill = RNG.random((3, 13)) + 0.1
    transform = Transform(dtype, center, scale, fill if fills else None)
    rows = transform(values[ids])
    filled = np.where(np.isnan(values) & fills, fill, values.astype(np.float64))
    np.testing.assert_array_equal(rows, ((filled - center) / scale).astype(dtype)[ids])


@pytest.mark.parametrize("threshold", [None, 0.0, 0.7])
@pytest.mark.parametrize("columns", [None, np.array([1, 2, 5, 6, 7, 8, 9, 12])])
@pytest.mark.parametrize("missing", [0, 0.01])
def test_sparse_rows_are_scaled_and_thinned(threshold, columns, missing):
    width = 8 if columns is None else 20
    matrix = scipy.sparse.random_array((300, width), density=0.2, format="csr", rng=RNG)
    data = np.where(RNG.random(matrix.nnz) < missing, np.nan, matrix.data.round(1))
    rows = Csr(data, matrix.indices, matrix.indptr.astype(np.int64), width)
    transform = Transform("float32", np.zeros(8), RNG.random(8) + 0.5, RNG.random(8), columns, threshold)
    kept = transform(rows).data
    assert (len(kept) == len(data)) == (threshold is None)


def test_a_value_that_overflows_is_named():
    with pytest.raises(InputError, match=r"feature 1 is scaled to 1e\+300"):
        Transform("float32", np.zeros(2), np.ones(2))(np.array([[1.0, 1e300]]))


def _libsvm_rows(text):
    try:
        rows = libsvm._parse(text, 1)
    except ValueError:
        return []
    return [np.array(rows.labels.to_pylist()), rows.lines, rows.sizes, rows.indices, rows.values]


def test_libsvm_values_are_rounded_as_python_rounds_them():
    values = (RNG.standard_normal(3000) * 10.0 ** RNG.integers(-6, 17, 3000)).tolist()
    words = [format(value, RNG.choice(["", ".0f", ".3f", ".9f", ".15g", ".16g", "+.4e"])) for value in values]
    words += ["-0", "5.", ".5", "9007199254740992", "9007199254740993", "0." + "0" * 30 + "1", "1" * 40]
    text = "".join(f"1 7:{word}\n" for word in words).encode()
    assert libsvm._split_by_a_loop(text) is not None
    *_, found = both_ways("read_libsvm", lambda: _libsvm_rows(text))
    assert found.tobytes() == np.array(list(map(float, words))).tobytes()


@pytest.mark.slow
def test_mistyped_libsvm_is_read_or_refused_alike():
    sound, typos = b"+1 3:0.25 10:-7\r\n\n-1\t1:1e-3 4:12.5 \rcat\n0 9:1 2:3", b" \t\r\n\0:,.-+eEx0(n9"
    refused = 0
    for _ in range(2000):
        text = bytearray(sound)
        for at in RNG.integers(0, len(sound), 2):
            text[at : at + RNG.integers(0, 2)] = RNG.choice(list(typos), RNG.integers(0, 2)).tolist()
        refused += not both_ways("read_libsvm", lambda text=text: _libsvm_rows(bytes(text)))
    assert 200 < refused < 1800


@pytest.mark.parametrize("kind", ["table", "sparse", "windows"])
@pytest.mark.slow
def test_loops_threads_and_budget_change_no_bit_of_a_version(tmp_path, monkeypatch, kind):
    values, tables = awkward((3000, 9), "f4"), {"normalize": {}, "shuffle": {}, "partition": {"workers": 2}}
    values[np.isinf(values)] = 1
    if kind == "sparse":
        lines = (" ".join(["1", *(f"{at}:{value:.4f}" for at, value in enumerate(row, 1))]) for row in values)
        (path := tmp_path / "x.libsvm").write_text("\n".join(lines))
    else:
        path = write_csv(tmp_path / "x.csv", **{f"x{at}": own for at, own in enumerate(values.T)})
        tables |= {"window": {"length": 3, "materialize": True}} if kind == "windows" else {}
    versions = []
    for worth_bytes, threads, memory in ((float("inf"), 1, "1GB"), (0, 3, "1GB"), (0, 2, "60kB")):
        monkeypatch.setattr(COMPILER, "worth_bytes", worth_bytes)
        tables |= {"source": {"path": path, "on_missing": "mean"}, "run": {"threads": threads, "memory": memory}}
        versions.append(run(tmp_path / str(len(versions)), Sizes(100_000, 6_000), **tables).arrays())
    assert versions[0] == versions[1] == versions[2]


_WITH_A_LOOP = """
import numpy, loops
out = numpy.zeros(2, "u1")
loops.copy_runs(numpy.arange(9, dtype="u1"), numpy.array([7]), numpy.array([2]), out)
assert out.tolist() == [7, 8]
"""


@pytest.mark.slow
def test_the_loops_work_where_nothing_can_be_written(tmp_path):
    shutil.copy(loops.__file__, tmp_path)
    (blocked := tmp_path / "__pycache__").touch()  # nothing can be written below a file, even by root
    places = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    subprocess.run([sys.executable, "-c", _WITH_A_LOOP], cwd=tmp_path, env=os.environ | places, check=True)


_SMALL_RUN_AND_LARGE_READ = """
import sys, numpy, batchloom
from batchloom.core.kernels.compiler import COMPILER

pipeline = {"source": {"path": "x.csv"}, "normalize": {}, "output": {"path": "out.zarr"}}
batchloom.run(pipeline, tracked=False)
assert "dask" not in sys.modules
COMPILER.worth_bytes = 0
data = batchloom.open("out.zarr")
assert sum(len(batch["x"]) for batch in data.loader("train", batch_size=50)) == 150
assert len(data.transform({"a": numpy.arange(300.0), "b": numpy.ones(300)})) == 300
assert not {"numba", "llvmlite"} & set(sys.modules)
"""


@pytest.mark.slow
def test_neither_a_small_run_nor_any_reading_of_a_store_loads_a_compiler(tmp_path):
    write_csv(tmp_path / "x.csv", a=np.arange(150), b=np.arange(150) % 7)
    subprocess.run([sys.executable, "-c", _SMALL_RUN_AND_LARGE_READ], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    "keys",
    [
        RNG.integers(0, 2**64, 100_000, np.uint64),
        RNG.integers(0, 5000, 100_000).astype(np.int16),
        RNG.integers(0, 50, 100_000) << 56 | RNG.integers(0, 900, 100_000),
    ],
    ids=["random", "repeated", "alike but for their low bits"],
)
def test_keys_are_put_in_a_stable_order(keys):
    order = stable_order(keys)
    np.testing.assert_array_equal(order, np.argsort(keys, kind="stable"))
