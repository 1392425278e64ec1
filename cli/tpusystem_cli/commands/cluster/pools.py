"""`tpusystem pools`."""

from tpusystem_cli.console import terminal
from tpusystem_cli.console.formats import emit
from tpusystem_cli.console.interrupts import interrupting_on_termination
from tpusystem_cli.options.cluster import ClusterOptions
from tpusystem_cli.options.common import Output
from tpusystem_cli.views.pools import pool_as_data, show_pools


def pools(output: Output = None, *, cluster: ClusterOptions) -> None:
    """List the TPU node pools, and show which are free.

    You need rights in only one namespace for this.

    Examples:
        # See which shapes the cluster has.
        tpusystem pools
    """
    client = cluster.connect()
    with interrupting_on_termination():
        found = client.pools()
    if output:
        emit(list(map(pool_as_data, found)), output)
    elif found:
        show_pools(found)
    else:
        terminal.note("There are no TPU nodes. A pool that has scaled to zero shows once it has some.")
