"""What `init` makes of data as people have it. Each printed pipeline is run."""

import datetime
import tomllib
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pytest
from click.testing import CliRunner
from PIL import Image

import batchloom
from batchloom.cli import main
from batchloom.cli.suggestion import look
from tests.cli.suggestion.test_init import ROWS, init, table
from tests.storage.sources.parsing import as_workbook, saved


def printed(*arguments):
    return CliRunner().invoke(main, ["init", *map(str, arguments)], catch_exceptions=False)


def day(number, form="%Y-%m-%d"):
    return (datetime.date(2021, 12, 1) + datetime.timedelta(number)).strftime(form)


def kind(number):
    return "ab"[number % 2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "source"),
    [
        (table("", lambda n: f"{n // 20}\t{n / 7}\t{n / 3}"), {"label": 0}),
        (table("", lambda n: f"{n % 10}," + f"{n * 7 % 256}," * 60 + str(n // 59)), {"label": 0}),
        (table("is_member,category,v,is_fraud", lambda n: f"{n % 2},{n % 3},{n / 7},{n % 2}"), {"label": "is_fraud"}),
        (table("is_member,v,kind", lambda n: f"{n % 2},{n / 7},{kind(n)}"), {"label": "kind"}),
        (table("label,v,is_new", lambda n: f"{n % 2},{n / 7},{n % 2}"), {"label": "label"}),
        (table("v,zero", lambda n: f"{n / 7},0"), {}),
        (table("YEAR,MO,DY,v", lambda n: f"{day(n, '%Y,%m,%d')},{n / 7}"), {"time": ["YEAR", "MO", "DY"]}),
        (
            table("YY MM DD hh mm v", lambda n: f"{day(n, '%y %m %d')} 10 50 {n / 7}"),
            {"time": ["YY", "MM", "DD", "hh", "mm"], "time_format": "%y %m %d %H %M"},
        ),
        (table("YEAR,DOY,v", lambda n: f"{day(n, '%Y,%j')},{n / 7}"), {"time": ["YEAR", "DOY"]}),
        (
            table("year,day,v", lambda n: f"{day(n, '%Y,%j')},{n / 7}"),
            {"time": ["year", "day"], "time_format": "%Y %j"},
        ),
        (table("Date,v", lambda n: f"{day(n // 2, '%Y%m%d')},{n / 7}"), {"time": "Date"}),
        (table("year,month,v", lambda n: f"{2000 + n // 12},{n % 12 + 1},{n / 7}"), {}),
        (table("Unnamed: 0,v", lambda n: f"{n % 40},{n / 7}"), {"ignore": ["Unnamed: 0"]}),
        (table("", lambda n: f"{n + 1},{n / 7},{n / 3},{n // 30}"), {"label": 3, "ignore": [0]}),
        (table("v,kind,;;;", lambda n: f"{n / 7},{kind(n)},;;;"), {"label": "kind", "ignore": [";;;"]}),
        (table("v,kind,Unnamed: 2", lambda n: f"{n / 7},{kind(n)},"), {"label": "kind", "ignore": ["Unnamed: 2"]}),
        (table("v,rooms,w", lambda n: f"{n / 7},{['1', '2', '3+'][n % 3]},{n / 3}"), {"label": "rooms"}),
        (table("v,price", lambda n: f'{n}%,"${n * 99.5:,.2f}"'), {}),
        (table("", lambda n: f"{n / 7} qid:{n // 5} 1:0.5"), {"target": 0, "series": "qid", "carry": ["qid"]}),
    ],
)
def test_the_roles_are_guessed(tmp_path, content, source):
    assert init(tmp_path, saved(tmp_path, content, "data.txt")) == source


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "source"),
    [
        (table("a,b", lambda n: "n/a,-" if n % 30 == 0 else f"{n / 7},{n}"), {"missing": ["n/a", "-"]}),
        (table("a,b", lambda n: "1,error" if n == 9 else f"{n / 7},{n}"), {"missing": ["error"]}),
        (table("a,b", lambda n: "-200,-200" if n % 9 == 4 else f"{n * 25},{n / 2 - 5}"), {"missing": [-200]}),
        (
            table("a,b", lambda n: {5: "-9999,1", 6: "-999,999.9"}.get(n, f"{n / 7},{n}")),
            {"missing": [-9999, -999, 999.9]},
        ),
        (table("a,b\navg,max", lambda n: f"{n / 7},{n}"), {"header_rows": 2}),
        (table("Price,Close\nTicker,ACME\nDate,", lambda n: f"{day(n)},{n / 7}"), {"header_rows": 3, "time": "Date"}),
        (table("a\tb", lambda n: f"{n + 1},250\t{n}"), {"decimal": "."}),
        (table("t,v", lambda n: f"15-Jan-{30 + n},{n / 7}"), {"time": "t", "century_start": 1930}),
        (table("t,v", lambda n: f'"a \\"{n}\\", b",{n / 7}'), {"ignore": ["t"], "escape": "\\"}),
        (
            table("t\tv", lambda n: {9: '"half', 29: '3/4"'}.get(n, f"pipe {n}") + f"\t{n / 7}"),
            {"ignore": ["t"], "quoting": False},
        ),
    ],
)
def test_a_guess_that_a_run_would_not_make_is_told(tmp_path, content, source):
    path = saved(tmp_path, content)
    assert init(tmp_path, path) == source
    assert all(f"Check source.{key} = " in printed(path).stderr for key in source.keys() - {"time", "ignore"})


def test_a_marker_that_is_a_value_elsewhere_is_only_offered(tmp_path):
    content = table("a,b,label", lambda n: f"{-200 if n % 9 == 4 else n},{n * 10 - 300},{n % 2}")
    assert init(tmp_path, saved(tmp_path, content)) == {"label": "label"}
    assert "# Perhaps missing = [-200]" in printed(tmp_path / "data.csv").stdout
    content = table("a,b,label", lambda n: f"{n or '-'},{n / 7},{'+-'[n % 2]}")
    assert init(tmp_path, saved(tmp_path, content)) == {"label": "label", "ignore": ["a"]}


def test_what_only_resembles_a_row_of_units_or_stray_quotes_stays_data(tmp_path):
    content = table("v,kind", lambda n: f"{n / 7 if n else 'pending'},{kind(n)}")
    assert init(tmp_path, saved(tmp_path, content)) == {"label": "kind", "missing": ["pending"]}
    content = table("t,v", lambda n: ('"one, two\nthree"' if n == 9 else f'"a, {n}"') + f",{n / 7}")
    assert init(tmp_path, saved(tmp_path, content)) == {"ignore": ["t"]}


def test_many_different_slips_do_not_make_a_column_text(tmp_path):
    content = "a,b\n" + "".join(f"{n / 7}{'O' * (n % 200 == 150)},{n / 3}\n" for n in range(2000))
    assert init(tmp_path, saved(tmp_path, content)) == {"on_bad_row": "skip"}


def test_later_rows_and_later_files_are_looked_at(tmp_path):
    saved(tmp_path, "v,code,note\n" + "".join(f"{n / 7},{n % 2},\n" for n in range(10_000)) + "n/a,1,\n", "in/1.csv")
    saved(tmp_path, "note,v,code\n" + "".join(f"{kind(n)},{n / 7},x{n % 2}\n" for n in range(11_000)), "in/2.csv")
    expected = {"label": "note", "categorical": ["code"], "missing": ["n/a"]}
    assert init(tmp_path, tmp_path / "in") == expected


def test_what_would_not_run_is_not_printed(tmp_path):
    path = saved(tmp_path, "a,b\n" + "1.5,2\n" * 20_000 + "1,2,3\n" * 1000)
    with pytest.raises(batchloom.InputError) as caught:
        batchloom.run(
            {"source": {"path": path}, "output": {"path": tmp_path / "out.zarr"}},
            tracked=False,
            settings={"run.cache": str(tmp_path / "cache")},
        )
    result = printed(path)
    assert (result.exit_code, result.stdout) == (2, "")
    assert all(line in result.stderr for line in str(caught.value).splitlines())


def test_beside_decimal_commas_a_point_separates_thousands(tmp_path):
    path = saved(tmp_path, table("price;units", lambda n: f"{n},5;{n + 1}.250"))
    assert '"units"  whole number' in printed(path).stdout


def test_flags_are_called_flags(tmp_path):
    path = saved(tmp_path, table("new,v", lambda n: f"{n % 2 == 0},{n / 7}"))
    assert '"new"  flag' in printed(path).stdout


def payments(count=400):
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "txn_id": np.arange(count) + 10**12,
            "opened": [day(n * 7 % 300) for n in range(count)],
            "paid_at": pd.date_range("2024-01-01", periods=count, freq="h"),
            "user_id": random.integers(0, 90, count),
            "shop": [f"shop {n % 70}" for n in range(count)],
            "amount": random.lognormal(3, 1, count).round(2),
            "age": random.integers(18, 90, count),
            "fraud": random.random(count) < 0.2,
        }
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("p.csv", lambda frame, path: frame.to_csv(path, index=False)),
        ("p.parquet", pd.DataFrame.to_parquet),
        ("p.feather", pd.DataFrame.to_feather),
        ("p.xlsx", lambda frame, path: frame.to_excel(path, index=False)),
        ("p.jsonl", lambda frame, path: frame.to_json(path, orient="records", lines=True, date_format="iso")),
    ],
)
def test_ids_codes_dates_and_amounts_get_their_settings_in_any_format(tmp_path, name, save):
    save(payments(), tmp_path / name)
    assert init(tmp_path, tmp_path / name) == {"label": "fraud", "time": "paid_at", "carry": ["txn_id"]}
    assert tomllib.loads(printed(tmp_path / name).stdout)["columns"] == {
        "opened": {"encode": "calendar", "parts": ["weekday", "month"]},
        "user_id": {"encode": "codes"},
        "shop": {"encode": "codes"},
        "amount": {"apply": "log1p"},
    }


def test_no_logarithm_is_proposed_if_a_row_that_was_not_looked_at_has_none(tmp_path, monkeypatch):
    monkeypatch.setattr(look, "_CELLS", 200)
    amounts = [*payments(3000)["amount"], -5.0]
    path = saved(tmp_path, "amount\n" + "".join(f"{amount}\n" for amount in amounts))
    assert "log1p" not in printed(path).stdout
    assert "log1p" in printed(saved(tmp_path, path.read_text().replace("-", ""))).stdout


def test_data_too_large_for_a_trial_still_gets_its_order_of_dates(tmp_path, monkeypatch):
    monkeypatch.setattr(look, "_MOST_BYTES_TO_RUN", 10)
    path = saved(tmp_path, table("t,v", lambda n: f"{n // 12 + 1:02}/03/2024 {n % 12 * 2}:00,{n / 7}"))
    assert init(tmp_path, path) == {"time": "t", "time_format": "day-first"}
    assert "too large for a trial run" in printed(path).stdout


def test_every_kind_of_parquet_column_gets_a_use(tmp_path):
    columns = {
        "raw": [b"\xff"] * 60,
        "tags": [["a", "b"][: n % 3] for n in ROWS],
        "ragged": [[1.0] * (n % 3 + 1) for n in ROWS],
        "nothing": pl.Series([None] * 60, dtype=pl.List(pl.Float64)),
        "uuid": [str(uuid.UUID(int=n)) for n in ROWS],
        "v": [n / 7 for n in ROWS],
    }
    pl.DataFrame(columns).write_parquet(tmp_path / "t.parquet")
    assert init(tmp_path, tmp_path / "t.parquet") == {"carry": ["uuid"], "ignore": ["raw", "ragged", "nothing"]}
    assert 'tags = { encode = "multi-hot" }' in printed(tmp_path / "t.parquet").stdout


def test_a_partition_without_a_value_does_not_hide_its_column(tmp_path):
    frame = pd.DataFrame({"v": [n / 7 for n in ROWS], "label": list(map(kind, ROWS)), "site": [None, "x", "y"] * 20})
    frame.to_parquet(tmp_path / "data", partition_cols=["site"])
    assert init(tmp_path, tmp_path / "data") == {"label": "label", "categorical": ["site"]}


def test_a_folder_of_images_is_recognized(tmp_path):
    for number in range(20):
        Image.new("RGB", (8 + number % 2, 8), "red").save(saved(tmp_path, "", f"pets/{kind(number)}/{number}.png"))
    assert init(tmp_path, tmp_path / "pets") == {"label": "folder", "resize": [8, 8]}
    assert 'method = "image"' in printed(tmp_path / "pets").stdout


@pytest.mark.parametrize("test_columns", [["v", "label"], ["v"]])
def test_a_test_folder_stays_out_of_train(tmp_path, test_columns):
    frame = pd.DataFrame({"v": [n / 7 for n in ROWS], "label": list(map(kind, ROWS))})
    frame[:40].to_csv(saved(tmp_path, "", "data/train/a.csv"), index=False)
    frame[40:][test_columns].to_csv(saved(tmp_path, "", "data/Test/a.csv"), index=False)
    shown = printed(tmp_path / "data")
    pipeline, has_labels = tomllib.loads(shown.stdout), "label" in test_columns
    assert pipeline["source"]["path"] == str(tmp_path / "data/train")
    assert pipeline["holdout"]["test"] == ({"path": str(tmp_path / "data/Test")} if has_labels else 0.1)
    assert ("has train alone" in shown.stderr) != has_labels


def lines_with(extra, at):
    lines = table("a,b,kind", lambda n: f"{n % 7},{n / 7},{kind(n)}").splitlines()
    return "\n".join([*lines[:at], extra, *lines[at:], ""])


@pytest.mark.slow
@pytest.mark.parametrize(
    "content",
    [
        lines_with("a,b,kind", 30),
        lines_with("# restarted, once, more", 30),
        lines_with("Total,999,", 61),  # totals that add up are left out without a setting
        lines_with("\nSource: the office\n(60 rows)", 61),
    ],
)
def test_a_few_lines_that_are_no_data_are_skipped_and_spoil_no_column(tmp_path, content):
    path = saved(tmp_path, content)
    assert init(tmp_path, path) == {"label": "kind", "on_bad_row": "skip"}
    assert 'Check source.on_bad_row = "skip"' in " ".join(printed(path).stderr.split())


@pytest.mark.parametrize(
    ("row", "told"),
    [
        (lambda n: f"{n / 7},{'c' if n % 5 else chr(92) + ',b'},x", "source.escape"),
        (lambda n: f"{n},'a, b',x", "line 1"),
    ],
)
def test_many_bad_rows_or_a_bad_header_are_not_skipped(tmp_path, row, told):
    result = printed(saved(tmp_path, table("v,name,kind", row)))
    assert result.exit_code == 2
    assert told in result.stderr


@pytest.mark.parametrize(
    ("content", "source"),
    [
        (table("", lambda n: f"{'ABC'[n % 3]},{n % 16},{n * 7 % 16},{n * 5 % 16}"), {"label": 0}),
        (table("", lambda n: f"{'MFI'[n % 3]},{n / 7},{n * 5 % 16}"), {"label": 2, "categorical": [0]}),
        (table("obs,v,kind", lambda n: f"{n + 1},{n / 7},{kind(n // 30)}"), {"label": "kind", "ignore": ["obs"]}),
        (table("n,v", lambda n: f"{n * 7 % 60},{n / 7}"), {}),
        (table("Day,Month,Year,v", lambda n: f"{day(n, '%d,%b,%Y')},{n / 7}"), {"time": ["Year", "Month", "Day"]}),
        (table("m,v", lambda n: f"{day(31 * n, '%b-%y')},{n / 7}"), {"time": "m", "time_format": "%b-%y"}),
        (table("m,v", lambda n: f"{day(n, '%b-%d')},{n / 7}"), {"ignore": ["m"]}),
        (table("ts,v", lambda n: f"{1700000000000 + n * 60000},{n / 7}"), {"time": "ts", "time_format": "unix-ms"}),
        (table("a   b\n--- -----", lambda n: f"{n % 7} {n / 7}"), {"header_rows": 2}),
        (table("; one, two, three\n; four\na,b,kind", lambda n: f"{n % 7},{n / 7},{kind(n)}"), {"label": "kind"}),
    ],
)
@pytest.mark.slow
def test_other_habits_of_exports_are_known(tmp_path, content, source):
    assert init(tmp_path, saved(tmp_path, content)) == source


@pytest.mark.parametrize(("ending", "name"), [("csv", 0), ("parquet", "__index_level_0__")])
def test_an_index_of_dates_is_the_time_even_without_a_name(tmp_path, ending, name):
    frame = pd.DataFrame({"v": np.divide(ROWS, 7)}, index=pd.date_range("2024-01-01", periods=len(ROWS)))
    getattr(frame, f"to_{ending}")(path := tmp_path / f"data.{ending}")
    assert init(tmp_path, path) == {"time": name}


def test_the_lists_and_categories_that_polars_saves_are_read(tmp_path):
    tags = [["a", "b"][: n % 3] for n in ROWS]
    coded = pl.Series(tags, dtype=pl.List(pl.Categorical))
    columns = {"tags": tags, "coded": coded, "nested": [[{"a": "x"}]] * len(ROWS), "kind": list(map(kind, ROWS))}
    pl.DataFrame(columns).write_ipc(path := tmp_path / "data.arrow")
    assert init(tmp_path, path) == {"label": "kind", "ignore": ["nested"]}
    batch = next(iter(batchloom.open(tmp_path / "elsewhere/pipeline.zarr").loader("train", batch_size=60)))
    assert batch["x"].tolist() == [[row % 3 > 0, row % 3 > 1] * 2 for row in batch["row"]]


def test_a_long_sheet_is_preferred_to_a_cover_sheet(tmp_path):
    book = as_workbook(
        Cover=[["made by", "on"], ["us", "Monday"]], Data=[["v", "kind"], *([n / 7, kind(n)] for n in ROWS)]
    )
    assert init(tmp_path, saved(tmp_path, book, "data.xlsx")) == {"label": "kind", "sheet": "Data"}


def test_a_folder_of_json_files_is_read_as_such(tmp_path):
    saved(tmp_path, table("", lambda n: f'{{"v": {n / 7}}}'), "data/2024/a.json")
    assert init(tmp_path, tmp_path / "data") == {"format": "json"}


def test_images_are_found_beside_their_list_and_a_broken_one_is_skipped(tmp_path):
    for n in ROWS:
        Image.new("RGB", (4, 4)).save(saved(tmp_path, b"", f"data/{kind(n)}/{n}.png"))
    saved(tmp_path, b"", "data/a/0.png")
    saved(tmp_path, "file,kind\n0.png,a\n", "data/labels.csv")
    assert init(tmp_path, tmp_path / "data") == {"label": "folder", "format": "images", "on_bad_row": "skip"}


def test_a_table_of_nothing_but_empty_fields_is_refused(tmp_path):
    assert printed(saved(tmp_path, '# a "b, \\\n# c d e\n""')).exit_code == 2


def source_guessed_for(folder, header, row):
    (folder / "a.csv").write_text("\n".join([header, *map(row, range(200))]) + "\n")
    return tomllib.loads(printed(folder / "a.csv").stdout)["source"]


def test_a_column_that_only_one_class_has_is_no_feature(tmp_path):
    def row(n):
        leaving = f"{day(n * 7 % 90)},{['price', 'moved'][n % 2]}" if n % 3 == 0 else ",NA"
        return f"{day(n)},{n / 7 if n % 5 else ''},{leaving},{int(n % 3 == 0)}"

    assert source_guessed_for(tmp_path, "joined,v,left,reason,churned", row)["ignore"] == ["left", "reason"]


def test_a_birth_is_not_the_time_and_personal_numbers_are_not_carried(tmp_path):
    def row(n):
        return f"c{n},123-45-{n:04},{day(-n * 37)},{n / 7},{kind(n)}"

    source = source_guessed_for(tmp_path, "customer_id,ssn,birth_date,v,label", row)
    assert (source["carry"], source["ignore"], source.get("time")) == (["customer_id"], ["ssn"], None)


def test_a_column_that_hardly_repeats_is_no_series(tmp_path):
    assert "series" not in source_guessed_for(tmp_path, "engine,v,label", lambda n: f"{n % 195} cc,{n / 7},{kind(n)}")


@pytest.mark.parametrize("names", ["v,w,country", "v,Ship Country,w", "v,w,gender", "v,w,currency_code"])
def test_a_column_that_only_says_where_or_who_is_no_label(tmp_path, names):
    def row(n):
        return ",".join({"v": str(n / 7), "w": str(n / 3)}.get(name, ["DE", "FR"][n % 2]) for name in names.split(","))

    assert "label" not in init(tmp_path, saved(tmp_path, table(names, row), "data.csv"))
