"""batchloom demo"""

import os
import shlex
import shutil
import sys

import click

from batchloom.cli import options


@click.command(short_help="Write example data and pipelines, and run them.")
@click.argument("folder", metavar="[DIR]", default="demo")
@options.untracked
def demo(folder: str, untracked: bool) -> None:
    """Write generated data and pipelines to DIR (default: demo), run them, and show a forecast and a bad night."""
    from batchloom.cli.demo import DEMOS, write_demo
    from batchloom.cli.demo.scenes import SCENES
    from batchloom.cli.display.terminal import say, text
    from batchloom.cli.running import run_and_show

    write_demo(folder)
    for name, each in DEMOS.items():
        path = os.path.join(folder, f"{name}.toml")
        say(text(path, "bold"), f": {each.about}")
        run_and_show(path, {}, (), tracked=not untracked)
        if scene := SCENES.get(name):
            scene(path, not untracked)
        say()

    pipeline, store = (shlex.quote(os.path.join(folder, f"payments.{suffix}")) for suffix in ("toml", "zarr"))
    program = _program()
    steps = {
        f"inspect {store}": "what was published",
        f"report {store}": "the same, with plots",
        f"run {pipeline} --set balance.batch_size=64": "only two stages run again",
    }
    if not untracked:
        steps["ui"] = "these runs in the Prefect UI"
    say(text("Try next:", "bold"))
    for command, outcome in steps.items():
        say(f"  {program} {command:{max(map(len, steps))}}", text(f"  # {outcome}", "dim"))


def _program() -> str:
    """As the user can type it: `make demo` runs it from an environment that is not on the PATH."""
    if shutil.which("batchloom"):
        return "batchloom"
    return shlex.quote(sys.argv[0]) if sys.argv[0].endswith("batchloom") else f"{sys.executable} -m batchloom"
