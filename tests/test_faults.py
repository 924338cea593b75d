"""A short fault campaign, and the moments that chance would seldom hit."""

import signal
from dataclasses import dataclass
from pathlib import Path

import pytest

from batchloom.core.errors import DamagedError
from batchloom.storage.fs import open_folder
from batchloom.storage.pipeline_file import load_pipeline
from batchloom.tasks import mover
from batchloom.tasks.compare.baseline import Baseline
from batchloom.tasks.engine.events import Observer
from batchloom.tasks.engine.runner import Runner, run_untracked
from batchloom.tasks.mover import scatter
from benchmarks.faults import KINDS, Campaign, schedule
from tests.support.fault_site import PAST, SIZES, TONIGHT, Night, Site, Undisturbed
from tests.support.fault_victim import Moment, Victim
from tests.support.fault_workloads import WORKLOADS
from tests.support.servers import with_servers
from tests.support.services import Command

SAYS_WHEN_IT_WAITS = """
import sys, traceback
from batchloom.cli import main

def hear(event, _):
    if event == "fcntl.flock" and any(frame.name == "_parse" for frame in traceback.extract_stack()):
        print("a parser waits", flush=True)

sys.addaudithook(hear)
main()
"""


def run(site, **options):
    return run_untracked(Runner(load_pipeline(site.tables(Night(0))), sizes=SIZES, **options))


@pytest.fixture
def site(tmp_path):
    """Empty, but it knows what an undisturbed run publishes."""
    folder = open_folder(tmp_path)
    undisturbed = Undisturbed(folder / "undisturbed", "dense")
    undisturbed.after(Night(0))
    return Site(folder / "site", "dense", undisturbed)


@dataclass
class Before(Observer):
    stage: str
    act: object

    def started(self, stage, attempt):
        if (stage, attempt) == (self.stage, 1):
            self.act()


@with_servers
def test_a_short_campaign_with_a_fault_of_each_kind_loses_nothing(tmp_path, s3, cluster):
    outcomes = Campaign(tmp_path, s3, cluster, list(WORKLOADS)).run(schedule(len(KINDS), list(KINDS)), seed=0, jobs=2)
    assert outcomes == {"survived": len(KINDS)}


@pytest.mark.slow
def test_a_first_run_that_is_killed_leaves_a_place_that_the_next_can_use(site):
    operations = len(Victim(site.tables(Night(0)), {}).ending().paths)
    states = set()
    for moment in [*range(1, operations - 60, operations // 12), *range(operations - 60, operations, 12)]:
        site.cache.remove(), site.store.folder.remove()
        victim = Victim(site.tables(Night(0)), {}, halt_at=Moment(moment))
        if victim.halts():
            victim.signal(signal.SIGKILL)
        victim.ending()
        root = site.store.root()
        states.add("absent" if root is None else "published" if root["latest"] else "claimed")
        assert site.fault_in(run(site).version) is None
        assert (site.cache / "scratch").sizes() == {}
    assert states == {"absent", "claimed", "published"}


@pytest.mark.slow
def test_ctrl_c_ends_a_run_whose_tasks_wait_for_another_run(site, tmp_path):
    (tmp_path / "p.toml").write_text('[source]\npath = "site/source/rows"\nlabel = "kind"\n')
    run_untracked(Runner(load_pipeline(tmp_path / "p.toml")))
    parsed = open_folder(tmp_path / ".batchloom" / "ingest")
    first, second = (parsed / key / 0 for key in parsed.children())
    with first.locked(), second.locked():
        first.remove("zarr.json"), second.remove("zarr.json")
        with Command("run", tmp_path / "p.toml", "--untracked", program=("-c", SAYS_WHEN_IT_WAITS)) as command:
            command.says("a parser waits")
            command.press_ctrl_c()
            assert command.process.wait(60) == 130
            assert command.survivors() == []


def test_a_cache_that_vanishes_during_a_run_is_computed_again(site):
    result = run(site, observers=[Before("write", site.cache.remove)])
    assert site.fault_in(result.version) is None
    assert any("is being mended" in warning for warning in result.warnings)


@pytest.mark.slow
def test_damage_that_is_met_while_mending_is_mended_too(site):
    def spoil(kind, pattern):
        for chunk in Path(site.cache.location, kind).rglob(pattern):
            chunk.write_bytes(chunk.read_bytes()[::-1])

    class WhileMending(Before):
        def warned(self, stage, message):
            if "is being mended" in message:
                if not mendings:
                    spoil("ingest", "c.0")
                mendings.append(message)

    mendings = []
    result = run(site, observers=[WhileMending("write", lambda: spoil("catalog", "c.0"))])
    assert (len(mendings), result.stages[-1].attempts) == (2, 2)
    assert site.fault_in(result.version) is None


def test_damage_to_scratch_is_not_taken_for_a_last_version_whose_subsets_are_lost(tmp_path, monkeypatch):
    folder, known_parts = open_folder(tmp_path), Baseline.known_parts
    site = Site(folder / "site", "exports", Undisturbed(folder / "undisturbed", "exports"))
    expected = site.undisturbed.after(*PAST, TONIGHT)[0]
    site.reset()

    def fails_once(baseline):
        monkeypatch.setattr(Baseline, "known_parts", known_parts)
        raise DamagedError(str(site.cache / "scratch/0"), "is missing")

    monkeypatch.setattr(Baseline, "known_parts", fails_once)
    run_untracked(Runner(load_pipeline(site.tables(TONIGHT)), sizes=SIZES))
    assert site.fault_in(expected) is None


def test_a_gather_that_is_run_again_finds_its_work_done(site, monkeypatch):
    gather, after_discarding = scatter._gather, []

    def twice(source, task):
        gather(source, task)
        after_discarding.append(task.scattered and task.is_last_reader)
        return gather(source, task)

    monkeypatch.setattr(scatter, "_gather", twice)
    monkeypatch.setattr(mover.Gathering, "of", lambda *_: None)  # as on a cluster, where a task may run twice
    result = run(site)
    assert any(after_discarding)
    assert (result.stages[-1].attempts, site.fault_in(result.version)) == (1, None)


@pytest.mark.slow
def test_a_reader_is_not_disturbed_when_its_version_is_written_again(site):
    run(site)
    with site.being_read():
        while len(site.readings) < 10:
            assert run(site, force=["write"]).stages[-1].state == "computed"
    assert site.misreadings() == []
