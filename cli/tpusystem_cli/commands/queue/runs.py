"""`tpusystem runs`."""

from contextlib import suppress
from typing import Annotated

import typer

from tpusystem.api.run import TPURun
from tpusystem.api.run_lists import not_rerun, oldest_first
from tpusystem.api.selectors import Selector
from tpusystem.api.system import TPUSystem
from tpusystem.client.client import Client
from tpusystem.client.errors import Forbidden
from tpusystem.client.kube.kinds import RUNS, SYSTEMS
from tpusystem.client.kube.parsing import parse_each
from tpusystem.client.runs.positions import QueuePosition, positions
from tpusystem.client.runs.results import sorted_by
from tpusystem.model import labels
from tpusystem_cli.console import terminal
from tpusystem_cli.console.formats import emit_list
from tpusystem_cli.follow import sweep_status
from tpusystem_cli.options.cluster import ClusterOptions
from tpusystem_cli.options.common import Output, RunSelector, Sort
from tpusystem_cli.options.name_completion import system_names
from tpusystem_cli.views.runs import best_first, queue_table, sweep_table, tally, warn_if_unreported
from tpusystem_cli.views.warnings import show_warnings

_SHOWN = 50


def runs(
    system: Annotated[
        str | None,
        typer.Argument(
            metavar="SYSTEM", help="List only the runs of this system.", autocompletion=system_names
        ),
    ] = None,
    mine: Annotated[bool, typer.Option("--mine", help="List only the runs that you submitted.")] = False,
    selector: RunSelector = None,
    active: Annotated[
        bool, typer.Option("--active", help="List only the runs that are running or waiting.")
    ] = False,
    sort: Sort = None,
    everything: Annotated[
        bool, typer.Option("--all", help=f"List all runs instead of the first {_SHOWN}.")
    ] = False,
    watch: Annotated[
        bool,
        typer.Option(
            "--watch",
            "-w",
            help="With -l, keep updating the list until all runs have ended. The exit code is 0 only "
            "if all succeeded.",
        ),
    ] = False,
    all_namespaces: Annotated[
        bool, typer.Option("--all-namespaces", "-A", help="List the runs of every namespace.")
    ] = False,
    output: Output = None,
    *,
    cluster: ClusterOptions,
) -> None:
    """List runs, newest first.

    If -l chooses the runs of one sweep, the table shows each run's values and results.

    Examples:
        # List your runs that are running or waiting.
        tpusystem runs --mine --active
        # Rank the runs that have a label by the loss that they reported.
        tpusystem runs -l experiment=warmup --sort loss
    """
    if watch and (selector is None or system or mine or active or all_namespaces):
        raise typer.BadParameter("--watch needs -l, and takes no other filter.")
    wanted = Selector() if selector is None else Selector.parse(selector)
    client = cluster.connect()
    if watch:
        chosen = client.select(wanted)
        chosen.require()
        sweep_status.watch_until_ended(chosen, sort)
        raise typer.Exit(sweep_status.show_results(chosen, sort, output))

    path = RUNS.path(None if all_namespaces else client.namespace)
    resources = {one["metadata"]["uid"]: one for one in client.server.items(path)}
    all_runs = parse_each(TPURun, resources.values())
    if system and not (all_namespaces or any(run.system == system for run in all_runs)):
        client.systems.get(system)
    listed = _filtered(client, all_runs, wanted, system, mine, active)
    is_one_sweep = selector is not None and not all_namespaces and _is_one_sweep(listed)
    if is_one_sweep:
        listed = best_first(not_rerun(listed), sort)
    else:
        listed = sorted_by(oldest_first(listed)[::-1], sort) if sort else oldest_first(listed)[::-1]
    warn_if_unreported(listed, sort)
    if output:
        emit_list((resources[run.metadata.uid] for run in listed), output)
    elif listed:
        shown = listed[: None if everything or is_one_sweep else _SHOWN]
        places = _positions(client, shown, all_runs)
        rows, headings = sweep_table(shown, places) if is_one_sweep else queue_table(shown, places, sort)
        if all_namespaces:
            rows = [[run.metadata.namespace, *row] for run, row in zip(shown, rows, strict=True)]
            headings = ["NAMESPACE", *headings]
        terminal.table(rows, headings)
        show_warnings([] if all_namespaces else shown)
        terminal.note(tally(listed) + (" --all lists the rest." if len(shown) < len(listed) else ""))
    elif all_namespaces:
        terminal.note(f"There are no {'such ' if all_runs else ''}runs in the cluster.")
    elif selector and not any(wanted.matches(run.metadata.labels) for run in all_runs):
        terminal.note(str(client.select(wanted).missing()))
    else:
        terminal.note(f"There are no {'such ' if all_runs else ''}runs in the namespace {client.namespace}.")


def _filtered(
    client: Client, all_runs: list[TPURun], wanted: Selector, system: str | None, mine: bool, active: bool
) -> list[TPURun]:
    return [
        run
        for run in all_runs
        if wanted.matches(run.metadata.labels)
        and system in (None, run.system)
        and not (active and run.status.finished)
        and not (mine and run.spec.owner != client.runs.owner)
    ]


def _is_one_sweep(listed: list[TPURun]) -> bool:
    sweeps = {run.metadata.labels.get(labels.SWEEP) for run in listed}
    return len(sweeps) == 1 and None not in sweeps


def _positions(client: Client, shown: list[TPURun], all_runs: list[TPURun]) -> dict[str, QueuePosition]:
    """By the run's UID. Each namespace has its own queue."""
    found: dict[str, QueuePosition] = {}
    for namespace in {run.metadata.namespace for run in shown if not run.status.finished}:
        own = [run for run in all_runs if run.metadata.namespace == namespace and not run.status.finished]
        with suppress(Forbidden):
            places = positions(own, own, parse_each(TPUSystem, client.server.items(SYSTEMS.path(namespace))))
            found |= {
                run.metadata.uid: places[run.metadata.name] for run in own if run.metadata.name in places
            }
    return found
