"""`tpusystem port-forward`."""

import re
import threading
from typing import Annotated

import typer

from tpusystem.client.pod_exec.forwarding import HOST
from tpusystem_cli.console import terminal
from tpusystem_cli.options.cluster import ClusterOptions
from tpusystem_cli.options.common import RunOrSystemName, Worker


def port_forward(
    name: RunOrSystemName,
    ports: Annotated[
        str, typer.Argument(metavar="[LOCAL:]PORT", help="The worker's port. With :PORT, any free local one.")
    ],
    worker: Worker = None,
    *,
    cluster: ClusterOptions,
) -> None:
    """Make a worker's port a local one, as for TensorBoard, until Ctrl-C."""
    if not (match := re.fullmatch(r"(?:([0-9]{0,5}):)?([0-9]{1,5})", ports)):
        raise typer.BadParameter(f"{ports!r} is not a port. Write 6006, or 8080:6006 for another local one.")
    port = int(match[2])
    local_port = port if match[1] is None else int(match[1] or 0)
    client = cluster.connect()
    with client.port_forward(name, port, local_port=local_port, worker=worker) as bound:
        terminal.say(f"Forwarding http://{HOST}:{bound} to port {port} of {name}.")
        threading.Event().wait()
