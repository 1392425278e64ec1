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
            metavar="NAME",
            help="A system. Without it, the report covers all systems of the namespace.",
            autocompletion=system_names,
        ),
    ] = None,
    file: Annotated[
        Path | None,
        typer.Option(
            "--file",
            "-f",
            metavar="FILE",
            help="Write the archive to this file. The default is tpusystem-report-TIME.tar.gz.",
        ),
    ] = None,
    program_output: Annotated[
        bool,
        typer.Option("--program-output", help="Include what the runs printed, which may be confidential."),
    ] = False,
    *,
    cluster: ClusterOptions,
) -> None:
    """Write an archive to attach to a bug report.

    The archive leaves out Secrets, the values of variables and your code. It does name nodes, images and
    addresses.

    Examples:
        # Collect what is known about the system demo.
        tpusystem report demo
    """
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
