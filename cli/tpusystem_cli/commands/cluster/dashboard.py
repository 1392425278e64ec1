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
    downloads: Annotated[Path, typer.Option(help="The folder for outputs and profiles.")] = DEFAULT_DOWNLOADS,
    *,
    cluster: ClusterOptions,
) -> None:
    """Show runs, curves, logs, systems and usage in your browser, until Ctrl-C."""
    require_extra()
    from tpusystem_cli.dashboard.server import serve

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    serve(cluster.connect(), port, downloads.expanduser().resolve(), browser)
