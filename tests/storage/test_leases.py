import threading
import time

import pytest

from batchloom.storage.cache import Cache
from batchloom.storage.fs import open_folder
from batchloom.storage.leases import Lease, removing
from batchloom.storage.versions import Store


@pytest.fixture(params=[Cache, Store])
def ledger(request, tmp_path):
    return request.param(open_folder(tmp_path / "place")).update_leases


def removable(ledger, *names):
    with removing(ledger, lambda: set(names)) as free:
        return free


def leases_in(ledger):
    seen = {}
    ledger(lambda leases: seen.update(leases) or leases)
    return seen


def test_a_name_can_be_removed_only_when_every_holder_has_let_go(ledger):
    first, second = Lease(ledger), Lease(ledger)
    first.hold({"a", "b"})
    second.hold({"b"})
    assert removable(ledger, "a", "b", "c") == {"c"}
    first.release()
    assert removable(ledger, "a", "b", "c") == {"a", "c"}
    second.release()
    assert leases_in(ledger) == {}


def test_a_run_waits_for_a_name_that_is_being_removed(ledger):
    lease = Lease(ledger)
    waiting = threading.Thread(target=lease.hold, args=({"a", "b"},))
    with removing(ledger, lambda: {"a"}):
        waiting.start()
        while not lease.names:
            time.sleep(0.01)
        assert lease.names == {"b"}
    waiting.join()
    assert lease.names == {"a", "b"}
    lease.release()


def test_a_name_that_came_into_use_since_the_first_look_is_not_removed(ledger):
    looks = iter([{"a", "b"}, {"b"}])
    with removing(ledger, lambda: next(looks)) as free:
        assert free == {"b"}


@pytest.mark.parametrize(("seconds_left", "free"), [(3600, set()), (-1, {"a"})])
def test_a_lease_from_another_machine_counts_until_it_expires(ledger, seconds_left, free):
    lease = {
        "names": ["a"],
        "removes": False,
        "expires": time.time() + seconds_left,
        "machine": "far",
        "process": 2**30,
    }
    ledger(lambda _: {"token": lease})
    assert removable(ledger, "a") == free


def test_a_held_lease_is_renewed(ledger):
    lease = Lease(ledger, seconds=0.2)
    lease.hold({"a"})
    first = leases_in(ledger)[lease.token]["expires"]
    deadline = time.time() + 60
    while leases_in(ledger)[lease.token]["expires"] == first:
        assert time.time() < deadline
        time.sleep(0.02)
    lease.release()


@pytest.mark.parametrize("damage", [b"", b'{"token": {"nam', b'{"token": {"names": ["a"]}}', b"[1]"])
def test_a_damaged_list_of_leases_stops_nobody(tmp_path, damage):
    (tmp_path / "batchloom-leases.json").write_bytes(damage)
    assert removable(Cache(open_folder(tmp_path)).update_leases, "a") == {"a"}
