"""Serves the dashboard on the loopback address."""

import html
import logging
import socket
import tempfile
import threading
import warnings
import webbrowser
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from waitress.server import create_server

from tpusystem.client.client import Client
from tpusystem.client.errors import ClusterWarning, Conflict
from tpusystem_cli.console import terminal
from tpusystem_cli.dashboard.access import HOST, Access
from tpusystem_cli.dashboard.app import create_app
from tpusystem_cli.dashboard.state.cluster import Cluster

_THREADS = 16


def serve(client: Client, port: int, downloads: Path, opens_a_browser: bool) -> None:
    """Until Ctrl-C."""

    def address() -> str:
        return f"http://{HOST}:{listener.getsockname()[1]}/?token={access.token}"

    access = Access(lambda: terminal.note(f"A browser has signed in. For another: {address()}"))
    with _listen(port) as listener, closing(Cluster(client.server, client.namespace, downloads)) as cluster:
        warnings.simplefilter("always", ClusterWarning)
        warnings.showwarning = lambda message, *_, **__: cluster.jobs.note_warning(str(message))
        logging.getLogger("waitress").setLevel(logging.ERROR)
        server = create_server(create_app(cluster, access), sockets=[listener], threads=_THREADS, ident=None)
        terminal.say(f"The dashboard is at {address()}")
        terminal.note("The address works once. Ctrl-C ends the dashboard.")
        with _page_that_leads_to(address()) as page:
            if opens_a_browser:
                threading.Thread(target=webbrowser.open, args=(page.as_uri(),), daemon=True).start()
            server.run()


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        raise Conflict(f"Port {port} cannot be used: {error.strerror}. Choose another with --port.") from None


@contextmanager
def _page_that_leads_to(address: str) -> Iterator[Path]:
    """Other users can read a browser's command line, so the token goes in a file that they cannot."""
    with tempfile.TemporaryDirectory(prefix="tpusystem-dashboard-") as folder:
        (page := Path(folder, "open.html")).write_text(
            f'<meta http-equiv="refresh" content="0;url={html.escape(address)}">'
        )
        yield page
