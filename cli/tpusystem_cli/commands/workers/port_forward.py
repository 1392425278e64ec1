"""`tpusystem port-forward`."""

import re
import time
from typing import Annotated

import typer

from tpusystem.client.pod_exec.forwarding import HOST
from tpusystem_cli.console import terminal
from tpusystem_cli.options.cluster import ClusterOptions
from tpusystem_cli.options.common import RunOrSystemName, Worker


def port_forward(
    name: RunOrSystemName,
    ports: Annotated[
        str,
        typer.Argument(
            metavar="[LOCAL:]PORT",
            help="The worker's port, optionally after a different local one. `:PORT` chooses any free "
            "local port.",
        ),
    ],
    worker: Worker = None,
    *,
    cluster: ClusterOptions,
) -> None:
    """Forward a local port to a worker's port, until Ctrl-C.

    Examples:
        # Reach a worker's TensorBoard at http://127.0.0.1:6006.
        tpusystem port-forward demo 6006
        # Use the local port 8080 instead.
        tpusystem port-forward demo 8080:6006
    """
    if not (match := re.fullmatch(r"(?:([0-9]{0,5}):)?([0-9]{1,5})", ports)):
        raise typer.BadParameter(f"{ports!r} is not a port. Write 6006, or 8080:6006 for another local one.")
    port = int(match[2])
    local_port = port if match[1] is None else int(match[1] or 0)
    client = cluster.connect()
    with client.port_forward(name, port, local_port=local_port, worker=worker) as bound:
        terminal.say(f"Forwarding http://{HOST}:{bound} to port {port} of {name}.")
        while True:
            time.sleep(3600)  # On Windows, Ctrl-C ends a sleep but not a wait for an event.
