"""`tpusystem pools`."""

from tpusystem.client.client import connect
from tpusystem_cli.console import terminal
from tpusystem_cli.console.formats import emit
from tpusystem_cli.console.interrupts import interrupting_on_termination
from tpusystem_cli.options.common import Context, Kubeconfig, Namespace, Output
from tpusystem_cli.views.pools import pool_as_data, show_pools


def pools(
    output: Output = None, namespace: Namespace = None, context: Context = None, kubeconfig: Kubeconfig = None
) -> None:
    """List the TPU node pools, and which are free. It needs rights in one namespace only."""
    client = connect(namespace, context=context, kubeconfig=kubeconfig)
    with interrupting_on_termination():
        found = client.pools()
    if output:
        emit(list(map(pool_as_data, found)), output)
    elif found:
        show_pools(found)
    else:
        terminal.note("There are no TPU nodes. A pool that has scaled to zero shows once it has some.")
