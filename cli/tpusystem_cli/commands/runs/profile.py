"""`tpusystem profile`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer
from rich import filesize

from tpusystem.client.pod_exec.profiles import LONGEST_SECONDS
from tpusystem_cli.console import terminal
from tpusystem_cli.options.cluster import ClusterOptions
from tpusystem_cli.options.common import RunOrSystemName


def profile(
    name: RunOrSystemName,
    seconds: Annotated[
        float,
        typer.Option(
            metavar="N", help=f"Trace for this many seconds, up to {LONGEST_SECONDS}. The default is 5."
        ),
    ] = 5,
    workers: Annotated[
        str | None,
        typer.Option(
            metavar="IDS",
            help="Trace these workers: all, or ids such as 0,2-3. The default is JAX process 0.",
        ),
    ] = None,
    logdir: Annotated[
        Path,
        typer.Option(
            metavar="FOLDER", help="Save the trace in this local folder. The default is `profiles`."
        ),
    ] = Path("profiles"),
    *,
    cluster: ClusterOptions,
) -> None:
    """Capture a trace of a running JAX program, for XProf or TensorBoard.

    Examples:
        # Trace every worker for ten seconds.
        tpusystem profile demo --seconds 10 --workers all
    """
    client = cluster.connect()
    files = client.profile(name, seconds, logdir, workers=workers, progress=terminal.note)
    size = filesize.decimal(sum(file.stat().st_size for file in files))
    terminal.say(f"Saved {size} in {files[0].parent}. After `pip install xprof`, open it with:")
    terminal.say(f"  xprof --logdir={shlex.quote(str(logdir))}")
