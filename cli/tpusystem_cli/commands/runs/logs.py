"""`tpusystem logs`."""

from typing import Annotated

import typer

from tpusystem_cli.follow.exit_codes import exit_code
from tpusystem_cli.follow.run_output import RunOutput
from tpusystem_cli.follow.sweep_output import SweepOutput
from tpusystem_cli.options.cluster import ClusterOptions
from tpusystem_cli.options.common import RunNameUnlessSelected, RunSelector, Workers, require_name_or_selector
from tpusystem_cli.options.workers import select_workers


def logs(
    name: RunNameUnlessSelected = None,
    follow: Annotated[
        bool,
        typer.Option("--follow", "-f", help="Keep printing until the run ends, and exit with its exit code."),
    ] = False,
    workers: Workers = None,
    tail: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Start from the last N lines of each worker.")
    ] = None,
    *,
    cluster: ClusterOptions,
    selector: RunSelector = None,
) -> None:
    """Print a run's output.

    Ctrl-C stops the printing and leaves the run going.

    Examples:
        # Follow the active run of the system demo.
        tpusystem logs demo --follow
        # Print the last 20 lines of every worker of one run.
        tpusystem logs demo-x7k2p --workers all --tail 20
    """
    require_name_or_selector(name, selector)
    client = cluster.connect()
    if name is None:
        runs = client.select(selector or "")
        runs.require()
        many = SweepOutput(runs, select_workers(workers, None), tail)
        if follow:
            raise typer.Exit(0 if many.follow() else 1)
        many.show()
        return
    run = client.get_run(name)
    system = client.systems.find(run.system) if workers and run.system else None
    status = RunOutput(run, select_workers(workers, system and system["spec"])).show(follow, tail)
    raise typer.Exit(exit_code(status) if follow else 0)
