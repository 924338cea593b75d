"""batchloom run"""

import click


@click.command(short_help="Run a pipeline and publish its result.")
@click.argument("pipeline")
@click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")
@click.option("--set", "settings", metavar="KEY=VALUE", multiple=True, help="Change a setting for this run.")
@click.option("--force", metavar="STAGE", multiple=True, help="Compute a stage again, and all that depends on it.")
@click.option("--untracked", is_flag=True, help="Run the same stages without Prefect.")
def run(pipeline: str, as_json: bool, settings: tuple[str, ...], force: tuple[str, ...], untracked: bool) -> None:
    """Run the pipeline file PIPELINE and publish its result. Only what has changed is computed."""
    from batchloom.cli import terminal
    from batchloom.storage.pipeline_file import load_pipeline, parse_override
    from batchloom.tasks.runner import Runner, run_untracked

    result = run_untracked(Runner(load_pipeline(pipeline, dict(map(parse_override, settings))), force))
    for warning in result.warnings:
        terminal.print_warning(warning)
    if as_json:
        terminal.print_json(result.to_json())
    else:
        terminal.out.print(terminal.text(f"Published version {result.version} of {result.store}"), soft_wrap=True)
