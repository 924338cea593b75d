import numpy as np
import pytest
from scipy import sparse

import batchloom
from tests.support import TINY, model, run

NAN = float("nan")


def write_libsvm(path, rows):
    lines = ("1 " + " ".join(f"{column + 1}:{value}" for column, value in enumerate(row) if value) for row in rows)
    path.write_text("\n".join(lines) + "\n")
    return path


@pytest.mark.parametrize("tables", [{}, {"compress": {}}, {"shuffle": {}}], ids=["plain", "compressed", "shuffled"])
@pytest.mark.parametrize("sizes", [None, TINY], ids=["one block", "many blocks"])
def test_sparse_rows_are_filled_forward_as_dense_ones_are_and_served_so(tmp_path, sizes, tables):
    raw = np.random.default_rng(0).choice([0, 0, 1, 2, 3, NAN, NAN], (90, 4))
    raw[:2, 0], raw[20:23], raw[30:80, 1] = NAN, 0, [3] + [NAN] * 49
    source = {"path": write_libsvm(tmp_path / "a.libsvm", raw.tolist()), "on_missing": "forward"}
    store = run(tmp_path, sizes, source=source, **tables)
    expected = model.scaled(model.filled_forward(raw.tolist(), [range(90)]), raw.tolist(), None, fill=True)
    rows = store["train/0/row"]
    np.testing.assert_allclose(store.x(), np.array(expected)[rows], rtol=1e-6)
    assert store["train/0/x"].nnz <= np.count_nonzero(raw)
    served = batchloom.open(store.result.store).transform(sparse.csr_array(raw))
    assert served.toarray()[rows].tolist() == store.x().tolist()


def test_a_skipped_row_and_a_held_out_file_each_start_a_run_of_sparse_rows(tmp_path):
    (tmp_path / "a.libsvm").write_text("1 1:2\n1 1:nan\n1 1:oops\n1 1:nan\n1 1:6\n")
    source = {"path": tmp_path / "a.libsvm", "on_missing": "forward", "on_bad_row": "skip"}
    test = {"path": write_libsvm(tmp_path / "b.libsvm", [[NAN], [9], [NAN]])}
    store = run(tmp_path, source=source, holdout={"test": test})
    assert (store.x()[:, 0].tolist(), store.x("test/0")[:, 0].tolist()) == ([2, 2, 4, 6], [4, 9, 9])
