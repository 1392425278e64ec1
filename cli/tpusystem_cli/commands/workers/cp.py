"""`tpusystem cp`."""

import re
from typing import Annotated

import typer

from tpusystem import platforms
from tpusystem_cli.console import terminal
from tpusystem_cli.console.interrupts import exiting_on_termination
from tpusystem_cli.console.progress import copy_progress
from tpusystem_cli.options.cluster import ClusterOptions
from tpusystem_cli.options.common import RunSelector

_REMOTE = re.compile(r"([a-z0-9][a-z0-9.-]*):(.*)", re.DOTALL)
_DRIVE = re.compile(r"[A-Za-z]:[\\/]")


def _remote(word: str) -> re.Match[str] | None:
    return None if platforms.WINDOWS and _DRIVE.match(word) else _REMOTE.fullmatch(word)


def cp(
    source: Annotated[
        str,
        typer.Argument(metavar="SOURCE", help="NAME:PATH to download, or a local file or folder to upload."),
    ],
    destination: Annotated[
        str,
        typer.Argument(
            metavar="DESTINATION", help="A local path for a download, or NAME:PATH for an upload."
        ),
    ],
    workers: Annotated[
        str | None,
        typer.Option(
            metavar="IDS",
            help="Copy from or to these workers: all, or ids such as 0,2-3. By default, a download "
            "merges the workers' files and an upload goes to all.",
        ),
    ] = None,
    *,
    cluster: ClusterOptions,
    selector: RunSelector = None,
) -> None:
    """Copy a file or a folder from or to the workers.

    Write the workers' side as NAME:PATH. NAME is a run, or a system for its latest run. A relative PATH is
    looked up in the run's working folder and its output folder. An empty PATH means the whole output
    folder.

    With -l, write the source as :PATH. Each run's copy goes into a folder with the run's name.

    Examples:
        # Download one file.
        tpusystem cp demo:metrics.json .
        # Download a run's whole output folder.
        tpusystem cp demo-x7k2p: results
        # Upload a file to every worker.
        tpusystem cp vocab.txt demo:/tmp/vocab.txt
    """
    if selector is not None:
        if _remote(source) or _remote(destination) or destination.startswith(":"):
            raise typer.BadParameter(
                "With -l it fetches, and takes no name: cp -l LABELS :results.json FOLDER"
            )
        runs = cluster.connect().select(selector)
        with exiting_on_termination():
            written = runs.download(source.removeprefix(":"), destination, workers)
        terminal.say("\n".join(map(str, written)))
        return
    fetched, sent = _remote(source), _remote(destination)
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
