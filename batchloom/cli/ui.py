"""batchloom ui"""

import time

import click


@click.command(short_help="Show past runs in the Prefect UI.")
@click.option("--port", type=click.IntRange(0, 65535), metavar="N", help="Of the server, on loopback.  [default: 4200]")
def ui(port: int | None) -> None:
    """Serve the Prefect UI on past runs, until Ctrl-C. Meanwhile `batchloom run` uses this server, and is quicker."""
    from batchloom.cli import terminal
    from batchloom.core.urls import without_secrets
    from batchloom.flows.discovery import configured_api
    from batchloom.flows.server import DEFAULT_PORT, whole_server

    if api := configured_api():
        terminal.print_warning(f"New runs go to PREFECT_API_URL, {without_secrets(api)}, and not to this server.")
    terminal.err.print("Starting Prefect...", style="dim")
    with whole_server(DEFAULT_PORT if port is None else port) as server:
        terminal.out.print(f"The Prefect UI is at {server.ui}")
        while True:
            server.check()
            time.sleep(1)
