"""The commands that write, plan and run pipelines."""

import os
import re
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click
from click.decorators import FC

from batchloom.cli.process import starting_up
from batchloom.core import urls
from batchloom.core.errors import InputError
from batchloom.core.wording import byte_size, counted

if TYPE_CHECKING:
    from batchloom.core.settings import Schedule

_DATABASE = r"(sqlite|postgres)\S*://|.*\.(db|sqlite3?)$"
_SECONDS_WORTH_A_HINT = 4
_STATE_STYLES = {"Completed": "green", "Failed": "red", "Crashed": "red", "Cancelled": "yellow"}


def _settings(help: str = "Change a setting, as for run.") -> Callable[[FC], FC]:
    def parse(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
        if not texts:
            return {}  # so that `run` imports all its modules while no garbage is collected
        from batchloom.storage.pipeline_file import parse_override

        return dict(map(parse_override, texts))

    return click.option("--set", "settings", metavar="KEY=VALUE", multiple=True, callback=parse, help=help)


_as_json = click.option("--json", "as_json", is_flag=True, help="Print everything as one JSON object.")
_untracked = click.option("--untracked", is_flag=True, help="Run the same stages without Prefect.")
_PORT_HELP = "The server's port, on loopback; 0 takes a free one.  [default: 4200]"
_port = click.option("--port", type=click.IntRange(0, 65535), metavar="N", help=_PORT_HELP)


@click.command(short_help="Write example data and pipelines, and run them.")
@click.argument("folder", metavar="[DIR]", default="demo")
@_untracked
def demo(folder: str, untracked: bool) -> None:
    """Write generated data and pipelines to DIR (default: demo), run them, and show a forecast and a bad night."""
    from batchloom.cli.demo import show_demo

    show_demo(folder, tracked=not untracked)


@click.command(short_help="Look at data and print a pipeline file for it.")
@click.argument("data", metavar="DATA...", nargs=-1)
@click.option("--query", metavar="SQL", help="Read this query's result, from the database DATA or else from files.")
@click.option("--label", metavar="COL", help="The column of classes, or for arrays the file or array of them.")
@click.option("--target", metavar="COL", multiple=True, help="A column to predict.")
@click.option("--time", metavar="COL", multiple=True, help="The time column, or each of its parts.")
@click.option("--series", metavar="COL", multiple=True, help="A column that says which rows belong together.")
@_settings("A setting of [source], such as header=true.")
def init(data: tuple[str, ...], query: str | None, settings: dict[str, Any], **roles: Any) -> None:
    """Look at DATA (files, a folder, a glob or a URL) and print a commented pipeline file that runs.

    A column is a name, or a position from 0. What is not given is guessed. With --query, DATA is an SQLite file,
    or a URL such as postgresql://user@host/name.
    """
    from batchloom.cli.display.terminal import print_warning
    from batchloom.cli.suggestion import suggest

    settings = {key.removeprefix("source."): value for key, value in settings.items()}
    given = _location(data, query or settings.get("query"))
    for role, columns in roles.items():
        if columns:
            given[role] = _one_or_more(list(map(_column, [columns] if isinstance(columns, str) else columns)))
    text, warnings = suggest(given | settings)
    for warning in warnings:
        print_warning(warning)
    # TOML is UTF-8, whatever the terminal's encoding is.
    click.echo(text.encode())


def _location(data: tuple[str, ...], query: str | None) -> dict[str, Any]:
    """The keys of `[source]` that say where the rows are."""
    if len(data) > 1 if query else not data:
        raise click.UsageError("Give DATA, or --query with at most one database.")
    if not query and re.match(_DATABASE, data[0]) and not os.path.isdir(data[0]):
        raise InputError('DATA is a database.\nSay which rows to read, as in --query "select * from payments".')
    if not query:
        return {"path": _one_or_more([urls.absolute(location, os.getcwd()) for location in data])}
    if data and "://" not in (file := data[0].removeprefix("sqlite:///")):
        return {"database": f"sqlite:///{os.path.abspath(file)}", "query": query}
    return {"database": data[0], "query": query} if data else {"query": query}


def _column(text: str) -> str | int:
    if text.isascii() and text.isdigit():
        return int(text)
    return os.path.abspath(text) if "." in text and os.path.exists(text) else text


def _one_or_more(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else values


@click.command(short_help="Say what a run would compute, why, and what it needs.")
@click.argument("pipeline")
@_as_json
@_settings()
def plan(pipeline: str, as_json: bool, settings: dict[str, Any]) -> None:
    """Say what of PIPELINE is cached, what will run and why, and the disk and memory that it needs.

    No stage is computed, and nothing is written.
    """
    from batchloom.cli.display.plan import print_plan
    from batchloom.storage.pipeline_file import load_pipeline
    from batchloom.tasks.engine import dry_run

    print_plan(dry_run.plan(load_pipeline(pipeline, settings)), as_json)


@click.command(short_help="Run a pipeline and publish its result.")
@click.argument("pipeline")
@_as_json
@_settings("Change a setting for this run, as in balance.batch_size=64.")
@click.option("--force", metavar="STAGE", multiple=True, help="Compute a stage again, and all that depends on it.")
@click.option("--no-check", is_flag=True, help="Accept the data this once, whatever [check] says.")
@_untracked
@starting_up()
def run(
    pipeline: str, as_json: bool, settings: dict[str, Any], force: tuple[str, ...], no_check: bool, untracked: bool
) -> None:
    """Run the pipeline file PIPELINE and publish its result. Only what has changed is computed."""
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # looking for them reads every installed package's metadata
    from batchloom.cli.display.terminal import tell, text
    from batchloom.cli.running import run_and_show

    settings = settings | {"check": None} if no_check else settings
    began = time.monotonic()
    waited = run_and_show(pipeline, settings, force, not untracked, as_json)
    if waited > max(_SECONDS_WORTH_A_HINT, (time.monotonic() - began) / 2):
        from batchloom.flows.tracking import has_temporary_server

        remedy = "Keep `batchloom ui` running, or add" if has_temporary_server() else "To do without it, add"
        tell(text(f"{waited:.0f} s of that was waiting for Prefect. {remedy} --untracked.", "dim"))


@click.command(short_help="Run pipelines on their schedules, with the Prefect UI.")
@click.argument("paths", metavar="PIPELINE...", nargs=-1, required=True)
@_port
def serve(paths: tuple[str, ...], port: int | None) -> None:
    """Run each PIPELINE on its [schedule], and whenever it is started from the Prefect UI, until Ctrl-C.

    It uses the server of PREFECT_API_URL where that is set, and else starts one.
    """
    from batchloom.cli.display.terminal import print_warning, say, tell, text
    from batchloom.flows.privacy import name_of
    from batchloom.flows.schedule import Ready, RunWarned, Trouble, checked_pipelines, serving

    pipelines = checked_pipelines(paths)
    width = max(len(name_of(path)) for path in pipelines) + 2
    tell(text("Starting Prefect...", "dim"))
    with serving(list(pipelines), port) as news:
        for item in news:
            if isinstance(item, Ready):
                say(f"Serving. The Prefect UI is at {item.ui}" if item.ui else "Serving.")
                for path, pipeline in pipelines.items():
                    say(f"  {name_of(path):{width}}{_when(pipeline.schedule)}")
            elif isinstance(item, Trouble):
                print_warning(item.message)
            elif isinstance(item, RunWarned):
                print_warning(f"{item.pipeline}: {item.message}")
            else:
                now, state = time.strftime("%Y-%m-%d %H:%M:%S  "), text(item.state, _STATE_STYLES.get(item.state, ""))
                cause, *details = (item.message or "").split("\n")
                tell(text(now, "dim"), f"{item.pipeline:{width}}", state, cause and f": {cause}")
                for line in details:
                    tell(" " * (len(now) + width), line)


def _when(schedule: "Schedule | None") -> str:
    if schedule is None:
        return "has no [schedule]: start it from the UI"
    return f"every {schedule.interval}" if schedule.interval else f"at {schedule.cron} ({schedule.timezone or 'UTC'})"


@click.command(short_help="Show past runs in the Prefect UI.")
@_port
def ui(port: int | None) -> None:
    """Serve the Prefect UI on past runs, until Ctrl-C. Meanwhile `batchloom run` uses this server, and is quicker."""
    from batchloom.cli.display.terminal import print_warning, say, tell, text
    from batchloom.flows.server import DEFAULT_PORT, whole_server
    from batchloom.flows.server.discovery import configured_api

    if api := configured_api():
        print_warning(f"New runs go to PREFECT_API_URL, {urls.without_secrets(api)}, and not to this server.")
    tell(text("Starting Prefect...", "dim"))
    with whole_server(DEFAULT_PORT if port is None else port) as server:
        for warning in server.warnings():
            print_warning(warning)
        say(f"The Prefect UI is at {server.ui}")
        while True:
            server.check()
            time.sleep(1)


@click.command(short_help="Free what a pipeline no longer uses.")
@click.argument("pipeline")
@_settings()
def clean(pipeline: str, settings: dict[str, Any]) -> None:
    """Free the cache entries that PIPELINE no longer uses, and prune its store by output.keep and output.keep_for.

    The transforms of pruned versions go too. What a run or a loader holds is left, as is what other pipelines need and
    whatever batchloom did not write.
    """
    from batchloom.cli.display.terminal import say
    from batchloom.storage.pipeline_file import load_pipeline
    from batchloom.tasks.engine import housekeeping

    freed = housekeeping.clean(load_pipeline(pipeline, settings))
    if freed.entries:
        say(f"Freed {byte_size(freed.cache_bytes)} of the cache: {counted(freed.entries, 'entry', 'entries')}.")
    if freed.versions or freed.transforms:
        counts = {"version": len(freed.versions), "transform": freed.transforms}
        what = ", ".join(counted(count, kind) for kind, count in counts.items() if count)
        say(f"Freed {byte_size(freed.store_bytes)} of the store: {what}.")
    elif not freed.entries:
        say("Nothing to free.")


COMMANDS = (demo, init, plan, run, serve, ui, clean)
