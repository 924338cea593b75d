"""A file is scored in batches that equal the store's, and the predictions come back beside their ids."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import batchloom
from batchloom.reading.serving import files, scoring
from tests.storage.sources.parsing import saved
from tests.support import run

COUNT = 200
ROWS = np.arange(COUNT)
SAVERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "eu.csv": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=","),
    "csv.gz": lambda frame, path: frame.to_csv(path, index=False),
    "parquet": pd.DataFrame.to_parquet,
    "feather": pd.DataFrame.to_feather,
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True, date_format="iso"),
}
RULES = {"zip": {"encode": "codes"}, "at": {"encode": "calendar"}, "amount": {"apply": "log1p"}}
ENTRIES = [{"derive": {"twice": "amount * 2", "tag": "concat(zip, '!')"}}, {"where": "amount >= 0"}]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(files, "_BLOCK_BYTES", 2000)
    monkeypatch.setattr(scoring, "_VALUES_AT_A_TIME", 300)


def payments():
    columns = {"id": ROWS + 2**40, "zip": [f"{n % 7:03}" for n in ROWS], "amount": ROWS / 4 + 0.25}
    times = pd.date_range("2024-01-01", periods=COUNT, freq="h")
    return pd.DataFrame(columns | {"at": times, "kind": np.where(ROWS % 3, "ok", "fraud")})


def trained(folder, source, **tables):
    """A saved transform, and the store's train set."""
    data = batchloom.open(run(folder, source=source, **tables).result.store)
    data.transform.save(folder / "saved.json")
    return batchloom.load_transform(folder / "saved.json"), next(iter(data.loader(batch_size=999, shuffle=False)))


def on_payments(folder, ending="csv", entries=()):
    SAVERS[ending](payments(), path := folder / f"old.{ending}")
    source = {"path": path, "label": "kind", "carry": ["id", "at", *(["tag"] if entries else [])]}
    return trained(folder, source, columns=RULES, preprocess=list(entries), normalize={})


def whole(batches):
    batches = list(batches)
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def assert_same(scored, stored, rows=slice(None)):
    assert scored.keys() == stored.keys() - {"label", "target"}
    for name, values in scored.items():
        np.testing.assert_array_equal(values, stored[name][rows], strict=values.dtype.kind != "U")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("entries", [(), ENTRIES], ids=["plain", "preprocessed"])
@pytest.mark.parametrize("ending", SAVERS)
@pytest.mark.slow
def test_files_without_the_label_give_the_stored_inputs_and_ids(tmp_path, ending, entries):
    transform, stored = on_payments(tmp_path, ending, entries)
    new = payments().drop(columns="kind").assign(note="x").iloc[:, ::-1]
    for number, part in enumerate((new[:150], new[150:].reset_index(drop=True))):
        SAVERS[ending](part, tmp_path / f"new{number}.{ending}")
    batches = list(transform.batches(tmp_path / "new*", 64))
    assert [len(batch["x"]) for batch in batches] == [64, 64, 64, 8]
    assert_same(whole(batches), stored)


def test_a_file_is_read_with_the_settings_of_the_source(tmp_path):
    text = "made by us\nv|shop\nkg|\n" + "".join(f"{n or -1}|{'é' * (n % 2 + 1)}\n" for n in ROWS)
    source = {"path": saved(tmp_path, text.encode("cp1252")), "delimiter": "|", "skip_rows": 1, "header_rows": 2}
    source |= {"encoding": "cp1252", "missing": [-1], "on_missing": "mean", "categorical": ["shop"]}
    transform, stored = trained(tmp_path, source)
    assert_same(whole(transform.batches(source["path"], 50)), stored)


@pytest.mark.parametrize("entries", [(), ENTRIES], ids=["plain", "preprocessed"])
def test_bad_rows_stop_it_with_their_line_or_are_skipped_and_told(tmp_path, entries):
    transform, stored = on_payments(tmp_path, entries=entries)
    lines = payments().to_csv(index=False).splitlines()
    for row, (old, new) in {
        3: (",1.0,", ",1.O,"),
        90: (",22.75,", ",-9,"),
        91: ("2024", "20x4"),
        150: (",f", ",,f"),
    }.items():
        assert old in lines[row + 1]
        lines[row + 1] = lines[row + 1].replace(old, new)
    path = saved(tmp_path, "\n".join(lines) + "\n", "new.csv")
    with pytest.raises(batchloom.InputError, match=r'(?s)new\.csv, line 5, column "amount".*pass on_bad_row="skip"'):
        list(transform.batches(path, 64))
    with pytest.warns(UserWarning, match=r"Skipped 4 bad rows\. The first is .*new\.csv, line 5"):
        scored = whole(transform.batches(path, 64, on_bad_row="skip"))
    assert_same(scored, stored, np.delete(ROWS, [3, 90, 91, 150]))


def test_an_id_that_does_not_fit_the_stored_type_is_kept_as_text(tmp_path):
    transform, _ = on_payments(tmp_path)
    payments()[:2].assign(id=["A1", "7"]).to_csv(tmp_path / "new.csv", index=False)
    assert whole(transform.batches(tmp_path / "new.csv", 9))["id"].tolist() == ["A1", "7"]


def test_values_are_filled_forward_across_blocks(tmp_path):
    frame = pd.DataFrame({"t": ROWS, "shop": ROWS % 2, "v": np.where(ROWS < 4, ROWS, np.nan), "note": "x" * 50})
    frame.to_csv(path := tmp_path / "in.csv", index=False)
    source = {"path": path, "time": "t", "series": "shop", "on_missing": "forward", "ignore": "note"}
    transform, stored = trained(tmp_path, source)
    assert_same(whole(transform.batches(path, 64)), stored)


def test_arrays_sparse_rows_and_images_are_scored_too(tmp_path):
    np.save(tmp_path / "in.npy", np.arange(COUNT * 6.0).reshape(COUNT, 2, 3))
    np.save(tmp_path / "table.npy", np.arange(COUNT * 3.0).reshape(COUNT, 3))
    pd.DataFrame({"id": ROWS, "image": np.load(tmp_path / "in.npy").tolist()}).to_parquet(tmp_path / "in.parquet")
    for number in range(3):
        Image.new("RGB", (3 + number, 4), (number, 0, 0)).save(saved(tmp_path, "", f"images/a/{number}.png"))
    for source in (
        {"path": tmp_path / "in.npy"},
        {"path": tmp_path / "table.npy", "target": 1, "carry": 0},
        {"path": tmp_path / "in.parquet", "carry": "id"},
        {"path": tmp_path / "images", "resize": [2, 2], "carry": "file", "label": "folder"},
    ):
        transform, stored = trained(tmp_path, source)
        assert_same(whole(transform.batches(source["path"], 64)), stored)
    transform, _ = trained(tmp_path, {"path": saved(tmp_path, "0 1:5 3:1\n1 2:6\n", "old.libsvm")})
    (batch,) = transform.batches(saved(tmp_path, "0 2:7\n0 1:1 9:4\n", "new.libsvm"), 9)
    assert batch["x"].toarray().tolist() == [[0, 7, 0], [1, 0, 0]]


def test_a_missing_value_is_told_once_and_an_absent_column_is_an_error(tmp_path):
    transform, _ = on_payments(tmp_path)
    payments().assign(amount=np.where(ROWS % 9, 1, np.nan)).to_csv(tmp_path / "new.csv", index=False)
    with pytest.warns(UserWarning, match="Values are missing") as told:
        list(transform.batches(tmp_path / "new.csv", 64))
    assert len(told) == 1
    payments().drop(columns="zip").to_csv(tmp_path / "new.csv", index=False)
    with pytest.raises(batchloom.InputError, match=r'new\.csv.*no column "zip"'):
        list(transform.batches(tmp_path / "new.csv", 64, on_bad_row="skip"))


def test_what_it_cannot_do_is_refused(tmp_path):
    transform, _ = on_payments(tmp_path)
    for source, size, words in (
        (payments(), 9, "`fields`"),
        ("a.csv", 0, "batch_size"),
        ("a.csv", 9, "does not exist"),
    ):
        with pytest.raises(batchloom.InputError, match=words):
            list(transform.batches(source, size))
    source = {"path": tmp_path / "old.csv", "time": "at", "target": "amount", "features": ["amount"]}
    with pytest.raises(batchloom.InputError, match="earlier rows"):
        trained(tmp_path, source, window={"length": 2})[0].batches(source["path"], 9)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_BLOCK_BYTES", 1 << 18)
    monkeypatch.setattr(scoring, "_VALUES_AT_A_TIME", 1 << 18)
    transform, _ = on_payments(tmp_path)
    header, body = payments().to_csv(index=False).split("\n", 1)
    path = saved(tmp_path, f"{header}\n{body * 3000}", "new.csv")
    tracemalloc.start()
    try:
        count = sum(len(batch["row"]) for batch in transform.batches(path, 1000))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (count, peak < path.stat().st_size / 2) == (3000 * COUNT, True)


def test_scores_come_beside_the_carried_columns(tmp_path):
    transform, batch = on_payments(tmp_path)
    scores = np.column_stack([ROWS / 200, 1 - ROWS / 200])
    frame = transform.to_frame(batch, scores).to_pandas()
    expected = payments()[["id", "at"]].assign(fraud=scores[:, 0], ok=scores[:, 1])
    pd.testing.assert_frame_equal(frame.drop(columns="row"), expected, check_dtype=False)
    assert transform.to_frame(batch, scores[:, 1]).to_pandas().equals(frame.drop(columns="fraud"))
    assert transform.to_frame(batch, batch["label"])["kind"].to_pylist() == payments()["kind"].tolist()
    for wrong, words in ((scores[:5], "5 predictions"), (np.zeros((COUNT, 3)), "2 classes")):
        with pytest.raises(batchloom.InputError, match=words):
            transform.to_frame(batch, wrong)


def test_targets_come_in_their_own_units(tmp_path):
    payments().to_csv(path := tmp_path / "in.csv", index=False)
    source = {"path": path, "target": "amount", "features": ["zip"], "carry": ["id", "amount"]}
    rules = {"zip": {"encode": "codes"}, "amount": {"apply": "log1p"}}
    transform, batch = trained(tmp_path, source, columns=rules, normalize={"target": True})
    frame = transform.to_frame(batch, batch["target"])
    assert frame.column_names == ["row", "id", "amount", "amount (predicted)"]
    np.testing.assert_allclose(frame["amount (predicted)"], payments()["amount"], rtol=1e-5)


def test_the_class_of_a_window_comes_beside_its_series_and_time(tmp_path):
    payments().to_csv(path := tmp_path / "in.csv", index=False)
    source = {"path": path, "label": "kind", "series": "zip", "time": "at", "ignore": "id"}
    data = batchloom.open(run(tmp_path, source=source, window={"length": 2}).result.store)
    batch = next(iter(data.loader(batch_size=5, ids=True)))
    frame = data.to_frame(batch, batch["label"]).to_pandas().set_index("row")
    assert frame.to_numpy().tolist() == payments().loc[frame.index, ["zip", "at", "kind"]].to_numpy().tolist()


def test_files_may_lack_a_carried_column_but_not_only_some_of_them(tmp_path):
    transform, _ = on_payments(tmp_path)
    payments().drop(columns="id").to_csv(tmp_path / "new.csv", index=False)
    assert whole(transform.batches(tmp_path / "new.csv", 64)).keys() == {"x", "codes", "at", "row"}
    with pytest.raises(batchloom.InputError, match='carried column "id"'):
        list(transform.batches([tmp_path / "old.csv", tmp_path / "new.csv"], 64))


def test_the_types_of_the_source_hold_for_a_file_whose_own_values_suggest_others(tmp_path):
    old = saved(tmp_path, "id,icd,n,kind\n007,250.1,1,a\nA8,250.10,2,b\n9,V20,3,a\n", "old.csv")
    rules = {"icd": {"encode": "codes"}, "n": {"encode": "codes"}}
    transform, stored = trained(tmp_path, {"path": old, "label": "kind", "carry": "id"}, columns=rules)
    new = saved(tmp_path, "id,icd,n\n007,250.1,1.0\n008,250.10,2.0\n", "new.csv")
    (batch,) = transform.batches(new, 9)
    assert (batch["codes"].tolist(), batch["id"].tolist()) == (stored["codes"][:2].tolist(), ["007", "008"])


def test_given_names_lists_in_a_cell_and_words_for_no_value_are_read_as_in_the_source(tmp_path):
    path = saved(tmp_path, "".join(f"{n or 'n/a'},\"['a', 'b{n % 2}']\"\n" for n in ROWS))
    source = {"path": path, "names": ["v", "tags"], "on_missing": "mean"}
    transform, stored = trained(tmp_path, source, columns={"tags": {"encode": "multi-hot"}})
    assert_same(whole(transform.batches(path, 64)), stored)
