"""Each compiled loop gives the bits of its twin in NumPy."""

import subprocess
import sys
from collections import Counter
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse

from batchloom.core.errors import InputError
from batchloom.core.kernels import moments
from batchloom.core.kernels.compiled import LOOPS, Loops, loops_allowed, machine_code
from batchloom.core.kernels.indexing import stable_order
from batchloom.core.kernels.resident import Resident, ResidentPieces
from batchloom.core.kernels.rows import Csr, to_arrays
from batchloom.core.kernels.stretches import stretches_of
from batchloom.core.preprocess.spelling import plain_numbers
from batchloom.core.tables.matrix import to_rows
from batchloom.core.transforms.transform import Transform
from batchloom.storage.sources.text import libsvm
from batchloom.tasks.context import Sizes
from tests.support import run, write_csv

RNG = np.random.default_rng(0)


def both_ways(loop, function):
    """What `function` gives with the loops, which is also what it gives without."""
    results, ran, run_loop = [], Counter(), LOOPS.run

    def counted(name, *arguments):
        result = run_loop(name, *arguments)
        ran[name] += result is not None
        return result

    for worth_bytes in (float("inf"), 0):
        assert not ran
        with mock.patch.multiple(LOOPS, worth_bytes=worth_bytes, run=counted), loops_allowed():
            results.append(function())
    assert ran[loop]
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
def test_columns_become_the_same_rows(dtype, shape):
    values = (RNG.standard_normal((shape[0] + 3, shape[1])) * 1000).astype(dtype)
    nulls = RNG.random(values.shape) < 0.01 * (dtype != "i8")
    table = pa.table({str(at): pa.array(values[:, at], mask=nulls[:, at]) for at in range(shape[1])}).slice(3)
    (rows,) = both_ways("to_rows", lambda: [to_rows(table)])
    np.testing.assert_array_equal(rows, np.where(nulls, np.nan, values)[3:])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("shape", [(256, 2), (5001, 1), (3333, 3), (5000, 64), (19, 700)])
@pytest.mark.parametrize("is_finite", [False, True])
def test_dense_statistics_are_the_same(dtype, shape, is_finite):
    values = np.nan_to_num(awkward(shape, dtype), posinf=1, neginf=2) if is_finite else awkward(shape, dtype)
    count, *_ = both_ways("measure", lambda: list(moments.finish(moments.measure_dense(values)).values()))
    np.testing.assert_array_equal(count, np.isfinite(values).sum(axis=0))


@pytest.mark.parametrize(("dtype", "wider"), [("f4", "f4"), ("f4", "f8"), ("f8", "f8"), ("u1", "f4"), ("i8", "f8")])
def test_columns_take_the_same_places(dtype, wider):
    values = awkward((700, 23), dtype) if dtype[0] == "f" else RNG.integers(0, 2**62, (700, 23)).astype(dtype)
    places, sources = np.array([0, *range(2, 21), 22]), np.array([22, *range(1, 20), 0])
    rows, ids = Resident([values[:300], values[300:]]), RNG.integers(0, 700, 900)

    def placed():
        rows.place(ids, stretches_of(places, sources), out := np.zeros((900, 24), wider))
        return [out]

    expected = np.zeros((900, 24), wider)
    expected[:, places] = values[ids][:, sources]
    np.testing.assert_array_equal(both_ways("gather_columns", placed)[0], expected)


@pytest.mark.parametrize("width", [4, 67, 300, 700])
@pytest.mark.parametrize("count", [131, 2999])
def test_a_matrix_in_pieces_has_the_statistics_and_the_scaled_rows_of_the_whole(width, count):
    parts = awkward((count, width - 1), "f4"), awkward((count, 1), "f8"), RNG.integers(0, 99, (count, 2), "i2")
    places, ids = np.split(RNG.permutation(width), [width - 2, width - 1]), RNG.integers(0, count, 500)
    stretches = [stretches_of(own, np.arange(len(own))) for own in places]
    whole = np.empty((count, width))
    for part, own in zip(parts, places, strict=True):
        whole[:, own] = part[:, : len(own)]
    pieces = list(zip(parts, stretches, strict=True))
    found = both_ways("measure", lambda: list(moments.measure_pieces(pieces, width).sums))
    np.testing.assert_array_equal(found, moments.measure_dense(whole).sums)

    transform = Transform("float32", *RNG.uniform(1, 2, (3, width)))
    rows = ResidentPieces([(Resident([part]), own) for part, own in pieces], whole.shape, whole.dtype)
    (scaled,) = both_ways("gather_scaled", lambda: [transform.gathered(rows, ids)])
    np.testing.assert_array_equal(scaled, transform(whole[ids]))


@pytest.mark.parametrize("decimal", [None, ","])
def test_the_same_texts_are_plain_numbers(decimal):
    texts = [
        "".join(RNG.choice(list("0012345678999" + RNG.choice(["", ".", ",", "-.,e+ /:"])), size))
        for size in RNG.integers(0, 18, 9000)
    ]
    texts = [RNG.choice(["", "-"]) + text for text in texts] + ["-0", "0", "-", ".", "0.", "-.5", "\u0661", "1\n", None]
    in_full = (RNG.standard_normal(3000) * 10.0 ** RNG.integers(-6, 16, 3000)).tolist()
    texts += [
        each.replace(".", decimal or ".") for each in (*map(repr, in_full), "9.9999999999999999", "0." + "0" * 22)
    ]
    column = pa.array(["9", *texts]).slice(1)
    numbers, _ = both_ways("read_plain", lambda: list(map(np.asarray, plain_numbers(column, decimal))))
    plain = np.flatnonzero(~np.isnan(numbers))
    assert 4000 < len(plain) < 9000
    assert numbers[plain].tolist() == [float(texts[at].replace(",", ".")) for at in plain]


@pytest.mark.parametrize("width", [40, 2**40])
def test_sparse_statistics_are_the_same(width):
    tiles = [
        Csr(awkward(3000, "f8"), RNG.integers(0, 10, 3000) * 3 + np.arange(3000) % 3, np.arange(1001) * 3, width)
        for _ in range(3)
    ]
    both_ways("tally", lambda: list(moments.finish(moments.measure_sparse(tiles, width)).values()))


@pytest.mark.parametrize(("dtype", "shape"), [("u1", (3,)), ("f4", ()), ("f8", (2, 300))])
def test_rows_are_taken_from_uneven_blocks(dtype, shape):
    values = RNG.integers(0, 256, (900, *shape)).astype(dtype)
    rows, ids = Resident(np.split(values, [0, 1, 2, 2, 500, 900])), np.append(RNG.integers(0, 900, 2000), [0, 899])
    (taken,) = both_ways("gather", lambda: [rows(ids)])
    np.testing.assert_array_equal(taken, values[ids])


@pytest.mark.parametrize("outside", [-1, 10])
def test_a_row_that_is_not_there_is_refused_and_not_read(outside):
    with pytest.raises(IndexError):
        Resident([np.zeros((10, 2))]).addresses(np.array([3, outside]))


@pytest.mark.parametrize(("raw", "dtype"), [("f4", "float32"), ("f8", "float32"), ("f4", "float64")])
@pytest.mark.parametrize("fills", [False, True])
def test_rows_are_filled_and_scaled_alike(raw, dtype, fills):
    values, ids = awkward((500, 4, 13), raw), RNG.integers(0, 500, 800)
    center, scale, fill = RNG.random((3, 13)) + 0.1
    transform = Transform(dtype, center, scale, fill if fills else None)
    (rows,) = both_ways("gather_scaled", lambda: [transform.gathered(Resident(np.split(values, [77])), ids)])
    filled = np.where(np.isnan(values) & fills, fill, values.astype(np.float64))
    np.testing.assert_array_equal(rows, ((filled - center) / scale).astype(dtype)[ids])


@pytest.mark.parametrize("threshold", [None, 0.0, 0.7])
@pytest.mark.parametrize("columns", [None, np.array([1, 2, 5, 6, 7, 8, 9, 12])])
@pytest.mark.parametrize("missing", [0, 0.01])
def test_sparse_rows_are_scaled_and_thinned_alike(threshold, columns, missing):
    width = 8 if columns is None else 20
    matrix = scipy.sparse.random_array((300, width), density=0.2, format="csr", rng=RNG)
    data = np.where(RNG.random(matrix.nnz) < missing, np.nan, matrix.data.round(1))
    rows = Csr(data, matrix.indices, matrix.indptr.astype(np.int64), width)
    transform = Transform("float32", np.zeros(8), RNG.random(8) + 0.5, RNG.random(8), columns, threshold)
    kept, *_ = both_ways("scale_entries", lambda: to_arrays(transform(rows)))
    assert (len(kept) == len(data)) == (threshold is None)


@pytest.mark.usefixtures("with_and_without_loops")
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
        monkeypatch.setattr(LOOPS, "worth_bytes", worth_bytes)
        tables |= {"source": {"path": path, "on_missing": "mean"}, "run": {"threads": threads, "memory": memory}}
        versions.append(run(tmp_path / str(len(versions)), Sizes(100_000, 6_000), **tables).arrays())
    assert versions[0] == versions[1] == versions[2]


def _finds_a_row(loops):
    found, numbers = np.zeros(1, np.int64), np.array([0, 5, 100])
    return loops.run("locate", np.array([3]), 1, numbers, 8, numbers[1:], numbers[2:], 4, found) == 0 and found == 112


def test_a_loop_is_compiled_once_wherever_it_can_be_kept_and_again_if_it_is_damaged(tmp_path, monkeypatch):
    (tmp_path / "file").touch()  # nothing can be written below it, even by root
    monkeypatch.setattr(machine_code, "folders", lambda: [tmp_path / "file/installed", tmp_path / "home"])
    monkeypatch.setattr(machine_code, "_compile", compiling := mock.Mock(wraps=machine_code._compile))
    assert all(_finds_a_row(Loops()) for _ in range(2))
    assert compiling.call_count == 1

    (kept,) = (tmp_path / "home").iterdir()
    kept.write_bytes(kept.read_bytes()[:-9])
    assert _finds_a_row(Loops())
    assert compiling.call_count == 2

    monkeypatch.setattr(machine_code, "folders", lambda: [tmp_path / "file/installed", tmp_path / "file/home"])
    assert _finds_a_row(Loops())


def test_where_no_loop_can_be_had_numpy_does_the_work(monkeypatch):
    monkeypatch.setattr(machine_code, "entry_point", mock.Mock(side_effect=OSError("no executable memory")))
    monkeypatch.setattr(LOOPS, "_loaded", {})
    monkeypatch.setattr(LOOPS, "worth_bytes", 0)
    transform = Transform("float32", np.ones(1), np.full(1, 2.0))
    with loops_allowed():
        assert transform.gathered(Resident([np.array([[3.0], [7.0]])]), np.array([1, 0])).tolist() == [[3], [1]]
    assert machine_code.entry_point.called


_SMALL_RUN_AND_LARGE_READ = """
import sys, numpy, batchloom
from batchloom.core.kernels.compiled import LOOPS

pipeline = {"source": {"path": "x.csv"}, "normalize": {}, "output": {"path": "out.zarr"}}
batchloom.run(pipeline, tracked=False)
assert "dask" not in sys.modules
LOOPS.worth_bytes = 0
data = batchloom.open("out.zarr")
assert sum(len(batch["x"]) for batch in data.loader("train", batch_size=50)) == 150
assert len(data.transform({"a": numpy.arange(300.0), "b": numpy.ones(300)})) == 300
assert not {"numba", "llvmlite"} & set(sys.modules)
"""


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
def test_keys_are_put_in_the_same_order(keys):
    (order,) = both_ways("sort_by_digit", lambda: [stable_order(keys)])
    np.testing.assert_array_equal(order, np.argsort(keys, kind="stable"))
