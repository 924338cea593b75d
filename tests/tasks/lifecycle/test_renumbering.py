import pytest

from tests.support import run, write_csv

FIRST = {"a": [1, 2, 3], "channel": ["p", "q", "q"], "shop": ["x", "x", "y"], "kind": ["m", "n", "n"]}


def second_night(folder, rows):
    tables = {"columns": {"channel": {"encode": "one-hot"}, "shop": {"encode": "codes"}}}
    run(folder, source={"path": write_csv(folder / "in.csv", **FIRST), "label": "kind"}, **tables)
    grown = {name: [*values, *(row[at] for row in rows)] for at, (name, values) in enumerate(FIRST.items())}
    return run(folder, source={"path": write_csv(folder / "in.csv", **grown), "label": "kind"}, **tables).warnings


@pytest.mark.parametrize(
    ("rows", "moved"),
    [
        ([(4, "q", "x", "a")], 'classes ("m" 0 to 1, "n" 1 to 2).'),
        ([(4, "pp", "x", "n")], 'columns ("channel=q" 2 to 3).'),
        ([(4, "q", "y", "n")] * 2, 'codes of "shop" ("x" 2 to 3, "y" 3 to 2).'),
    ],
)
def test_a_class_a_column_or_a_code_that_moves_is_a_warning_that_names_fit(tmp_path, rows, moved):
    assert f"misread this one: {moved} To keep them in place, add [fit]" in second_night(tmp_path, rows)


def test_what_comes_new_at_the_end_moves_nothing(tmp_path):
    assert second_night(tmp_path, [(4, "r", "z", "o")]) == ""
