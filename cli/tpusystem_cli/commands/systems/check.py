"""`tpusystem check`."""

import typer

from tpusystem.api.system import TPUSystem
from tpusystem.client.diagnostics import inspection
from tpusystem.client.kube.parsing import parse
from tpusystem_cli.console.formats import emit
from tpusystem_cli.console.progress import progress
from tpusystem_cli.options.cluster import ClusterOptions
from tpusystem_cli.options.common import Output, SystemName, Timeout
from tpusystem_cli.views.system import show_checks


def check(
    name: SystemName, timeout: Timeout = None, output: Output = None, *, cluster: ClusterOptions
) -> None:
    """Run the known-answer checks on every device, after any active run."""
    client = cluster.connect()
    with progress() as show:
        status = parse(
            TPUSystem, inspection.check(client.server, client.systems.get(name), timeout, show)
        ).status
    if output:
        emit([result.to_resource() for result in status.checks or ()], output)
    else:
        show_checks(status)
    if not all(result.passed for result in status.checks or ()):
        raise typer.Exit(1)
