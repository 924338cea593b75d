import pytest

from tests.support import run


@pytest.mark.parametrize(("on_missing", "moves"), [("drop", True), ("mean", False)])
def test_ignoring_a_column_is_a_warning_only_where_it_brings_rows_back(tmp_path, table, on_missing, moves):
    source = table(x=range(40), gappy=[None, None, *range(38)]) | {"on_missing": on_missing}
    before = run(tmp_path, source=source, holdout={"test": 0.25})
    after = run(tmp_path, source=source | {"ignore": "gappy"}, holdout={"test": 0.25})
    assert (before["test/0/row"].tolist() != after["test/0/row"].tolist()) == moves
    assert ("because source.ignore changed" in after.warnings) == moves


def test_passing_over_rows_is_a_warning(tmp_path):
    (tmp_path / "a.csv").write_text("".join(f"{row},{row}.5\n" for row in range(40)))
    run(tmp_path, source={"path": tmp_path / "a.csv"}, holdout={"test": 0.25})
    after = run(tmp_path, source={"path": tmp_path / "a.csv", "skip_rows": 2}, holdout={"test": 0.25})
    assert "because source.skip_rows changed" in after.warnings
