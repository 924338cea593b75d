import numpy as np
import pytest

from batchloom.tasks.stages.write.chunking import Sample


@pytest.mark.parametrize(("values", "is_compressed"), [(1 << 14, False), (2, True)])
def test_auto_spares_the_reader_an_array_that_would_only_halve(values, is_compressed):
    codes = np.random.default_rng(0).integers(0, values, 50_000, np.int32)
    assert Sample.of(codes).share < 0.7
    assert Sample.of(codes).codec_for("auto") == ("zstd" if is_compressed else "none")
