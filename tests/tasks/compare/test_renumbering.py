import pytest

from tests.support import run, write_csv

FIRST = {"a": [1, 2, 3], "channel": ["p", "q", "q"], "shop": ["x", "x", "y"], "kind": ["m", "n", "n"]}


def second_night(folder, rows, **more):
    tables = {"columns": {"channel": {"encode": "one-hot"}, "shop": {"encode": "codes"}}}
    run(folder, source={"path": write_csv(folder / "in.csv", **FIRST), "label": "kind"}, **tables)
    grown = {name: [*values, *(row[at] for row in rows)] for at, (name, values) in enumerate(FIRST.items())}
    return run(folder, source={"path": write_csv(folder / "in.csv", **grown), "label": "kind"}, **tables, **more)


@pytest.mark.parametrize(
    ("rows", "moved"),
    [
        ([(4, "q", "x", "a")], 'classes ("m" 0 to 1, "n" 1 to 2).'),
        ([(4, "pp", "x", "n")], 'columns ("channel=q" 2 to 3).'),
        ([(4, "q", "y", "n")] * 2, 'codes of "shop" ("x" 2 to 3, "y" 3 to 2).'),
    ],
)
@pytest.mark.parametrize("afresh", [{"fit": {"from": False}}, {"seed": 1}])
def test_a_class_a_column_or_a_code_that_moves_in_a_fresh_fit_is_a_warning(tmp_path, rows, moved, afresh):
    assert f"misread this one: {moved}" in second_night(tmp_path, rows, **afresh).warnings


def test_while_only_the_data_changes_what_is_new_is_appended(tmp_path):
    store = second_night(tmp_path, [(4, "a", "a", "a"), (5, "a", "y", "a"), (6, "a", "y", "a")])
    assert (store.warnings, store.attrs["classes"]) == ("", ["m", "n", "a"])
    assert store.attrs["features"] == ["a", "channel=p", "channel=q", "channel=a"]
    assert store["train/0/codes"][:, 0].tolist() == [2, 2, 3, 4, 3, 3]


def test_columns_keep_their_places_in_a_file_that_swaps_them_and_scales_are_fitted_anew(tmp_path):
    source = {"path": write_csv(tmp_path / "in.csv", a=[1, 2], b=[3, 4])}
    run(tmp_path, source=source, normalize={})
    write_csv(source["path"], b=[3, 4, 8], a=[1, 2, 6])
    store = run(tmp_path, source=source, normalize={})
    assert (store.attrs["features"], store["normalizer/center"].tolist()) == (["a", "b"], [3, 5])
    assert store.result.change.new_rows.rows == 1


def test_a_later_stage_is_changed_without_computing_the_earlier_ones_again(tmp_path):
    second_night(tmp_path, [(4, "a", "a", "a")])
    tables = {"columns": {"channel": {"encode": "one-hot"}, "shop": {"encode": "codes"}}}
    tables["source"] = {"path": tmp_path / "in.csv", "label": "kind"}
    assert run(tmp_path, **tables).computed == []
    assert run(tmp_path, **tables, shuffle={}).computed == ["shuffle", "write"]
