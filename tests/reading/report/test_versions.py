"""The report's plots over the versions."""

import math
import re
from html import unescape

import numpy as np
import pytest

import batchloom
from batchloom.reading.difference import column_means
from batchloom.reading.report import render
from batchloom.reading.version import Version
from tests.support import run, write_csv


def night(folder, **columns):
    return run(folder, source={"path": write_csv(folder / "in.csv", **columns), "label": "y"}).result.version


def texts(html, title):
    body = re.search(rf"<h2>{title}</h2>(.*?)</section>", html, re.DOTALL)[1]
    return [unescape(text) for text in re.findall(r">([^<>]+)</(?:text|td)>", body)]


@pytest.mark.slow
def test_rows_class_shares_and_means_are_plotted_with_tags_and_a_hold(tmp_path):
    store = tmp_path / "out.zarr"
    a = night(tmp_path, calm=[1, 2], amount=[1, 2], y=["ok", "ok"])
    assert "over the versions" not in render(Version.open(store))
    b = night(tmp_path, calm=[1, 2] * 617, amount=[100, 200] * 617, y=["<b>", "ok"] * 617)
    batchloom.tag(store, "next")
    batchloom.rollback(store)
    html = render(Version.open(store))
    assert {a[:6], b[:6], "1,234", "latest", "held", "tag next"} <= set(texts(html, "Rows over the versions"))
    assert {"<b>", "ok"} <= set(texts(html, "Class shares over the versions"))
    assert [text for text in texts(html, "Column means over the versions") if text in ("calm", "amount")] == ["amount"]
    assert {"latest, held", "tag next"} <= set(texts(html, "Versions"))
    assert "<b>" not in html


def test_a_column_is_followed_by_its_name_through_versions_that_move_or_lack_it(tmp_path):
    names = [
        night(tmp_path, a=[1, 3], b=[5, 5], y=[0, 1]),
        night(tmp_path, b=[5, 5], y=[0, 1]),
        night(tmp_path, b=[5, 5], a=[10, 14], y=[0, 1]),
    ]
    found = column_means([Version.open(tmp_path / "out.zarr", name) for name in names])
    np.testing.assert_equal(found, [("a", [2, math.nan, 12], 10), ("b", [5, 5, 5], 0)])


def test_a_damaged_old_version_does_not_stop_the_report(tmp_path):
    names = [night(tmp_path, a=range(rows), y=["p"] * rows) for rows in (2, 3, 4)]
    (tmp_path / "out.zarr" / names[0] / "statistics/mean/c.0").unlink()
    shown = texts(render(Version.open(tmp_path / "out.zarr")), "Rows over the versions")
    assert [name[:6] in shown for name in names] == [False, True, True]


def test_a_rare_class_is_shown_by_itself_and_the_newest_source_first(tmp_path):
    (tmp_path / "in").mkdir()
    for name, frauds in (("b", 20), ("a", 3)):
        kinds = ["fraud"] * frauds + ["ok"] * (1000 - frauds)
        days = (np.datetime64("2024-01-01") + np.arange(1000) % 50).astype(str)
        write_csv(tmp_path / "in" / f"{name}.csv", day=days, amount=np.arange(1000) + frauds / 100, y=kinds)
        store = run(tmp_path, source={"path": tmp_path / "in", "label": "y", "time": "day"})
    assert store.attrs["time_line"]["rare_classes"] == {"fraud": [2] * 3 + [1] * 17 + [0] * 30}
    html = render(Version.open(store.result.store))
    assert {"fraud", "20", "23"} <= set(texts(html, "Rare classes over the versions"))
    assert "fraud" in texts(html, "Rare classes over time")
    assert {"amount", "ok", "fraud"} <= set(texts(html, "Columns by class"))
    assert texts(html, "Sources")[::3] == ["a.csv", "b.csv"]
    assert "<details>" in html
    assert " std" not in html.partition("<h2>Change</h2>")[2].partition("</section>")[0]
