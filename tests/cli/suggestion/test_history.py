import re

import pytest
from click.testing import CliRunner

import batchloom
from batchloom.cli import main
from tests.support.history import payments


def suggested(folder, frame):
    frame.to_csv(folder / "payments.csv", index=False)
    return CliRunner().invoke(main, ["init", str(folder / "payments.csv"), "--label", "fraud"]).stdout


@pytest.fixture
def frame():
    rows = payments(0, 400, huge=False).sort_values("at").drop(columns=["customer", "shop"]).fillna(1)
    return rows.assign(customer_id=rows.id % 37).rename(columns={"amount": 'amount "net"'})


@pytest.mark.slow
def test_init_offers_an_entry_that_runs_where_an_id_comes_again(tmp_path, frame):
    text = suggested(tmp_path, frame)
    (entry,) = re.findall(r"(?m)^# \[\[history\]\].*\n(?:# .*\n)+", text)
    (tmp_path / "p.toml").write_text(text.replace(entry, re.sub(r"(?m)^# ", "", entry)))
    data = batchloom.open(batchloom.run(tmp_path / "p.toml", tracked=False).store)
    assert {"earlier_rows_1d", "earlier_mean_30d"} <= set(data.features)
    page = CliRunner().invoke(main, ["report", str(tmp_path / "p.zarr"), "--out", str(tmp_path / "r.html")])
    assert page.exit_code == 0
    assert "earlier_mean_30d" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize("without", ["at", "customer_id"])
def test_init_offers_none_without_a_time_or_such_an_id(tmp_path, frame, without):
    assert "[[history]]" not in suggested(tmp_path, frame.drop(columns=without))


@pytest.mark.slow
def test_the_entry_reads_neither_a_target_nor_a_time_that_go_by_their_positions(tmp_path):
    rows = [f"{n % 13},{n % 17},{n % 5 + 1},{874_000_000 + n * n}\n" for n in range(200)]
    (tmp_path / "ratings.csv").write_text("".join(rows))
    text = CliRunner().invoke(main, ["init", str(tmp_path / "ratings.csv")]).stdout
    assert '# aggregate = { earlier_rows = "count(*)" }' in text
