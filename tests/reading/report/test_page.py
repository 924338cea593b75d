import re
import shutil
from html import unescape

import fsspec
import numpy as np
import pytest
from click.testing import CliRunner

from batchloom.cli import main
from batchloom.reading.report import render
from batchloom.reading.version import Version
from batchloom.storage.arrays import Array
from batchloom.tasks.context import Sizes
from tests.support import run, write_csv

LABELS = ["$x^2$", "<b>bold</b>", "猫", "_hidden", "</svg><script>"]
HOUR = np.timedelta64(1, "h")


def report_of(published):
    return render(Version.open(published.result.store))


def plots(html):
    """Each plot's title, with its note and the text that is drawn in it."""
    sections = re.findall(r'<section class="plot">\s*<h2>(.*?)</h2>(.*?)</section>', html, re.DOTALL)
    return {title: [unescape(t) for t in re.findall(r">([^<>]+)</(?:text|p)>", body)] for title, body in sections}


def weather(folder, **tables):
    """200 hours, a gap of 50, and 200 more."""
    hours = np.r_[0:200, 250:450]
    path = write_csv(
        folder / "in.csv",
        when=(np.datetime64("2024-01-01T00:00") + hours * HOUR).astype(str),
        **{"<i>$T$</i>": np.sin(hours / 4), "kind": LABELS * 80},
    )
    source = {"path": path, "time": "when", "label": "kind"}
    return run(folder, source=source, window={"length": 10}, holdout={"test": 0.25}, **tables)


def test_a_browser_sees_the_plots_offline_and_the_users_text_as_text(tmp_path, page):
    store = weather(tmp_path, partition={"workers": 2}, balance={"batch_size": 10}, normalize={}).result.store
    shutil.rmtree(tmp_path / ".batchloom")
    (tmp_path / "in.csv").unlink()
    assert CliRunner().invoke(main, ["report", store, "--out", str(tmp_path / "r.html")]).exit_code == 0
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto((tmp_path / "r.html").as_uri())

    assert page.locator(".plot h2").all_inner_texts() == [
        *("Class mix", "Class mix along the batches", "Worker shares", "Time line"),
        *("Sample windows", "Column distributions", "Stage times"),
    ]
    for plot in page.locator(".plot svg").all():
        assert plot.is_visible()
        assert plot.bounding_box()["height"] > 100
        assert plot.locator("path").count() > 5
    for title in ("Class mix", "Worker shares"):
        assert set(LABELS) <= set(page.get_by_label(title, exact=True).locator("text").all_text_contents())
    assert page.get_by_role("cell", name="<i>$T$</i>").is_visible()
    assert page.locator("b, i, script").count() == 0
    assert (requests, complaints) == ([(tmp_path / "r.html").as_uri()], [])
    assert str(tmp_path) not in page.content()


@pytest.mark.slow
def test_the_time_line_holds_the_gap_and_the_range_of_each_subset(tmp_path):
    published = weather(tmp_path)
    line, first_hour = published.attrs["time_line"], np.datetime64("2024-01-01", "s").astype(int) / 3600
    assert (np.array(line["breaks"]) / 3600 - first_hour).tolist() == [[199, 250]]
    assert {name: sum(own["counts"]) for name, own in line["subsets"].items()} == {"train": 280, "test": 100}
    note = plots(report_of(published))["Time line"][0]
    assert "train 2024-01-01 10:00 to 2024-01-15 13:00; test 2024-01-15 14:00 to 2024-01-19 17:00" in note
    assert "2 runs, with 1 gap" in note


def test_the_class_mix_is_counted_before_and_after_balancing_and_the_change_is_told(tmp_path):
    for rare in (2, 7):
        path = write_csv(tmp_path / "in.csv", a=range(30 + rare), y=["common"] * 30 + ["rare"] * rare)
        published = run(tmp_path, source={"path": path, "label": "y"}, balance={"batch_size": 4, "batches": 20})
    html = report_of(published)
    assert [word for word in plots(html)["Class mix"] if word.isdigit()] == ["30", "7", "40", "40"]
    assert "37 rows (+5)" in html


def test_sparse_rows_of_a_billion_columns_show_their_sparsity(tmp_path):
    (tmp_path / "in.libsvm").write_text("0.5 1:1 1000000000:2\n1.5 1:3\n2.5\n2.5\n")
    drawn = plots(report_of(run(tmp_path, source={"path": tmp_path / "in.libsvm", "target": 0})))
    assert list(drawn) == ["Column distributions", "Target distributions", "Sparsity", "Stage times"]
    assert "column 999999999" in drawn["Column distributions"]
    assert "stores 3 entries" in drawn["Sparsity"][0]


@pytest.mark.parametrize(("shape", "tables"), [((6, 5), {"compress": {}}), ((3, 6, 5), {}), ((6, 5, 2), {})])
@pytest.mark.slow
def test_images_are_shown_as_pictures(tmp_path, shape, tables):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).integers(0, 255, (3, *shape), np.uint8))
    html = report_of(run(tmp_path, source={"path": tmp_path / "x.npy"}, **tables))
    assert html.count("data:image/png;base64") == 3


@pytest.mark.filterwarnings("error")
@pytest.mark.slow
def test_one_row_and_columns_that_are_empty_constant_or_extreme_make_a_report(tmp_path):
    columns = {"empty": ["", ""], "flat": [3, 3], "huge": [1e150, -1e150], "close": [1, 1 + 2**-52], "inf": ["inf", 1]}
    source = {"path": write_csv(tmp_path / "in.csv", **columns)}
    published = run(
        tmp_path, source=source, holdout={"test": 0.001}, accept="empty-subset", output={"dtype": "float64"}
    )
    assert {"no value", "always 3", *columns} <= set(plots(report_of(published))["Column distributions"])

    source = {"path": write_csv(tmp_path / "in.csv", a=[0], when=["2024-01-01"], y=["p"]), "label": "y", "time": "when"}
    assert {"Time line", "Sparsity"} <= plots(report_of(run(tmp_path, source=source, compress={}))).keys()


@pytest.mark.slow
def test_thousands_of_classes_columns_and_chunks_cost_a_small_page_and_few_reads(tmp_path, monkeypatch):
    np.savez(tmp_path / "in.npz", x=np.ones((2000, 1000), np.uint8), y=np.arange(2000))
    published = run(
        tmp_path, Sizes(chunk_bytes=64_000), source={"path": tmp_path / "in.npz", "label": "y"}, accept="many-classes"
    )
    read, chunks = Array.read, set()

    def noting(array, start=0, stop=None):
        if array.folder.location.endswith("/x"):
            chunks.update(array.chunks_of(start, len(array) if stop is None else stop))
        return read(array, start, stop)

    monkeypatch.setattr(Array, "read", noting)
    html = report_of(published)
    assert (len(chunks), published.version["train/0/x"].nchunks) == (16, 125)
    assert len(html) < 400_000
    assert "1,990 others" in plots(html)["Class mix along the batches"]


def test_the_settings_show_no_folder_of_a_joined_table_or_a_function(tmp_path):
    folder = tmp_path / "private-folder"
    folder.mkdir()
    rows = write_csv(folder / "in.csv", shop=[1, 2] * 10, amount=range(20))
    shops = write_csv(folder / "shops.csv", shop=[1, 2], size=[10, 20])
    (folder / "tidy.py").write_text("def same(table):\n    return table\n")
    entries = [{"join": str(shops), "on": "shop"}, {"call": f"{folder}/tidy.py:same"}]
    html = report_of(run(tmp_path, source={"path": rows}, preprocess=entries))
    assert "shops.csv" in html
    assert "tidy.py:same" in html
    assert "private-folder" not in html


def test_a_report_goes_to_a_url_and_a_mistyped_one_is_no_local_folder(tmp_path, monkeypatch):
    store = run(tmp_path, source={"path": write_csv(tmp_path / "in.csv", a=[1, 2])}).result.store
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        assert CliRunner().invoke(main, ["report", store, "--out", f"memory:/{tmp_path}/r.html"]).exit_code == 0
    assert b"batchloom report" in fsspec.filesystem("memory").cat(f"{tmp_path}/r.html")
    refused = CliRunner().invoke(main, ["report", store, "--out", "s3:/bucket/r.html"])
    assert (refused.exit_code, "s3://bucket/r.html" in refused.stderr) == (2, True)


def test_the_command_replaces_an_earlier_report_and_no_other_file(tmp_path, monkeypatch):
    store = run(tmp_path, source={"path": write_csv(tmp_path / "in.csv", a=[1, 2])}).result.store
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        assert CliRunner().invoke(main, ["report", store]).output == "Wrote out-report.html\n"
    for arguments in ([store, "--out", "in.csv"], [store, "--out", "."], ["absent.zarr"]):
        assert CliRunner().invoke(main, ["report", *arguments]).exit_code == 2
    assert (tmp_path / "in.csv").read_text() == "a\n1\n2\n"
