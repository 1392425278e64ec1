"""`tpusystem cp`."""

import re
from typing import Annotated

import typer

from tpusystem_cli.console import terminal
from tpusystem_cli.console.interrupts import exiting_on_termination
from tpusystem_cli.console.progress import copy_progress
from tpusystem_cli.options.cluster import ClusterOptions
from tpusystem_cli.options.common import RunSelector

_REMOTE = re.compile(r"([a-z0-9][a-z0-9.-]*):(.*)", re.DOTALL)


def cp(
    source: Annotated[str, typer.Argument(help="NAME:PATH, or a file or folder here.")],
    destination: Annotated[str, typer.Argument(help="The other of the two.")],
    workers: Annotated[
        str | None,
        typer.Option(
            metavar="all|IDS",
            help="all, or ids such as 0,2-3. By default, it joins the workers' outputs, and sends to all.",
        ),
    ] = None,
    *,
    cluster: ClusterOptions,
    selector: RunSelector = None,
) -> None:
    """Copy a file or a folder from or to the workers.

    NAME is a run, or a system for its latest run. A relative PATH is something that the run wrote, in its
    working folder or its output folder. No PATH is the whole output folder.

    With -l, the source is :PATH, and each run's copy goes into a folder named after the run.
    """
    if selector is not None:
        if _REMOTE.fullmatch(source) or _REMOTE.fullmatch(destination) or destination.startswith(":"):
            raise typer.BadParameter(
                "With -l it fetches, and takes no name: cp -l LABELS :results.json FOLDER"
            )
        runs = cluster.connect().select(selector)
        with exiting_on_termination():
            written = runs.download(source.removeprefix(":"), destination, workers)
        terminal.say("\n".join(map(str, written)))
        return
    fetched, sent = _REMOTE.fullmatch(source), _REMOTE.fullmatch(destination)
    if bool(fetched) == bool(sent):
        raise typer.BadParameter(
            "Exactly one side is NAME:PATH, as in `cp demo:results.json .`; "
            "begin a local path that has a colon with ./"
        )
    client = cluster.connect()
    # SIGTERM must raise, so that a half-copied file is removed.
    with exiting_on_termination(), copy_progress() as progress:
        if fetched:
            written = client.download(fetched[1], fetched[2], destination, workers=workers, progress=progress)
            paths = list(map(str, written))
        elif sent:
            paths = [client.upload(source, sent[1], sent[2], workers=workers or "all", progress=progress)]
    for path in paths:
        terminal.say(path)
