import numpy as np
import pytest

from batchloom.tasks.stages.write.chunking import Sample
from tests.support import run, write_csv


@pytest.mark.parametrize(("values", "is_compressed"), [(1 << 14, False), (2, True)])
def test_auto_spares_the_reader_an_array_that_would_only_halve(values, is_compressed):
    codes = np.random.default_rng(0).integers(0, values, 50_000, np.int32)
    assert Sample.of(codes).share < 0.7
    assert Sample.of(codes).codec_for("auto") == ("zstd" if is_compressed else "none")


@pytest.mark.parametrize(("columns", "is_compressed"), [(4, True), (32, False)])
def test_auto_compresses_labels_only_where_they_are_much_of_an_example(tmp_path, columns, is_compressed):
    features = {f"f{at}": np.arange(200) + at / 2 for at in range(columns)}
    store = run(
        tmp_path, source={"path": write_csv(tmp_path / "a.csv", **features, y=np.arange(200) % 2), "label": "y"}
    )
    assert store.attrs["manifest"]["arrays"]["train/0/label"]["zstd"] == is_compressed
