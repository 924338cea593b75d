import pytest

import batchloom
from tests.reading import stores
from tests.reading.stores import cycle


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """100 train examples, and 25 for validation."""
    return stores.table(tmp_path_factory.mktemp("trainers"), cycle(125), holdout={"validation": 0.2}).result.store


@pytest.fixture(scope="session")
def epoch_of(store):
    """The rows of each batch, as the plain loader gives them."""
    data = batchloom.open(store)
    return lambda epoch, **options: [
        batch["row"].tolist() for batch in data.loader(**{"batch_size": 20, "epoch": epoch} | options)
    ]
