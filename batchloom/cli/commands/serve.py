"""batchloom serve"""

import time
from typing import TYPE_CHECKING

import click

from batchloom.cli import options

if TYPE_CHECKING:
    from batchloom.core.settings import Schedule

_STYLES = {"Completed": "green", "Failed": "red", "Crashed": "red", "Cancelled": "yellow"}


@click.command(short_help="Run pipelines on their schedules, with the Prefect UI.")
@click.argument("paths", metavar="PIPELINE...", nargs=-1, required=True)
@options.port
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
                tell(
                    text(time.strftime("%Y-%m-%d %H:%M:%S  "), "dim"),
                    f"{item.pipeline:{width}}",
                    text(item.state, _STYLES.get(item.state, "")),
                    ": " + item.message.replace("\n", " ") if item.message else "",
                )


def _when(schedule: "Schedule | None") -> str:
    if schedule is None:
        return "has no [schedule]: start it from the UI"
    return f"every {schedule.interval}" if schedule.interval else f"at {schedule.cron} ({schedule.timezone or 'UTC'})"
