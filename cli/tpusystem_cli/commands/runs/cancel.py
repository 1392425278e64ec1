"""`tpusystem cancel`."""

import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from tpusystem.api.run import TPURun
from tpusystem.client.client import Client
from tpusystem.client.kube.parsing import parse
from tpusystem.client.runs.run import Run, situation
from tpusystem.model.errors import listed
from tpusystem_cli.console import terminal
from tpusystem_cli.console.formats import Format, emit, emit_list
from tpusystem_cli.console.progress import progress
from tpusystem_cli.options.cluster import ClusterOptions
from tpusystem_cli.options.common import (
    Output,
    RunNameUnlessSelected,
    RunSelector,
    Timeout,
    Wait,
    require_name_or_selector,
)


def cancel(
    name: RunNameUnlessSelected = None,
    wait: Wait = True,
    timeout: Timeout = None,
    output: Output = None,
    *,
    cluster: ClusterOptions,
    selector: RunSelector = None,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Do not ask before cancelling other people's runs.")
    ] = False,
) -> None:
    """Stop a run, or take it out of the queue.

    The program gets SIGTERM, then its grace period to save a checkpoint, and then SIGKILL.

    Examples:
        # Cancel one run.
        tpusystem cancel demo-x7k2p
        # Cancel all runs that have a label.
        tpusystem cancel -l experiment=warmup
    """
    require_name_or_selector(name, selector)
    client = cluster.connect()
    if name is None:
        _cancel_selected(client, selector or "", yes, wait, timeout, output)
        return
    run = client.get_run(name)
    status = parse(TPURun, run.resource).status
    if status.finished:
        result = f"had already ended. {situation(status)}"
    else:
        if run.name != name and not yes:
            _ask_if_not_ours(client, [run])
        run.cancel()
        result = "is being cancelled."
        if wait:
            with progress(f"TPURun {run.name} goes on stopping.") as show:
                show(f"Waiting for {run.name} to stop.")
                result = f"has ended. {situation(run.wait(timeout, check=False))}"
    if output:
        emit(run.resource, output)
    else:
        terminal.say(f"TPURun {run.name} {result}")


def _cancel_selected(
    client: Client, selector: str, yes: bool, wait: bool, timeout: int | None, output: Format | None
) -> None:
    runs = client.select(selector)
    found = runs.require()
    if not yes:
        _ask_if_not_ours(client, [run for run in found if not run.is_finished])
    cancelled = runs.cancel()
    names, what = {run.name for run in cancelled}, terminal.count(len(cancelled), "run")
    if wait and cancelled:
        with progress("They go on stopping.") as show:
            show(f"Waiting for {what} to stop.")
            stopping = set(names)
            # Runs that get the labels from now on are not waited for.
            for number, changed in enumerate(runs.changes(timeout)):
                stopping &= {run.metadata.name for run in changed} if number == 0 else stopping
                stopping -= {run.metadata.name for run in changed if run.status.finished}
                if not stopping:
                    break
        cancelled = [run for run in runs.as_last_seen() if run.name in names]
    if output:
        emit_list((run.resource for run in cancelled), output)
    elif names:
        terminal.say(f"Cancelled {what}." if wait else f"Cancelling {what}.")
    else:
        terminal.say(f"All runs with the labels {runs.selector} had already ended.")


def _ask_if_not_ours(client: Client, runs: Sequence[Run]) -> None:
    """A script is not asked: it has nobody to answer."""
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        return
    owners = ((run.name, run.resource["spec"].get("owner")) for run in runs)
    if theirs := {name: owner for name, owner in owners if owner not in (None, client.runs.owner)}:
        verb, whom = ("belongs", "it") if len(theirs) == 1 else ("belong", "them")
        whose = listed(sorted(set(theirs.values())), limit=3)
        question = terminal.one_line(f"{listed(theirs, limit=3)} {verb} to {whose}. Cancel {whom}?")
        if not typer.confirm(question, err=True):
            terminal.note("Nothing was cancelled.")
            raise typer.Exit(1)
