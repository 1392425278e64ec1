"""`tpusystem shell`."""

import typer

from tpusystem.client.client import connect
from tpusystem_cli.options.common import Context, Kubeconfig, Namespace, RunOrSystemName, Worker
from tpusystem_cli.options.trailing_command import COMMAND
from tpusystem_cli.options.trailing_command import Parser as Parser


def shell(
    ctx: typer.Context,
    name: RunOrSystemName,
    worker: Worker = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Open a shell on a worker, in the run's folder. After --, name another program, such as top."""
    client = connect(namespace, context=context, kubeconfig=kubeconfig)
    raise typer.Exit(client.shell(name, worker=worker, command=ctx.meta.get(COMMAND, ())))
