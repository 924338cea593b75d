"""The entries add columns to what `ingest` has parsed, and the rest is read where it lies."""

import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from batchloom import InputError
from batchloom.tasks.context import Sizes
from batchloom.tasks.engine.housekeeping import clean
from batchloom.tasks.mover import gathering
from tests.support import pipeline_in, run
from tests.support.servers import with_servers

SIZES = Sizes(block_bytes=12_000, chunk_bytes=2_000)
FLOATS, COUNTS = [f"f{at}" for at in range(8)], [f"n{at}" for at in range(4)]
ENTRIES = [{"derive": {"ratio": "f0 / (n0 + 1)", "f3": "-f3"}}, {"where": "f1 > -1"}]


def readings(rows=600):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame((rng.integers(-800, 800, (rows, 8)) / 256).astype(np.float32), columns=FLOATS)
    frame[COUNTS] = rng.integers(0, 200, (rows, 4), np.uint8)
    frame["f5"] = frame.f5.mask(rng.random(rows) < 0.05)
    frame["f6"] = frame.f6.mask(frame.f1 <= -1)  # missing only where the row is left out
    frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(rows), "D")
    return frame.assign(kind=rng.integers(0, 3, rows))


def saved(frame, folder, format):
    path = folder / f"rows.{format}"
    if format == "parquet":
        frame.to_parquet(path)
    else:
        frame.astype(dict.fromkeys(frame.select_dtypes("float32"), float)).to_csv(path, index=False)
    return path


def added(folder):
    return list(folder.glob(".batchloom/preprocess/**/c.*"))


@pytest.fixture
def tables(tmp_path):
    source = {"path": saved(readings(), tmp_path, "parquet"), "label": "kind", "ignore": "day"}
    return {"source": source, "preprocess": ENTRIES, "output": {"dtype": "float64"}}


@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_the_result_is_that_of_pandas_and_only_new_columns_are_written(tmp_path, format):
    features = ["f7", "ratio", *FLOATS[:7], *COUNTS[::-1]]
    source = {"path": saved(frame := readings(6000), tmp_path, format), "label": "kind", "features": features}
    made = run(tmp_path, source=source, preprocess=ENTRIES, output={"dtype": "float64"})
    frame = frame.assign(ratio=frame.f0.astype("f4" if format == "parquet" else "f8") / (frame.n0 + 1), f3=-frame.f3)
    assert_array_equal(made.x(), frame[frame.f1 > -1][features].to_numpy(float))
    assert made.attrs["missing"] == {"f5": frame[frame.f1 > -1].f5.isna().sum()}
    assert sum(path.stat().st_size for path in added(tmp_path)) < 20 * len(frame)


CASES = {
    "shuffled and scaled": {"partition": {"workers": 2}, "normalize": {}, "source": {"on_missing": "mean"}},
    "dropped": {"source": {"on_missing": "drop"}, "columns": {"f6": {"on_missing": "keep"}}, "balance": {}},
    "encoded": {
        "columns": {"n1": {"apply": "log1p"}, "f2": {"encode": "codes"}, "f5": {"flag_missing": True}},
        "source": {"carry": "f4", "weight": "n2"},
        "normalize": {"method": "robust"},
    },
    "windows": {
        "source": {"label": None, "target": "f7", "time": "day", "ignore": [], "on_missing": "forward"},
        "window": {"length": 2, "horizon": 1},
    },
    "resampled": {
        "source": {"label": None, "target": "f7", "time": "day", "ignore": []},
        "resample": {"every": "7d"},
        "window": {"length": 2, "horizon": 1},
    },
    "sparse": {"compress": {}},
}


@pytest.mark.parametrize("format", ["parquet", pytest.param("csv", marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_every_stage_gives_the_bits_that_it_gives_from_a_file_with_those_columns(tmp_path, tables, format, case):
    source = tables["source"] | {"path": saved(readings(), tmp_path, format)} | CASES[case].get("source", {})
    tables |= CASES[case] | {"source": {key: value for key, value in source.items() if value is not None}}
    made = run(tmp_path / "derived", SIZES, **tables | {"preprocess": [{"derive": {"sum": "f0 + f1", "f3": "-f3"}}]})
    saved(readings().assign(sum=lambda own: own.f0 + own.f1, f3=lambda own: -own.f3), tmp_path, format)
    plain = run(tmp_path / "plain", SIZES, **tables | {"preprocess": []})
    arrays = [each.arrays(but=("transform", "known/hashes", "known/keys")) for each in (made, plain)]
    assert (arrays[0], made.warnings) == (arrays[1], plain.warnings)


def test_mapped_files_give_the_same_rows(tmp_path, tables, monkeypatch):
    tables |= {"partition": {"workers": 2}, "normalize": {}}
    expected, mapped, map_object = run(tmp_path / "read", SIZES, **tables).arrays(), [], gathering.map_object
    monkeypatch.setattr(gathering, "map_object", lambda *each: mapped.append(each[0]) or map_object(*each))
    assert run(tmp_path / "mapped", SIZES, **tables).arrays() == expected
    assert any("/ingest/" in array.folder.location for array in mapped)


def test_blocks_that_have_other_types_give_the_same_rows(tmp_path, tables):
    frame = readings().astype({"f2": object})
    frame.loc[:199, "f2"] = None  # some blocks have no number there
    tables["source"]["path"] = saved(frame, tmp_path, "csv")
    tables["partition"] = {"workers": 2}
    expected = run(tmp_path / "whole", **tables).workers("x")
    assert_array_equal(np.vstack(run(tmp_path, SIZES, **tables).workers("x")), np.vstack(expected))


def test_numbers_that_turn_out_to_be_text_keep_their_spelling(tmp_path):
    codes = ["250.00", "250.0", "250", "-0", "1e3", "0.10"] * 50 + ["V45.1"]
    (path := tmp_path / "rows.csv").write_text("a,b,c,d,code\n" + "".join(f"1,2,3,4,{code}\n" for code in codes))
    source = {"path": path, "label": "kind", "ignore": "code"}
    made = run(tmp_path, Sizes(2000, 2000), source=source, preprocess=[{"derive": {"kind": "'c' || code"}}])
    assert [made.attrs["classes"][code] for code in made["train/0/label"]] == [f"c{code}" for code in codes]


def test_a_negative_zero_is_the_class_0_and_keeps_its_sign_as_a_feature(tmp_path):
    rows = zip(["1", "-0", "0", "1", "2"], ["1.5", "-0", "0", " -0", "2"], strict=True)
    (path := tmp_path / "rows.csv").write_text("kind,v,a,b,c\n" + "".join(f"{kind},{v},1,2,3\n" for kind, v in rows))
    made = run(tmp_path, source={"path": path, "label": "kind"}, preprocess=[{"where": "a > 0"}])
    assert [made.attrs["classes"][code] for code in made["train/0/label"]] == ["1", "0", "0", "1", "2"]
    assert np.signbit(made.x()[:, 0]).tolist() == [False, True, False, True, False]


@pytest.mark.parametrize("largest", [255, 256, 2**32 - 1, 2**32, -1])
def test_a_lone_column_of_whole_numbers_comes_back_as_it_was(tmp_path, largest):
    source = {"path": saved(pd.DataFrame({"id": [0, largest]}), tmp_path, "parquet"), "label": "kind"}
    made = run(
        tmp_path,
        source=source | {"features": "id"},
        preprocess=[{"derive": {"kind": "typeof(id)"}}],
        output={"dtype": "float64"},
    )
    assert (made.x().tolist(), made.attrs["classes"]) == ([[0], [largest]], ["BIGINT"])


def test_nested_lists_lie_flat_beside_other_features(tmp_path):
    frame = pd.DataFrame(dict.fromkeys("abcd", (1.0, 2.0)) | {"v": [[[5.0, 6.0], [7.0, 8.0]]] * 2})
    made = run(tmp_path, source={"path": saved(frame, tmp_path, "parquet")}, preprocess=[{"where": "a > 1"}])
    assert made.x().tolist() == [[2, 2, 2, 2, 5, 6, 7, 8]]


def test_a_missing_value_that_is_an_error_is_told_with_its_line(tmp_path, tables):
    frame = readings()
    tables["source"] |= {"path": saved(frame, tmp_path, "csv"), "on_missing": "error"}
    with pytest.raises(InputError, match=f'line {(frame.f5.isna() & (frame.f1 > -1)).argmax() + 2}, column "f5"'):
        run(tmp_path, **tables)
    tables["source"]["ignore"] = ["day", "f5"]
    assert run(tmp_path, **tables).attrs["missing"] == {}


def test_large_whole_numbers_in_a_column_that_no_entry_reads_are_a_doubt(tmp_path, tables):
    tables["source"]["path"] = saved(readings().assign(n3=lambda frame: 2**30 + frame.index), tmp_path, "csv")
    with pytest.raises(InputError, match='most values of column "n3" equal'):
        run(tmp_path, **tables | {"output": {}})


@pytest.mark.parametrize("harm", ["overwritten", "removed", "parsed columns removed"])
def test_what_is_added_is_mended(tmp_path, tables, harm):
    expected, (path,) = run(tmp_path, **tables).arrays(), added(tmp_path)
    if harm == "overwritten":
        path.write_bytes(bytes(path.stat().st_size))
    elif harm == "removed":
        path.unlink()
    else:
        shutil.rmtree(tmp_path / ".batchloom" / "ingest")
    assert run(tmp_path, force=["write"], **tables).arrays() == expected


class TestOnACluster:
    pytestmark = with_servers

    def test_a_cache_on_s3_gives_the_same_bits(self, cluster, prefix, tmp_path, tables):
        tables |= {"partition": {"workers": 2}, "normalize": {}}
        settings = {"scheduler": cluster.address, "cache": prefix.location}
        assert run(tmp_path, SIZES, **tables, run=settings).arrays() == run(tmp_path / "here", SIZES, **tables).arrays()


def test_cleaning_removes_the_columns_of_old_entries(tmp_path, tables):
    run(tmp_path, **tables)
    run(tmp_path, **(tables := tables | {"preprocess": ENTRIES[:1]}))
    clean(pipeline_in(tmp_path, **tables))
    assert len(added(tmp_path)) == 1
    assert run(tmp_path, **tables).computed == []
