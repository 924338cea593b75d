import numpy as np

from tests.support import run


def test_every_train_example_is_under_its_label_in_source_order(tmp_path, table):
    labels = list("bacabcbbac" * 5)
    source = table(x=range(50), kind=labels) | {"label": "kind"}
    store = run(tmp_path, source=source, split_by_label={}, shuffle={}, holdout={"test": 0.2})
    held = store["test/0/row"].tolist()
    filed = np.split(store["by_label/x"][:, 0], store["by_label/offsets"][1:-1])
    for name, rows in zip(store.attrs["classes"], filed, strict=True):
        assert rows.tolist() == [row for row in range(50) if labels[row] == name and row not in held]


def test_balance_runs_the_stage_without_publishing_it(tmp_path, labelled):
    store = run(tmp_path, source=labelled(6, 3), balance={"batch_size": 2})
    assert "split_by_label" in store.stages
    assert "by_label" not in store.version
