"""`tpusystem report`."""

import io
import tarfile
import time
from pathlib import Path
from typing import Annotated

import typer

from tpusystem.model.errors import InvalidSpec
from tpusystem_cli.commands.cluster.report_files import gather
from tpusystem_cli.console import terminal
from tpusystem_cli.options.cluster import ClusterOptions
from tpusystem_cli.options.name_completion import system_names


def report(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="NAME", help="A system. By default, all in the namespace.", autocompletion=system_names
        ),
    ] = None,
    file: Annotated[
        Path | None,
        typer.Option("--file", "-f", help="Where to write it. By default, tpusystem-report-TIME.tar.gz."),
    ] = None,
    program_output: Annotated[
        bool, typer.Option("--program-output", help="Add what runs printed, which may hold anything.")
    ] = False,
    *,
    cluster: ClusterOptions,
) -> None:
    """Write an archive for a bug report, with no Secrets, variables' values or code."""
    client = cluster.connect()
    files = gather(client, name, program_output)
    folder = time.strftime("tpusystem-report-%Y%m%d-%H%M%S")
    file = file or Path(f"{folder}.tar.gz")
    try:
        with tarfile.open(file, "w:gz") as archive:
            for path, text in files.items():
                content, entry = text.encode(), tarfile.TarInfo(f"{folder}/{path}")
                entry.size, entry.mtime = len(content), int(time.time())
                archive.addfile(entry, io.BytesIO(content))
    except OSError as error:
        raise InvalidSpec(f"{file} cannot be written: {error.strerror}.") from None
    terminal.say(str(file))
    terminal.note("It names your nodes, images and addresses. Look through it before you share it.")
