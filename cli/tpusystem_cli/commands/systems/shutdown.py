"""`tpusystem shutdown`."""

from typing import Annotated

import typer

from tpusystem_cli.console import terminal
from tpusystem_cli.console.formats import emit
from tpusystem_cli.console.progress import progress
from tpusystem_cli.options.cluster import ClusterOptions
from tpusystem_cli.options.common import Output, SystemName, Timeout, Wait


def shutdown(
    name: SystemName,
    force: Annotated[
        bool,
        typer.Option("--force", help="Cancel the active run. Without this, a busy system is not shut down."),
    ] = False,
    discard: Annotated[
        bool,
        typer.Option("--discard", help="Shut down even if the pods hold outputs that nobody has downloaded."),
    ] = False,
    wait: Wait = True,
    timeout: Timeout = None,
    output: Output = None,
    *,
    cluster: ClusterOptions,
) -> None:
    """Stop a system's workers and free its nodes.

    The TPUSystem resource stays, and `init` brings the system back.

    Examples:
        # Free the nodes.
        tpusystem shutdown demo
        # Do so even though a run is active.
        tpusystem shutdown demo --force
    """
    client = cluster.connect()
    resource = client.systems.request_shutdown(name, force, discard)
    if wait:
        with progress(f"TPUSystem {name} goes on shutting down.") as show:
            resource = client.systems.wait_until_shut_down(resource, timeout, show)
    if output:
        emit(resource, output)
    else:
        terminal.say(f"TPUSystem {name} is {'shut' if wait else 'shutting'} down.")
