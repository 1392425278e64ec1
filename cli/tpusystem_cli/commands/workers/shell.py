"""`tpusystem shell`."""

import typer

from tpusystem_cli.options.cluster import ClusterOptions
from tpusystem_cli.options.common import RunOrSystemName, Worker
from tpusystem_cli.options.trailing_command import COMMAND, TrailingCommand

COMMAND_CLASS = TrailingCommand


def shell(
    ctx: typer.Context, name: RunOrSystemName, worker: Worker = None, *, cluster: ClusterOptions
) -> None:
    """Open a shell on a worker, in the run's folder. After --, name another program, such as top."""
    client = cluster.connect()
    raise typer.Exit(client.shell(name, worker=worker, command=ctx.meta.get(COMMAND, ())))
