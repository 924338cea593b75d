"""The commands that show a store, check it, and choose among its versions."""

import os
import shlex
from collections.abc import Callable
from typing import TYPE_CHECKING

import click
from click.decorators import FC

import batchloom
from batchloom.core.errors import BatchloomError, InputError
from batchloom.core.urls import without_secrets
from batchloom.core.wording import byte_size, counted

if TYPE_CHECKING:
    from batchloom.reading.version import Version
    from batchloom.storage.versions import Store

_MOST_FAULTS = 20


def _check_store(_context: click.Context, _argument: click.Parameter, location: str) -> str:
    if location.endswith(".toml") and os.path.isfile(location):
        raise InputError(
            f"{location} is a pipeline file, and this command takes the store that it writes.\n"
            f"Give its output.path, which by default is {location.removesuffix('.toml')}.zarr."
        )
    return location


def _version(help: str = "Show this version or tag, not the latest.") -> Callable[[FC], FC]:
    return click.option("--version", "name", metavar="VERSION", help=help)


_store = click.argument("store", callback=_check_store)
_fold = click.option("--fold", type=int, metavar="N", help="Show this fold of it, counted from 0.")
_as_json = click.option("--json", "as_json", is_flag=True, help="Print everything as one JSON object.")


def _open(store: str, name: str | None, fold: int | None = None) -> "Version":
    from batchloom.reading.version import Version

    version = Version.open(store, name)
    return version if fold is None else version.fold(fold)


def _root(store: str) -> "Store":
    from batchloom.storage.fs import open_folder
    from batchloom.storage.versions import Store

    return Store(open_folder(store))


@click.command(short_help="Show what a store holds.")
@_store
@_version()
@_fold
@_as_json
def inspect(store: str, name: str | None, fold: int | None, as_json: bool) -> None:
    """Show the versions, shapes, class counts, statistics and sizes of STORE."""
    from batchloom.cli.display.inspection import print_store

    print_store(_open(store, name, fold), as_json)


@click.command(short_help="Show the first examples, or where a row went.")
@_store
@click.option("--subset", default="train", metavar="S", show_default=True, help="train, validation or test.")
@click.option("--row", type=click.IntRange(0), metavar="N", help="Say where this row of the source went, from 0.")
@_version()
def rows(store: str, subset: str, row: int | None, name: str | None) -> None:
    """Show the first examples of STORE as a model gets them, or where a source row went, and if nowhere, why."""
    from batchloom.cli.display.examples import print_examples
    from batchloom.cli.display.terminal import say
    from batchloom.reading.whereabouts import whereabouts

    if row is None:
        print_examples(_open(store, name), subset)
    else:
        for line in whereabouts(_open(store, name), row):
            say(line)


@click.command(short_help="Read all of a store, and check it.")
@_store
@_version("Check only this version, not all of them.")
def verify(store: str, name: str | None) -> None:
    """Read every chunk of STORE, and check what the stages promise."""
    from batchloom.cli.display.terminal import say, text
    from batchloom.reading.verify import verify_store

    errors, opened = [], _root(store)
    for version, verdict in verify_store(store, name):
        size = "" if verdict.bytes is None else f" ({byte_size(verdict.bytes)})"
        say(text(f"version {version}{size}", "bold"))
        for promise in verdict.passed:
            say(text("  ok     ", "green"), promise)
        for fault in verdict.faults[:_MOST_FAULTS]:
            say(text("  FAULT  ", "bold red"), fault)
        if len(verdict.faults) > _MOST_FAULTS:
            say(f"  and {len(verdict.faults) - _MOST_FAULTS:,} more")
        if verdict.faults:
            errors.append(f"Version {version} has {counted(len(verdict.faults), 'fault')}: {verdict.faults[0]}")
    if errors:
        errors.append(
            "`batchloom run PIPELINE --force write`, with a version's own data and settings, writes it again. "
            "`batchloom clean`, with a lower output.keep and output.keep_for, prunes old ones. "
            "`batchloom repair` takes a version that lacks objects off the list."
        )
    if edited := opened.edited_latest():
        fault = f"latest was edited by hand: plain Zarr readers get {edited}, and batchloom {opened.latest()}."
        say(text("root", "bold"))
        say(text("  FAULT  ", "bold red"), fault)
        errors += [
            f"The root's {fault}",
            f"`batchloom rollback STORE --to {edited}` makes it the latest for all. `batchloom repair` undoes it.",
        ]
    if errors:
        raise BatchloomError("\n".join(errors))


@click.command(short_help="Write an HTML page with plots of a store.")
@_store
@click.option("--out", metavar="FILE", help="A path or URL to write it to.  [default: NAME-report.html, here]")
@_version()
@_fold
def report(store: str, out: str | None, name: str | None, fold: int | None) -> None:
    """Write one self-contained HTML page about STORE: class mix, workers, columns, time line and more."""
    from batchloom.cli.display.terminal import say
    from batchloom.reading.report import write_report

    say(f"Wrote {write_report(_open(store, name, fold), out)}")


@click.command(short_help="Show what differs between two versions.")
@_store
@click.argument("a", required=False)
@click.argument("b", required=False)
@_as_json
def diff(store: str, a: str | None, b: str | None, as_json: bool) -> None:
    """Show what differs between the versions or tags A and B of STORE.

    B is by default the newest version, and A the one before it.
    """
    from batchloom.cli.display.terminal import print_json, say, text

    difference = batchloom.diff(store, a, b)
    if as_json:
        print_json(difference.to_json())
        return
    say("From version ", text(difference.a, "bold"), " to ", text(difference.b, "bold"))
    above = ""
    for heading, line in difference.lines():
        say(f"  {heading if heading != above else '':10}{line}")
        above = heading
    if not above:
        say("  Their settings, sources, rows, classes, columns and codes are the same.")


@click.command(short_help="Name a version, and keep it from being pruned.")
@_store
@click.argument("label", metavar="NAME")
@_version("Tag this version, not the latest.")
@click.option("--delete", is_flag=True, help="Remove the tag.")
def tag(store: str, label: str, name: str | None, delete: bool) -> None:
    """Give the NAME to a version of STORE. It is then never pruned, and NAME works wherever a version does.

    A tag that exists is moved.
    """
    from batchloom.cli.display.terminal import say

    before = _root(store).tags().get(label)
    version = batchloom.tag(store, label, name, delete=delete)
    if delete:
        say(f"Removed the tag {label} from version {version}.")
    elif before in (None, version):
        say(f"Tagged version {version} as {label}.")
    else:
        say(f"Moved the tag {label} from version {before} to {version}.")


@click.command(short_help="Make an earlier version the latest.")
@_store
@click.option("--to", metavar="VERSION", help="A version or a tag.  [default: the one before the latest]")
@click.option("--release", is_flag=True, help="End the hold: the newest version becomes the latest.")
def rollback(store: str, to: str | None, release: bool) -> None:
    """Make an earlier version of STORE the latest, and hold it there. Runs go on publishing beside it."""
    from batchloom.cli.display.terminal import say

    was_held = _root(store).held()
    version = batchloom.rollback(store, to, release=release)
    if release:
        say(f"{'The hold has ended' if was_held else 'There was no hold'}. Version {version} is the latest.")
    else:
        say(f"Version {version} is the latest, and is held there. Runs publish beside it.")
        say(f"`batchloom rollback {shlex.quote(without_secrets(store))} --release` ends the hold.")


@click.command(short_help="Rebuild a store's damaged root.")
@_store
def repair(store: str) -> None:
    """Rebuild the root of STORE from its whole versions. Nothing is removed.

    Tags, a hold and your own attributes are kept as far as the old root can be read.
    """
    from batchloom.cli.display.terminal import print_warning, say

    done = batchloom.repair(store)
    for warning in done.warnings:
        print_warning(warning)
    opening = "Rebuilt the root with" if done.changed else "Nothing to repair: the root is sound, and lists"
    say(f"{opening} {counted(len(done.versions), 'version')}.")
    if done.latest:
        say(f"  latest  {done.latest}{', held' * done.held}")
    for tag, version in done.tags.items():
        say(f"  tag     {version}, {tag}")


COMMANDS = (inspect, rows, verify, report, diff, tag, rollback, repair)
