"""`tpusystem debug`."""

import sys
from contextlib import suppress
from typing import Annotated

import typer

from tpusystem.api.run import Stdin
from tpusystem.client.errors import Conflict
from tpusystem.client.pod_exec import debugging
from tpusystem.model.worker_ranges import as_ranges
from tpusystem_cli.console import terminal
from tpusystem_cli.console.streams import Passthrough
from tpusystem_cli.options.cluster import ClusterOptions
from tpusystem_cli.options.common import RunOrSystemName


def debug(
    name: RunOrSystemName,
    worker: Annotated[
        str | None,
        typer.Option(
            metavar="ID",
            help="Attach to this worker. The default is JAX process 0 if it is paused, or else the "
            "first paused worker.",
        ),
    ] = None,
    resume: Annotated[
        bool, typer.Option("--continue", help="Let all paused workers go on, without attaching.")
    ] = False,
    *,
    cluster: ClusterOptions,
) -> None:
    """Attach a debugger to a worker that is paused.

    A worker pauses at breakpoint(), or at an uncaught exception if the run has --pdb. If none is paused
    yet, this command waits.

    Examples:
        # Attach to the active run of the system demo.
        tpusystem debug demo
        # Let all paused workers go on.
        tpusystem debug demo --continue
    """
    run = cluster.connect().get_run(name)
    if resume:
        if not (resumed := run.resume()):
            raise Conflict(f"No worker of TPURun {run.name} is paused.")
        terminal.say(f"Worker{'s' * (len(resumed) > 1)} {as_ranges(resumed)} went on.")
        return
    status = run.status()
    is_elsewhere = worker is not None or any(one.pod != status.output_pod for one in status.paused or ())
    if run.resource["spec"].get("stdin") == Stdin.TERMINAL and not (is_elsewhere or status.finished):
        run.attach()
        return
    has_more = debugging.debug(run.latest_target, worker, 0, Passthrough(), terminal.note)
    # On a terminal, attach again at each pause until the run ends.
    with suppress(Conflict):
        while has_more and sys.stdin.isatty():
            has_more = debugging.debug(run.latest_target, worker, 0, Passthrough(), terminal.note)
