import datetime
import gzip
import itertools
import uuid
from decimal import Decimal
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

from batchloom import InputError
from batchloom.core.columns import matrix
from batchloom.storage import sources
from batchloom.storage.sources import parquet
from batchloom.tasks.context import Sizes
from tests import support
from tests.storage.sources.parsing import parse, refusal, saved, source_of, texts
from tests.support import run


def written(folder, **columns):
    pq.write_table(pa.table(columns), folder / "t.parquet")
    return folder / "t.parquet"


@pytest.mark.parametrize(
    ("columns", "x"),
    [
        ({"a": np.float32([1.1]), "b": np.float32([2])}, np.float32([[1.1, 2]])),
        ({"a": [2**62 + 1], "b": np.int8([2])}, np.int64([[2**62 + 1, 2]])),
        ({"a": [1, None]}, np.float64([[1], [np.nan]])),
        ({"a": [True, False]}, np.uint8([[1], [0]])),
        ({"a": np.float16([1.5])}, np.float32([[1.5]])),
        ({"a": np.float32([1.5]), "b": [2**30 + 1]}, np.float64([[1.5, 2**30 + 1]])),
        ({"a": [Decimal("0.1"), None]}, np.float64([[0.1], [np.nan]])),
        ({"a": ["1.5", "NA"], "b": [None, None]}, np.float64([[1.5, np.nan], [np.nan, np.nan]])),
    ],
)
def test_values_keep_their_precision(tmp_path, columns, x):
    np.testing.assert_array_equal(parse(written(tmp_path, **columns)).x, x, strict=True)


def test_a_marker_is_found_in_float32(tmp_path):
    assert np.isnan(parse(written(tmp_path, a=np.float32([-999.9])), missing=[-999.9]).x).all()


def test_a_list_is_a_feature_for_each_item(tmp_path):
    parsed = parse(written(tmp_path, id=[7, 8, 9], emb=[None, [1.0, 2], [3, None]], last=[4, 5, 6]), block_bytes=1)
    assert parsed.layout.numbers == ("id", "emb[0]", "emb[1]", "last")
    np.testing.assert_array_equal(parsed.x, [[7, np.nan, np.nan, 4], [8, 1, 2, 5], [9, 3, np.nan, 6]])


def test_the_length_of_lists_is_found_after_many_nulls(tmp_path):
    parsed = parse(written(tmp_path, emb=[None] * 600 + [[1.0, 2]]), block_bytes=4000)
    assert parsed.x[-1].tolist() == [1, 2]


def test_a_list_of_another_length_is_a_bad_row(tmp_path):
    path = written(tmp_path, emb=[[1, 2], [3], [4, 5]])
    assert 't.parquet, row 2, column "emb": the list does not hold 2 numbers' in refusal(path)
    assert parse(path, on_bad_row="skip").x[[0, 2]].tolist() == [[1, 2], [4, 5]]


@pytest.mark.parametrize("stored", [lambda x: x.tolist(), pa.FixedShapeTensorArray.from_numpy_ndarray])
def test_images_keep_their_shape(tmp_path, stored):
    images = np.arange(60).reshape(5, 3, 4)
    parsed = parse(written(tmp_path, image=stored(images), kind=list("abcab")), label="kind")
    np.testing.assert_array_equal(parsed.x, images)


def test_hive_folders_are_columns(tmp_path):
    frame = pd.DataFrame({"v": [1.0, 2, 3], "year": [2024, 2024, 2025], "city": ["a/b", "c d", None]})
    frame.to_parquet(tmp_path / "x=1", partition_cols=["year", "city"])
    parsed = parse(tmp_path / "x=1", label="city")
    assert parsed.layout.numbers == ("v", "year")
    assert (parsed.x.tolist(), parsed.labels) == ([[1, 2024], [2, 2024], [3, 2025]], ["a/b", "c d", None])


def test_a_frame_from_pandas_keeps_its_types_and_not_its_index(tmp_path):
    times = pd.to_datetime(["2024-03-31 01:30", "2024-03-31 03:30"]).tz_localize("Europe/Berlin")
    frame = pd.DataFrame({"v": [1, 2], "t": times, "c": pd.Categorical(["b", None], ["a", "b"])}, index=[9, 4])
    frame.assign(id=[2**53, 2**53 + 1], kind=[1.0, np.nan]).to_parquet(tmp_path / "t.parquet", index=True)
    parsed = parse(tmp_path / "t.parquet", time="t", categorical="c", series="id", label="kind")
    (block,) = parsed.blocks
    assert parsed.layout.columns == ("v", "c")
    assert block.times[parsed.layout.time_key]["iso"].tolist() == [
        datetime.datetime(2024, 3, 31, hour, 30) for hour in (0, 1)
    ]
    assert (texts(block.texts["c"]), parsed.labels) == (["b", None], ["1", None])
    assert parsed.series == [str(2**53), str(2**53 + 1)]


@pytest.mark.parametrize("column", [["x"], [datetime.date(2024, 1, 1)], [{"a": 1}], [b"\xff"], [["x"]]])
def test_a_feature_of_another_type_is_refused_and_can_be_ignored(tmp_path, column):
    path = written(tmp_path, a=[1], b=column)
    assert 'column "b" holds' in refusal(path)
    assert parse(path, ignore="b").x.tolist() == [[1]]


def test_a_large_row_group_is_never_held_whole(tmp_path):
    x = np.random.default_rng(0).random((8, 1_000_000))
    path = written(tmp_path, **dict(zip("abcdefgh", x, strict=True)))
    source, before = source_of(path), pa.total_allocated_bytes()
    (part,) = sources.scan(*sources.find_inputs(source), source, 1 << 20).parts
    assert max(pa.total_allocated_bytes() - before for _ in part()) < x.nbytes * 0.6


@pytest.mark.slow
def test_rows_of_50_000_columns_are_read(tmp_path):
    x = np.random.default_rng(0).random((3, 50_000), np.float32)
    path = written(tmp_path, **{f"gene{number}": column for number, column in enumerate(x.T)})
    np.testing.assert_array_equal(parse(path, block_bytes=1 << 24).x, x, strict=True)


@pytest.mark.parametrize("block_bytes", [50_000, 10**7])
@pytest.mark.slow
def test_a_very_wide_table_is_read_in_strips_to_the_same_rows(tmp_path, block_bytes):
    x = np.random.default_rng(0).integers(0, 2, (57, 2100)).astype(np.float64)
    x[:, 3::7] *= 0.1
    x[40, 2000], x[50, 6] = np.nan, -9
    columns = {f"f{number}": pa.array(own, from_pandas=True) for number, own in enumerate(x.T)}
    columns |= {"f1": pa.array(x[:, 1] > 0), "f2000": columns["f2000"].cast(pa.int8())}
    labels = [f"class{row % 5}" for row in range(57)]
    pq.write_table(pa.table({"kind": labels, **columns, "y": np.arange(57)}), tmp_path / "t.parquet", row_group_size=23)

    with mock.patch.object(parquet, "rows_by_strips", wraps=parquet.rows_by_strips) as by_strips:
        parsed = parse(tmp_path / "t.parquet", block_bytes, label="kind", target="y", missing=[-9])

    assert by_strips.called
    np.testing.assert_array_equal(parsed.x, np.where(x == -9, np.nan, x), strict=True)
    assert (parsed.labels, parsed.target.ravel().tolist()) == (labels, list(range(57)))
    assert 'row 41, column "f2000": a value is missing' in refusal(
        tmp_path / "t.parquet", block_bytes=block_bytes, label="kind", on_missing="error"
    )


def test_columns_of_one_name_are_told_apart(tmp_path):
    columns = [[1, 2], ["x", "y"], [3, 4], ["u", "v"], [5, 6]]
    pq.write_table(pa.table(columns, names=["a", "k", "a", "k", "b"]), tmp_path / "t.parquet")
    parsed = parse(tmp_path / "t.parquet", label="k.1", ignore=["k", "a"])
    assert (parsed.layout.numbers, parsed.x.tolist(), parsed.labels) == (("a.1", "b"), [[3, 5], [4, 6]], ["u", "v"])


def test_a_uuid_is_a_series_as_it_is_written(tmp_path):
    ids = [uuid.UUID(int=2**127 + 255), None, uuid.UUID(int=7)]
    path = written(tmp_path, v=[1, 2, 3], id=pa.array([each and each.bytes for each in ids], pa.uuid()))
    assert parse(path, series="id", block_bytes=20).series == [each and str(each) for each in ids]


@pytest.mark.parametrize("other", [[[1], [2, 3, 4, 5, 6]], [[1, 2], [3, 4], [5, 6]], [[1, 2, 3, 4, 5, 6]]])
@pytest.mark.parametrize("block_bytes", [1, 10_000])
def test_nested_lists_of_another_shape_are_a_bad_row_whatever_their_total(tmp_path, other, block_bytes):
    usual = [[1, 2, 3], [4, 5, 6]]
    path = written(tmp_path, image=[usual, other, usual])
    assert 'row 2, column "image": the nested lists do not have the shape (2, 3)' in refusal(path)
    parsed = parse(path, block_bytes, on_bad_row="skip")
    assert ([row for row, *_ in parsed.skipped], parsed.x[[0, 2]].tolist()) == ([1], [usual, usual])


def test_ragged_lists_are_refused_in_new_rows_too():
    _, bad = matrix.list_rows(pa.array([[[1, 2], [3, 4]], [[1], [2, 3, 4]], None]), 4)
    assert bad.tolist() == [False, True, False]


@pytest.mark.parametrize("permutation", list(itertools.permutations(range(3))))
def test_a_tensor_is_read_in_the_order_that_its_permutation_gives(tmp_path, permutation):
    stored = np.arange(48).reshape(2, 2, 3, 4)
    kind = pa.fixed_shape_tensor(pa.int64(), (2, 3, 4), permutation=permutation)
    column = pa.ExtensionArray.from_storage(kind, pa.array(stored.reshape(2, -1).tolist(), kind.storage_type))
    meant = [example.transpose(permutation) for example in stored]
    np.testing.assert_array_equal(parse(written(tmp_path, image=column)).x, meant)


@pytest.mark.parametrize("empty_rows", [1, 600])
def test_an_empty_first_list_does_not_make_the_column_vanish(tmp_path, empty_rows):
    path = written(tmp_path, v=range(empty_rows + 1), emb=[[]] * empty_rows + [[1.0, 2]])
    assert 'row 1, column "emb": the list does not hold 2 numbers' in refusal(path)


def test_a_file_with_only_null_lists_is_not_said_to_lack_the_column(tmp_path):
    pq.write_table(pa.table({"v": [1], "emb": [[1.0, 2]]}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"v": [2], "emb": pa.nulls(1, pa.list_(pa.float64()))}), tmp_path / "2.parquet")
    with pytest.raises(InputError, match=r"only nulls or empty lists in \S+2\.parquet"):
        support.run(tmp_path, source={"path": tmp_path / "*.parquet"})


def test_null_lists_of_a_fixed_size_are_missing_values(tmp_path):
    rows = pa.table({"v": [1], "emb": pa.nulls(1, pa.list_(pa.float32(), 2))})
    pq.write_table(rows, tmp_path / "t.parquet")
    np.testing.assert_array_equal(parse(tmp_path / "t.parquet").x, [[1, np.nan, np.nan]])


@pytest.mark.parametrize("short_rows", [0, 1000])
@pytest.mark.parametrize("stored", [lambda column: column, pa.Array.dictionary_encode])
def test_long_text_counts_towards_a_block(tmp_path, short_rows, stored):
    labels = ["x"] * short_rows + ["a" * 1000, "b" * 1000] * 10_000
    parsed = parse(written(tmp_path, v=np.arange(len(labels)), kind=stored(pa.array(labels))), 1 << 20, label="kind")
    assert parsed.labels == labels
    assert max(sum(map(len, texts(block.texts[parsed.layout.label]))) for block in parsed.blocks) < 1.2 * (1 << 20)


def test_a_packed_file_is_not_called_damaged(tmp_path):
    path = saved(tmp_path, gzip.compress(written(tmp_path, a=[1]).read_bytes()), "t.parquet.gz")
    assert "Unpack it first" in refusal(path)


def test_categories_that_a_file_holds_as_codes_are_only_those_of_the_rows(tmp_path):
    shops = ["b", " a", None, "a", "", "c"] * 200 + ["late"]
    pq.write_table(pa.table({"shop": shops, "user": list(map(str, range(1201)))}), tmp_path / "a.parquet", 700)
    with_unused = pa.DictionaryArray.from_arrays(pa.array([2, 1, 3], pa.int32()), ["unused", "b", "c", "b"])
    pq.write_table(pa.table({"shop": with_unused, "user": ["1", "2", "3"]}), tmp_path / "b.parquet")
    source = {"path": tmp_path / "*.parquet", "ignore": "user"}
    published = run(tmp_path, Sizes(block_bytes=3000), source=source, columns={"shop": {"encode": "codes"}})
    codes = {"a": 2, " a": 2, "b": 3, "c": 4, "late": 5, "": 0, None: 0}
    assert published["train/0/codes"][:, 0].tolist() == [codes[shop] for shop in [*shops, "c", "b", "b"]]


def sampled(path, cells):
    source = source_of(path)
    return parquet.sample(next(iter(sources.find_inputs(source))), source, cells)


def test_a_sample_is_the_first_rows_of_every_column(tmp_path):
    columns = {f"c{at}": np.arange(2000) * at if at % 3 else list(map(str, range(at, at + 2000))) for at in range(21)}
    assert sampled(written(tmp_path, **columns), cells=21 * 500).equals(pa.table(columns).slice(0, 512))
    assert sampled(written(tmp_path, a=pa.array([], pa.int64())), cells=100) is None


def test_a_sample_of_many_columns_does_not_hold_a_page_of_each(tmp_path):
    values = np.random.default_rng(0).random(20_000)
    path = written(tmp_path, **{f"c{at}": values for at in range(100)})
    held, batches = [], parquet._batches

    def watched(*arguments):
        for table in batches(*arguments):
            held.append(pa.total_allocated_bytes())
            yield table

    before = pa.total_allocated_bytes()
    with mock.patch.object(parquet, "_batches", watched):
        assert sampled(path, cells=100).shape == (256, 100)
    assert max(held) - before < 100 * values.nbytes / 2


def test_a_sample_that_long_texts_cut_short_still_shows_the_length_of_late_lists(tmp_path):
    columns = {"note": ["x" * 40_000] * 700} | {f"c{at}": np.arange(700) for at in range(30)}
    sample = sampled(written(tmp_path, **columns, late=[None] * 600 + [[1.0, 2.0]] * 100), cells=1 << 16)
    assert len(sample) < 600
    assert matrix.list_shape(sample["late"]) == (2,)


def test_a_far_date_that_spark_wrote_stays_as_it_is(tmp_path):
    times = [datetime.datetime(2024, 1, 2), datetime.datetime(9999, 12, 31)]
    pq.write_table(
        pa.table({"at": times, "v": [1, 2]}),
        tmp_path / "t.parquet",
        use_deprecated_int96_timestamps=True,
        store_schema=False,
    )
    source = source_of(tmp_path / "t.parquet")
    assert parquet.sample(sources.find_inputs(source)[0], source)["at"].to_pylist() == times


def test_hugging_faces_minus_one_is_no_label(tmp_path):
    metadata = {"huggingface": '{"info": {"features": {"label": {"_type": "ClassLabel"}}}}'}
    pq.write_table(pa.table({"v": [-1, 2], "label": [-1, 0]}, metadata=metadata), tmp_path / "t.parquet")
    parsed = parse(tmp_path / "t.parquet", label="label")
    assert (parsed.x.tolist(), parsed.labels) == ([[-1], [2]], [None, "0"])


class Array2D(pa.ExtensionType):
    def __init__(self):
        super().__init__(pa.list_(pa.list_(pa.int64())), "tests.Array2D")

    def __arrow_ext_serialize__(self):
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage, serialized):
        return cls()


@pytest.mark.parametrize(("name", "write"), [("t.parquet", pq.write_table), ("t.arrow", feather.write_feather)])
def test_a_type_that_a_library_has_registered_is_read_as_it_is_stored(tmp_path, name, write):
    rows = [[[1, 2], [3, 4]], [[5, 6], [7, 8]]]
    write(pa.table({"image": Array2D().wrap_array(pa.array(rows))}), tmp_path / name)
    pa.register_extension_type(Array2D())
    try:
        assert parse(tmp_path / name).x.tolist() == rows
    finally:
        pa.unregister_extension_type("tests.Array2D")
