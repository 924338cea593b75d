"""tag, rollback and diff."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import batchloom
from batchloom import DamagedError, InputError
from batchloom.reading.difference import diff
from batchloom.storage.fs import open_folder
from batchloom.storage.versions import Store
from batchloom.versioning import repair, rollback, tag
from tests.support import run, write_csv
from tests.support.s3_proxy import Instead, refusal
from tests.support.servers import with_servers
from tests.support.stores import Nights, command

LATEST_ONLY = {"keep": 1, "keep_for": "0s"}


@pytest.fixture
def nights(tmp_path):
    return Nights(tmp_path, tmp_path / "out.zarr")


@pytest.fixture(params=["disk", pytest.param("s3", marks=with_servers)])
def anywhere(request, tmp_path):
    return Nights(tmp_path, f"{tmp_path if request.param == 'disk' else request.getfixturevalue('prefix')}/out.zarr")


def test_a_tagged_version_is_never_pruned_until_its_tag_goes(anywhere):
    first = anywhere.run(0).version
    assert tag(anywhere.store, "prod") == first
    last = [anywhere.run(night, **LATEST_ONLY).version for night in (1, 2)][-1]
    assert anywhere.listed == [first, last]
    assert next(iter(batchloom.open(anywhere.store, "prod").loader(batch_size=9, shuffle=False)))["x"].tolist() == [
        [row] for row in range(4)
    ]
    assert tag(anywhere.store, "prod", delete=True) == first
    anywhere.run(2, **LATEST_ONLY)
    assert open_folder(anywhere.store).children() == [last, "pruned", "zarr.json"]


def test_a_tag_works_wherever_a_version_does(nights, tmp_path):
    a, b = nights.publish(2)
    assert f"Tagged version {a} as v1.0" in command("tag", nights.store, "v1.0", "--version", a).stdout
    assert batchloom.open(nights.store, "v1.0").version == a
    assert json.loads(command("inspect", nights.store, "--version", "v1.0", "--json").stdout)["version"] == a
    assert re.findall(r"version (\w+)", command("verify", nights.store, "--version", "v1.0").stdout) == [a]
    command("report", nights.store, "--version", "v1.0", "--out", tmp_path / "r.html")
    assert f"Version {a}" in (tmp_path / "r.html").read_text()
    assert diff(nights.store, "v1.0").a == tag(nights.store, "prod", "v1.0") == rollback(nights.store, "v1.0") == a
    assert f"from version {a} to {b}" in command("tag", nights.store, "prod", "--version", b).stdout


def test_plain_zarr_sees_a_rollback_which_holds_while_runs_publish(anywhere):
    a, b, _ = anywhere.publish(3)
    assert [rollback(anywhere.store), rollback(anywhere.store)] == [b, a]
    newest = anywhere.run(3, **LATEST_ONLY).version
    assert anywhere.attributes["latest"] == batchloom.open(anywhere.store).version == a
    assert anywhere.listed == [a, newest]
    assert rollback(anywhere.store, release=True) == newest
    assert anywhere.attributes["latest"] == batchloom.open(anywhere.store).version == newest
    assert anywhere.run(4).version == anywhere.attributes["latest"]


def test_keep_for_counts_from_the_end_of_a_hold(nights):
    a, _ = nights.publish(2)
    store, day = Store(open_folder(nights.store)), 86400
    store.hold(a)
    store.release(now=10**10)
    assert [store.expired(1, day, 10**10 + later) for later in (day - 1, day)] == [[], [a]]


def test_tags_and_rollbacks_beside_runs_lose_no_update(anywhere):
    first = anywhere.run(0).version
    with ThreadPoolExecutor(4) as threads:
        runs = threads.submit(lambda: [anywhere.run(night).version for night in (1, 2)])
        held = threads.submit(rollback, anywhere.store, first)
        list(threads.map(lambda number: tag(anywhere.store, f"t{number}", first), range(8)))
    assert anywhere.listed == [first, *runs.result()]
    assert anywhere.attributes["latest"] == held.result() == first
    assert anywhere.attributes["batchloom_tags"] == {f"t{number}": first for number in range(8)}


@with_servers
def test_a_rollback_whose_reply_was_lost_goes_back_one_version(s3, prefix, tmp_path):
    nights = Nights(tmp_path, f"{prefix}/out.zarr")
    versions = nights.publish(3)
    lost = [Instead(refusal(412, "PreconditionFailed"), reaches_the_server=True)]
    s3.interfere = lambda request: lost.pop() if lost and request.method == "PUT" else None
    assert rollback(nights.store) == nights.attributes["latest"] == versions[1]
    assert not lost
    prefix.remove("out.zarr/zarr.json")
    assert sorted(repair(nights.store).versions) == sorted(versions)


@pytest.mark.parametrize("name", ["", "latest", "previous", "0123456789ab", "a b", "a/b", "a@b", "a\n", "x" * 101, 7])
def test_a_name_that_could_be_mistaken_is_no_tag(nights, name):
    with pytest.raises(InputError, match="cannot be a tag"):
        tag(nights.store, name)


def test_what_cannot_be_done_is_refused_and_changes_nothing(nights):
    for arguments in (["tag", "prod"], ["tag", "prod", "--delete"], ["rollback"], ["rollback", "--release"], ["diff"]):
        assert "holds no published version" in command(arguments[0], nights.store, *arguments[1:]).stderr
    assert not nights.store.exists()
    (only,) = nights.publish(1)
    before = nights.attributes
    for name, *rest, message in (
        ("rollback", f"no version before {only}"),
        ("diff", f"no version before {only}"),
        ("rollback", "--to", "prod", 'no version "prod"'),
        ("rollback", "--to", only, "--release", "Leave out the version"),
        ("tag", "prod", "--delete", 'no tag "prod"'),
        ("tag", "prod", "--delete", "--version", only, "Leave out the version"),
    ):
        ending = command(name, nights.store, *rest)
        assert (ending.exit_code, message in ending.stderr) == (2, True), ending.stderr
    assert "There was no hold" in command("rollback", nights.store, "--release").stdout
    assert nights.attributes == before


def test_no_rollback_leads_to_a_version_that_lacks_a_chunk(nights):
    a, b = nights.publish(2)
    (nights.store / a / "train/0/x/c.0.0").unlink()
    with pytest.raises(DamagedError, match=f"{a} is not whole"):
        rollback(nights.store)
    assert nights.attributes["latest"] == b


def test_diff_names_the_settings_sources_rows_classes_and_columns_that_differ(tmp_path):
    (data := tmp_path / "data").mkdir()
    source = {"path": data, "label": "y", "categorical": "via"}
    write_csv(data / "1.csv", amount=[1, 3], via=["shop", "web"], y=["ok", "ok"])
    write_csv(data / "2.csv", amount=[5], via=["web"], y=["refund"])
    write_csv(data / "3.csv", amount=[7], via=["web"], y=["ok"])
    a = run(tmp_path, source=source)
    (data / "2.csv").unlink()
    write_csv(data / "3.csv", amount=[700], via=["web"], y=["ok"])
    write_csv(data / "4.csv", amount=[0, 1], via=["app", "web"], y=["fraud", "ok"])
    b = run(tmp_path, source=source, seed=1, shuffle={})

    found = json.loads(command("diff", a.result.store, "--json").stdout)
    old, new = a.attrs["features"], b.attrs["features"]
    (app,) = set(new) - set(old)
    assert np.allclose(found.pop("means")["amount"], [4, 141])
    assert found == {
        "a": a.result.version,
        "b": b.result.version,
        "settings": {"seed": [0, 1], "shuffle": [None, {}]},
        "sources": {"new": [f"{data}/4.csv"], "lost": [f"{data}/2.csv"], "changed": [f"{data}/3.csv"]},
        "rows": [4, 5],
        "examples": {"train": [4, 5]},
        "class_counts": {"ok": [3, 4], "refund": [1, 0], "fraud": [0, 1]},
        "classes": {"new": ["fraud"], "lost": ["refund"], "moved": {"ok": [0, 1]}},
        "columns": {"new": [app], "lost": [], "moved": {old[1]: [1, 2], old[2]: [2, 3]}},
        "fields": {},
        "codes": {},
    }
    shown = command("diff", a.result.store, b.result.version, a.result.version).stdout
    for line in ("seed: 1 to 0", "shuffle: {} to unset", "5 to 4 (-1)", 'moved: "ok" 1 to 0', '"amount": 141 to 4'):
        assert line in shown
    assert "are the same" in command("diff", a.result.store, b.result.version).stdout


def test_under_a_hold_a_run_says_so_and_on_unchanged_data_publishes_nothing(nights, tmp_path):
    a, b = nights.publish(2)
    rollback(nights.store)
    (tmp_path / "out.toml").write_text('[source]\npath = "in.csv"\nlabel = "y"')
    root = nights.store / "zarr.json"
    before = root.stat()
    ending = command("run", tmp_path / "out.toml", "--untracked")
    assert f"Up to date: version {b}" in ending.stdout
    assert f"{b} is published beside {a}, which a rollback holds as the latest" in ending.stderr
    assert (root.stat().st_ino, root.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    assert f"rollback {nights.store} --release" in nights.run(2).warnings[-1]

    # With the old data back, the held version is the newest too, and stays the latest after the hold.
    assert (nights.run(0).warnings, rollback(nights.store, release=True)) == ([], a)


def test_inspect_shows_tags_and_a_hold(nights):
    a, b = nights.publish(2)
    tag(nights.store, "candidate")
    rollback(nights.store)
    shown = command("inspect", nights.store).stdout
    assert re.search(rf"{b} .* tag candidate *\n{a} .* latest, held", shown)
    summary = json.loads(command("inspect", nights.store, "--json").stdout)
    assert [summary[key] for key in ("version", "latest", "held", "tags")] == [a, a, a, {"candidate": b}]


def test_diff_names_the_codes_that_moved_and_the_columns_of_codes(tmp_path):
    def night(**columns):
        path = write_csv(tmp_path / "in.csv", amount=range(6), **columns)
        rules = {name: {"encode": "codes"} for name in columns} | {"url": {"encode": "hash", "buckets": 9}}
        return run(tmp_path, source={"path": path}, columns=rules).result.store

    # Codes start at 2, and go by falling count.
    night(shop="pppqqr", user="aaabbc", url="uuuvvw")
    store = night(city="xxxxxx", shop="pppqqr", user="bbbaad", url="wwwvvu")
    found = diff(store)
    assert found.to_json()["codes"] == {"user": {"new": ["d"], "lost": ["c"], "moved": {"a": [2, 3], "b": [3, 2]}}}
    assert (found.fields["codes"].new, found.fields["codes"].moved["user"]) == (["city"], [1, 2])
    assert '"user", moved: "a" 2 to 3, "b" 3 to 2' in command("diff", store).stdout


@pytest.mark.parametrize("kind", ["query", "arrays"])
def test_a_diff_does_not_show_the_cache_files_that_hold_a_query_result_or_python_data(tmp_path, kind):
    tables = {"output": {"path": tmp_path / "out.zarr"}, "run": {"cache": tmp_path / "cache"}}

    def night(rows, **others):
        if kind == "arrays":
            batchloom.run(tables | others, data=np.arange(2.0 * rows).reshape(rows, 2), tracked=False)
        else:
            source = {"query": f"select range as a, 2 * range as b from range({rows})"}
            batchloom.run(tables | others | {"source": source}, tracked=False)

    night(20)
    night(30)
    found = diff(tmp_path / "out.zarr")
    assert list(found.settings) == ([] if kind == "arrays" else ["source.query"])
    assert found.to_json()["sources"] == {"new": [], "lost": [], "changed": ["the data"]}
    night(30, seed=1)
    found = diff(tmp_path / "out.zarr")
    assert (found.settings, found.sources.changed) == ({"seed": [0, 1]}, [])
