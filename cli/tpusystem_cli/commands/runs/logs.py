"""`tpusystem logs`."""

from typing import Annotated

import typer

from tpusystem.client.client import connect
from tpusystem_cli.follow.run_output import Attachment, exit_code, select_workers
from tpusystem_cli.follow.sweep_output import ManyLogs
from tpusystem_cli.options.common import (
    Context,
    Kubeconfig,
    Namespace,
    RunNameUnlessSelected,
    RunSelector,
    Workers,
    require_name_or_selector,
)


def logs(
    name: RunNameUnlessSelected = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Stay until the run ends, and exit with its code.")
    ] = False,
    workers: Workers = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
    selector: RunSelector = None,
) -> None:
    """Print a run's output. Ctrl-C leaves the run alone."""
    require_name_or_selector(name, selector)
    client = connect(namespace, context=context, kubeconfig=kubeconfig)
    if name is None:
        runs = client.select(selector or "")
        runs.require()
        many = ManyLogs(runs, select_workers(workers, None))
        if follow:
            raise typer.Exit(0 if many.follow() else 1)
        many.show()
        return
    run = client.get_run(name)
    system = client.systems.find(run.system) if workers and run.system else None
    status = Attachment(run, select_workers(workers, system and system["spec"])).show(follow)
    raise typer.Exit(exit_code(status) if follow else 0)
