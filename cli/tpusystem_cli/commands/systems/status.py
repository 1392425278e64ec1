"""`tpusystem status`."""

from contextlib import suppress
from typing import Annotated

import typer

from tpusystem.api.run import TPURun
from tpusystem.api.system import TPUSystem
from tpusystem.client.client import Client
from tpusystem.client.errors import Forbidden
from tpusystem.client.kube.kinds import SYSTEMS
from tpusystem.client.kube.parsing import parse, parse_each
from tpusystem.model.errors import listed
from tpusystem_cli.console import terminal
from tpusystem_cli.console.formats import Format, emit, emit_list
from tpusystem_cli.options.cluster import ClusterOptions
from tpusystem_cli.options.common import Output
from tpusystem_cli.options.name_completion import run_and_system_names
from tpusystem_cli.views.run import show_active_run, show_run, show_runs
from tpusystem_cli.views.system import SHOWN_WORKERS, is_sound, show_briefly, show_system, show_systems

_RECENT_RUNS = 5


def status(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="NAME",
            help="A system or a run. Without it, all systems are listed.",
            autocompletion=run_and_system_names,
        ),
    ] = None,
    all_namespaces: Annotated[
        bool, typer.Option("--all-namespaces", "-A", help="List the systems of every namespace.")
    ] = False,
    all_workers: Annotated[
        bool,
        typer.Option(
            "--all-workers",
            help=f"List every worker instead of the first {SHOWN_WORKERS}. During a healthy run, also "
            "show the checks and earlier runs.",
        ),
    ] = False,
    output: Output = None,
    *,
    cluster: ClusterOptions,
) -> None:
    """List the systems, or show the details of one system or run.

    Examples:
        # List the systems of this namespace.
        tpusystem status
        # Show one system with its workers, checks and recent runs.
        tpusystem status demo --all-workers
    """
    client = cluster.connect()
    if name is None:
        _list(client, all_namespaces, output)
        return
    system = client.systems.find(name)
    run = None if system else client.runs.find(name)
    resource = run.resource if run else system
    if resource is None:
        raise client.runs.missing(name, "TPUSystem or TPURun")
    if output:
        emit(resource, output)
    elif run:
        parsed = parse(TPURun, resource)
        show_run(parsed, run.explain(parsed.status).partition(": ")[2])
    else:
        _show_with_runs(client, parse(TPUSystem, resource), all_workers)


def _list(client: Client, everywhere: bool, output: Format | None) -> None:
    resources = list(client.server.items(SYSTEMS.path(None if everywhere else client.namespace)))
    if output:
        emit_list(resources, output)
    elif resources:
        show_systems(parse_each(TPUSystem, resources), with_namespace=everywhere)
    else:
        where = "the cluster" if everywhere else f"the namespace {client.namespace}"
        terminal.note(f"There are no systems in {where}. Create one with `kubectl tpu init`.")


def _show_with_runs(client: Client, system: TPUSystem, all_workers: bool) -> None:
    runs, active, name = [], system.status.active_run, system.metadata.name
    with suppress(Forbidden):
        runs = parse_each(TPURun, client.runs.of_system(name))
    run = next((run for run in runs if active and run.metadata.uid == active.uid), None)
    if (
        run
        and run.status.reason == "Running"
        and not (run.status.diagnosis or all_workers)
        and is_sound(system)
    ):
        show_briefly(system)
        show_active_run(run)
        terminal.say()
        if waiting := [
            other.metadata.name for other in runs if other is not run and not other.status.finished
        ]:
            terminal.say(f"Waiting: {listed(waiting, limit=3)}.")
        terminal.say("--all-workers adds its workers, its checks and its earlier runs.")
        return
    show_system(system, all_workers)
    if run:
        show_active_run(run)
    if runs:
        terminal.say()
        show_runs(runs[-_RECENT_RUNS:])
    if len(runs) > _RECENT_RUNS:
        terminal.say(f"... and {len(runs) - _RECENT_RUNS:,} earlier. `kubectl tpu runs` lists them.")
