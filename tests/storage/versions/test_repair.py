"""A damaged root is named as such, and rebuilt."""

import math
import os
import shutil

import pytest
import zarr

import batchloom
from batchloom import DamagedError, InputError, versioning
from batchloom.storage.fs import open_folder
from batchloom.storage.versions import Store
from tests.support.stores import Nights, command


@pytest.fixture
def nights(tmp_path):
    return Nights(tmp_path, tmp_path / "out.zarr")


def published_hours_apart(nights, count):
    versions = nights.publish(count)
    for hour, version in enumerate(versions):
        os.utime(nights.store / version / "zarr.json", (3600 * hour, 3600 * hour))
    return versions


def objects(store):
    return {path: path.read_bytes() for path in store.glob("*/**/*") if path.is_file()}


DAMAGE = {
    "deleted": lambda root: root.unlink(),
    "emptied": lambda root: root.write_bytes(b""),
    "zeroed": lambda root: root.write_bytes(bytes(root.stat().st_size)),
    "cut short": lambda root: root.write_bytes(root.read_bytes()[: root.stat().st_size // 2]),
    "attributes replaced": lambda root: zarr.open_group(root.parent).attrs.put({"mine": 1}),
    "history replaced": lambda root: zarr.open_group(root.parent).attrs.update(history="made on Monday"),
    "history emptied": lambda root: zarr.open_group(root.parent).attrs.update(history=[]),
    "latest unknown": lambda root: zarr.open_group(root.parent).attrs.update(latest="best"),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.slow
def test_a_damaged_root_is_named_by_every_command_and_repair_removes_nothing(nights, damage):
    versions = published_hours_apart(nights, 3)
    (nights.store / versions[0] / "model.pt").write_text("mine")
    before = objects(nights.store)
    DAMAGE[damage](nights.store / "zarr.json")

    for name, *rest in (["inspect"], ["verify"], ["diff"], ["tag", "prod"], ["rollback"]):
        ending = command(name, nights.store, *rest)
        assert ending.exit_code == 1, name
        assert f"{nights.store}/zarr.json is " in ending.stderr
        assert f"`batchloom repair {nights.store}`" in ending.stderr
        assert "--force" not in ending.stderr
    with pytest.raises(DamagedError, match=r"^\S+zarr.json is .*\n`batchloom repair.*nothing.$"):
        nights.run(2)

    assert command("repair", nights.store).exit_code == 0
    assert (nights.listed, nights.attributes["latest"]) == (versions, versions[-1])
    assert nights.attributes["batchloom_format"] == 3
    assert objects(nights.store) == before
    assert command("verify", nights.store).exit_code == 0


def test_no_flipped_bit_changes_unseen_which_versions_are_read_and_repair_restores_them(nights):
    a, b, c = published_hours_apart(nights, 3)
    nights.edit(
        history=[{key: entry[key] for key in ("version", "published")} for entry in nights.attributes["history"]]
    )
    versioning.tag(nights.store, "prod", a)
    versioning.rollback(nights.store)
    store, root = Store(open_folder(nights.store)), nights.store / "zarr.json"
    sound = root.read_bytes()
    format_at = sound.index(b'format": 3') + len(b'format": ')
    for position in {*range(len(sound))} - {format_at}:  # a higher format cannot be told from a later release's
        root.write_bytes(sound[:position] + bytes([sound[position] ^ 1 << position % 8]) + sound[position + 1 :])
        try:
            store.root()
        except DamagedError:
            warnings = versioning.repair(nights.store).warnings
            if not store.tags():
                assert "tag" in str(warnings), position
                versioning.tag(nights.store, "prod", a)
        seen = store.root()
        found = [entry["version"] for entry in seen["history"]], seen["latest"], store.held(), [*store.tags().values()]
        assert found == ([a, b, c], b, b, [a]), (position, sound[max(0, position - 20) : position + 1])


def test_tags_a_hold_and_own_attributes_outlive_the_end_of_the_file(nights):
    a, b, c = published_hours_apart(nights, 3)
    zarr.open_group(nights.store).attrs["owner"] = {"team": "risk"}
    versioning.tag(nights.store, "prod", a)
    versioning.rollback(nights.store)
    DAMAGE["cut short"](nights.store / "zarr.json")
    done = versioning.repair(nights.store)
    assert (done.versions, done.latest, done.held, done.tags) == ([a, b, c], b, True, {"prod": a})
    assert (nights.attributes["owner"], nights.attributes["batchloom_format"]) == ({"team": "risk"}, 3)


def test_a_version_that_is_not_whole_is_left_unlisted_and_in_place(nights):
    a, b = nights.publish(2)
    versioning.tag(nights.store, "prod")
    (nights.store / b / "train/0/x/c.0.0").unlink()
    before = objects(nights.store)
    ending = command("repair", nights.store)
    assert f"{b} is not a whole version" in ending.stderr
    assert "The tag prod is lost" in ending.stderr
    assert (nights.listed, nights.attributes["latest"], objects(nights.store)) == ([a], a, before)
    assert nights.run(1).version == b == batchloom.open(nights.store).version


def test_a_sound_root_and_what_is_no_store_are_left_as_they_are(nights, tmp_path):
    nights.publish(2)
    before = (nights.store / "zarr.json").read_bytes()
    assert "Nothing to repair" in command("repair", nights.store).stdout
    assert (nights.store / "zarr.json").read_bytes() == before

    zarr.open_group(tmp_path / "theirs.zarr").create_group("0123456789ab")
    with pytest.raises(InputError, match="something other than a batchloom store"):
        versioning.repair(tmp_path / "theirs.zarr")
    with pytest.raises(InputError, match="holds nothing to repair"):
        versioning.repair(tmp_path / "mistyped.zarr")
    assert not (tmp_path / "mistyped.zarr").exists()
    nights.edit(batchloom_format=4)
    with pytest.raises(InputError, match="Upgrade batchloom"):
        versioning.repair(nights.store)


def test_the_latest_of_the_old_root_counts_for_more_than_the_times_of_a_copy(nights, tmp_path):
    versions = nights.publish(3)
    copy = Nights(tmp_path, shutil.copytree(nights.store, tmp_path / "copy.zarr"))
    os.utime(copy.store / versions[-1] / "zarr.json", (0, 0))
    DAMAGE["history emptied"](copy.store / "zarr.json")
    assert versioning.repair(copy.store).latest == versions[-1]


@pytest.mark.parametrize("remedy", ["repair", "rollback"])
def test_a_latest_that_was_edited_by_hand_is_a_fault(nights, remedy):
    a, b = nights.publish(2)
    nights.edit(latest=a)
    ending = command("verify", nights.store)
    assert ending.exit_code == 1
    assert f"edited by hand: plain Zarr readers get {a}, and batchloom {b}" in ending.stderr
    command(remedy, nights.store, *(["--to", a] if remedy == "rollback" else []))
    assert command("verify", nights.store).exit_code == 0
    assert nights.attributes["latest"] == batchloom.open(nights.store).version == (a if remedy == "rollback" else b)


def test_attributes_that_json_lacks_do_not_stop_publishing(nights):
    nights.run(0)
    zarr.open_group(nights.store).attrs.update(loss=math.nan, bounds=[-math.inf, math.inf], tags=["mine"])
    assert nights.run(1).version == nights.attributes["latest"]
    versioning.tag(nights.store, "prod")
    assert math.isnan(nights.attributes["loss"])
    assert (nights.attributes["bounds"], nights.attributes["tags"]) == ([-math.inf, math.inf], ["mine"])
