"""batchloom ui"""

import time

import click

from batchloom.cli import options


@click.command(short_help="Show past runs in the Prefect UI.")
@options.port
def ui(port: int | None) -> None:
    """Serve the Prefect UI on past runs, until Ctrl-C. Meanwhile `batchloom run` uses this server, and is quicker."""
    from batchloom.cli.display.terminal import print_warning, say, tell, text
    from batchloom.core.urls import without_secrets
    from batchloom.flows.server import DEFAULT_PORT, whole_server
    from batchloom.flows.server.discovery import configured_api

    if api := configured_api():
        print_warning(f"New runs go to PREFECT_API_URL, {without_secrets(api)}, and not to this server.")
    tell(text("Starting Prefect...", "dim"))
    with whole_server(DEFAULT_PORT if port is None else port) as server:
        for warning in server.warnings():
            print_warning(warning)
        say(f"The Prefect UI is at {server.ui}")
        while True:
            server.check()
            time.sleep(1)
