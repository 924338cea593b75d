from click.testing import CliRunner

from batchloom.cli import main
from tests.reading import stores
from tests.reading.stores import cycle, flip_a_bit, path_in


def verify(*arguments):
    return CliRunner().invoke(main, ["verify", *map(str, arguments)])


def test_a_sound_store_passes_with_a_list_of_what_was_checked(tmp_path):
    published = stores.table(tmp_path, cycle(60), balance={"batch_size": 6})
    result = verify(published.result.store)
    assert result.exit_code == 0
    assert published.result.version in result.stdout
    assert "ok     every batch has its size and its mix" in result.stdout
    assert "CSR" not in result.stdout


def test_a_fault_exits_with_1_and_names_a_fix_that_works(tmp_path):
    published = stores.table(tmp_path, cycle(60))
    flip_a_bit(path_in(published, "train/0/x/c.1.0"))
    result = verify(published.result.store)
    assert result.exit_code == 1
    assert "train/0/x/c.1.0 is damaged" in result.stderr
    assert "batchloom run PIPELINE --force write" in result.stderr
    stores.table(tmp_path, cycle(60), force=["write"])
    assert verify(published.result.store).exit_code == 0


def test_every_version_is_checked_unless_one_is_named(tmp_path):
    old, new = (stores.table(tmp_path, cycle(count)) for count in (20, 30))
    flip_a_bit(path_in(old, "zarr.json"))
    result = verify(new.result.store)
    assert result.exit_code == 1
    assert f"Version {old.result.version} has 1 fault" in result.stderr
    assert verify(new.result.store, "--version", new.result.version).exit_code == 0


def test_a_path_without_a_store_is_bad_input(tmp_path):
    result = verify(tmp_path / "nothing.zarr")
    assert result.exit_code == 2
    assert "holds no published version" in result.stderr
