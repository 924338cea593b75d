"""A scheduled pipeline on PostgreSQL, for three nights under `batchloom serve`."""

import pytest

import batchloom
from batchloom.storage.fs.local import LocalFolder
from batchloom.storage.versions import Store
from tests.support.postgres import PASSWORD
from tests.support.services import Command, PrefectApi, eventually

pytestmark = [pytest.mark.system, pytest.mark.xdist_group("serve")]

NIGHT = (
    "insert into payments select timestamp '2024-01-0{}' + i * interval '1 minute', (i % 37) * 1.25, i % 5 = 0 "
    "from generate_series(1, 300) as i order by random()"
)


def test_each_night_with_new_rows_is_a_version_and_the_password_is_nowhere(tmp_path, postgres):
    postgres.execute("create table payments (paid timestamp, amount numeric(10, 2), fraud boolean)", NIGHT.format(1))
    path, store = tmp_path / "shop.toml", Store(LocalFolder(str(tmp_path / "shop.zarr")))
    path.write_text(
        f'[source]\ndatabase = "{postgres.url}"\nquery = "select * from payments"\ntime = "paid"\nlabel = "fraud"\n'
        '[normalize]\n[schedule]\ninterval = "5s"\n'
    )
    with Command("serve", path, "--port", 0, PREFECT_HOME=tmp_path / "prefect") as command:
        api = PrefectApi(command.says(r"UI is at (http://127\.0\.0\.1:\d+)\n")[1])
        eventually(store.latest, "the first version")
        for night in (2, 3):
            postgres.execute(NIGHT.format(night))
            eventually(lambda night=night: len(store.history()) == night, f"the version of night {night}")
        eventually(
            lambda: sum(run["state_name"] == "Completed" for run in api.runs("shop")) > 3, "a night without news"
        )
        command.press_ctrl_c()
        command.wait()
    assert len(store.history()) == 3
    assert len(next(iter(batchloom.open(tmp_path / "shop.zarr").loader("train", batch_size=1000)))["x"]) == 900
    assert PASSWORD not in command.out + command.err
    assert [file for file in tmp_path.rglob("*") if file.is_file() and PASSWORD.encode() in file.read_bytes()] == [path]
