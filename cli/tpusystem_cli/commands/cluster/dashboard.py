"""`tpusystem dashboard`."""

import signal
from pathlib import Path
from typing import Annotated

import typer

from tpusystem_cli.dashboard.extra import DEFAULT_DOWNLOADS, require_extra
from tpusystem_cli.options.cluster import ClusterOptions
from tpusystem_cli.options.common import Browser, DashboardPort


def dashboard(
    port: DashboardPort = 0,
    browser: Browser = True,
    downloads: Annotated[
        Path,
        typer.Option(
            metavar="FOLDER",
            help="Save outputs and profiles in this folder. The default is ~/Downloads/tpusystem.",
        ),
    ] = DEFAULT_DOWNLOADS,
    *,
    cluster: ClusterOptions,
) -> None:
    """Show runs, curves, logs, systems and usage in your browser.

    The dashboard runs on this machine with your credentials, until Ctrl-C. It needs the `dashboard` extra.

    Examples:
        # Open the dashboard.
        tpusystem dashboard
        # Only print its address, on a fixed port.
        tpusystem dashboard --no-browser --port 8080
    """
    require_extra()
    from tpusystem_cli.dashboard.server import serve

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    serve(cluster.connect(), port, downloads.expanduser().resolve(), browser)
