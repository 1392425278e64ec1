"""`tpusystem shell`."""

import typer

from tpusystem_cli.options.cluster import ClusterOptions
from tpusystem_cli.options.common import RunOrSystemName, Worker
from tpusystem_cli.options.trailing_command import COMMAND, TrailingCommand

COMMAND_CLASS = TrailingCommand


def shell(
    ctx: typer.Context, name: RunOrSystemName, worker: Worker = None, *, cluster: ClusterOptions
) -> None:
    """Open a shell on a worker, in the run's folder.

    To start another program on the terminal, name it after `--`. On Windows, this command works only with
    piped input.

    Examples:
        # Open a shell on worker 2.
        tpusystem shell demo --worker 2
        # Watch a worker's processes.
        tpusystem shell demo -- top
    """
    client = cluster.connect()
    raise typer.Exit(client.shell(name, worker=worker, command=ctx.meta.get(COMMAND, ())))
