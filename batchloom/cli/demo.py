"""batchloom demo"""

import os
import shlex
import shutil
import sys

import click


@click.command(short_help="Write example data and pipelines, and run them.")
@click.argument("folder", metavar="[DIR]", default="demo")
@click.option("--untracked", is_flag=True, help="Run the same stages without Prefect.")
def demo(folder: str, untracked: bool) -> None:
    """Write generated data and three pipelines to DIR (default: demo), and run them. Together they use every stage."""
    from rich.text import Text

    from batchloom.cli import terminal
    from batchloom.cli.demo_files import DEMOS, write_demo
    from batchloom.cli.run import run_and_show

    write_demo(folder)
    for name, each in DEMOS.items():
        path = os.path.join(folder, f"{name}.toml")
        terminal.out.print(Text.assemble(terminal.text(path, "bold"), f": {each.about}"), soft_wrap=True)
        run_and_show(path, {}, (), tracked=not untracked)
        terminal.out.print()

    pipeline, store = (shlex.quote(os.path.join(folder, f"payments.{suffix}")) for suffix in ("toml", "zarr"))
    program = _program()
    steps = {
        f"inspect {store}": "what was published",
        f"report {store}": "the same, with plots",
        f"run {pipeline} --set balance.batch_size=64": "only two stages run again",
        "ui": "these runs in the Prefect UI",
    }
    terminal.out.print("Try next:", style="bold")
    for command, outcome in steps.items():
        line = terminal.text(f"  {program} {command:{max(map(len, steps))}}")
        terminal.out.print(line.append(f"  # {outcome}", "dim"), soft_wrap=True)


def _program() -> str:
    """As the user can type it: `make demo` runs it from an environment that is not on the PATH."""
    if shutil.which("batchloom"):
        return "batchloom"
    return shlex.quote(sys.argv[0]) if sys.argv[0].endswith("batchloom") else f"{sys.executable} -m batchloom"
