"""`tpusystem logs`."""

from typing import Annotated

import typer

from tpusystem.client.connection import connect
from tpusystem_cli.attachment import Attachment, exit_code, select_workers
from tpusystem_cli.options import (
    Context,
    Kubeconfig,
    Namespace,
    RunOrSystemName,
    Workers,
)


def logs(
    name: RunOrSystemName,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Stay until the run ends, and exit with its code.")
    ] = False,
    workers: Workers = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Print a run's output. Ctrl-C leaves the run alone."""
    client = connect(namespace, context=context, kubeconfig=kubeconfig)
    run = client.get_run(name)
    system = client.systems.find(run.system) if workers else None
    status = Attachment(run, select_workers(workers, system and system["spec"])).show(follow)
    raise typer.Exit(exit_code(status) if follow else 0)
