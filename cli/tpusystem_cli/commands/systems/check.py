"""`tpusystem check`."""

import typer

from tpusystem.api.system import TPUSystem
from tpusystem.client.client import connect
from tpusystem.client.kube.parsing import parse
from tpusystem_cli.console.formats import emit
from tpusystem_cli.console.progress import progress
from tpusystem_cli.options.common import (
    Context,
    Kubeconfig,
    Namespace,
    Output,
    SystemName,
    Timeout,
)
from tpusystem_cli.views.system import show_checks


def check(
    name: SystemName,
    timeout: Timeout = None,
    output: Output = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Run the known-answer checks on every device, after any active run."""
    client = connect(namespace, context=context, kubeconfig=kubeconfig)
    with progress() as show:
        status = parse(TPUSystem, client.systems.check(name, timeout, show)).status
    if output:
        emit([result.to_resource() for result in status.checks or ()], output)
    else:
        show_checks(status)
    if not all(result.passed for result in status.checks or ()):
        raise typer.Exit(1)
