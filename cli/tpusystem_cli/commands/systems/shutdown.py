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
    force: Annotated[bool, typer.Option("--force", help="Cancel the active run, if there is one.")] = False,
    discard: Annotated[
        bool, typer.Option("--discard", help="Let outputs that nobody has fetched go with the pods.")
    ] = False,
    wait: Wait = True,
    timeout: Timeout = None,
    output: Output = None,
    *,
    cluster: ClusterOptions,
) -> None:
    """Stop a system in order and free its nodes. The resource stays, and init brings it back."""
    client = cluster.connect()
    resource = client.systems.request_shutdown(name, force, discard)
    if wait:
        with progress(f"TPUSystem {name} goes on shutting down.") as show:
            resource = client.systems.wait_until_shut_down(resource, timeout, show)
    if output:
        emit(resource, output)
    else:
        terminal.say(f"TPUSystem {name} is {'shut' if wait else 'shutting'} down.")
