"""`tpusystem port-forward`."""

import re
import threading
from typing import Annotated

import typer

from tpusystem.client.client import connect
from tpusystem.client.pod_exec.forwarding import HOST
from tpusystem_cli.console import terminal
from tpusystem_cli.options.common import Context, Kubeconfig, Namespace, RunOrSystemName, Worker


def port_forward(
    name: RunOrSystemName,
    ports: Annotated[
        str, typer.Argument(metavar="[LOCAL:]PORT", help="The worker's port. With :PORT, any free local one.")
    ],
    worker: Worker = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Make a worker's port a local one, as for TensorBoard, until Ctrl-C."""
    if not (match := re.fullmatch(r"(?:([0-9]{0,5}):)?([0-9]{1,5})", ports)):
        raise typer.BadParameter(f"{ports!r} is not a port. Write 6006, or 8080:6006 for another local one.")
    port = int(match[2])
    local_port = port if match[1] is None else int(match[1] or 0)
    client = connect(namespace, context=context, kubeconfig=kubeconfig)
    with client.port_forward(name, port, local_port=local_port, worker=worker) as bound:
        terminal.say(f"Forwarding http://{HOST}:{bound} to port {port} of {name}.")
        threading.Event().wait()
