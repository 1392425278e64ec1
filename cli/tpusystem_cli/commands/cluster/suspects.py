"""`tpusystem suspects`."""

from typing import Annotated

import typer

from tpusystem.api.suspect import Verdict
from tpusystem.client.diagnostics import suspects as records
from tpusystem.model.errors import InvalidSpec
from tpusystem_cli.console import terminal
from tpusystem_cli.console.formats import emit
from tpusystem_cli.options.cluster import ClusterOptions
from tpusystem_cli.options.common import Output
from tpusystem_cli.views.suspects import show_report, show_suspects, suspect_as_data

_CONSEQUENCES = {
    Verdict.CONFIRMED: "No system will be placed on it, and those on it leave between runs if they can.",
    Verdict.CLEARED: "Its failures so far no longer count.",
}


def suspects(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="NAME", help="A TPUSuspect, or its node or pool, whose evidence you want to see."
        ),
    ] = None,
    confirm: Annotated[
        bool, typer.Option("--confirm", help="Mark the hardware as bad, so that no system is placed on it.")
    ] = False,
    clear: Annotated[
        bool,
        typer.Option("--clear", help="Mark the hardware as good, so that its failures so far do not count."),
    ] = False,
    output: Output = None,
    *,
    cluster: ClusterOptions,
) -> None:
    """List the hardware that is suspected of causing failures.

    A suspect is a node, a pool or a cube. Confirming or clearing one needs rights across the cluster.

    Examples:
        # List all suspects.
        tpusystem suspects
        # Read the evidence against a node, and then keep systems off it.
        tpusystem suspects pool-a-x7k2
        tpusystem suspects pool-a-x7k2 --confirm
    """
    if (confirm and clear) or ((confirm or clear) and not name):
        raise InvalidSpec("Give the name of a TPUSuspect, and either --confirm or --clear.")
    client = cluster.connect()
    server = client.server
    if name is None:
        found = records.all_suspects(server)
        if output:
            emit(list(map(suspect_as_data, found)), output)
        elif found:
            show_suspects(found)
        else:
            terminal.note("No hardware is suspected.")
        return
    if verdict := Verdict.CONFIRMED if confirm else Verdict.CLEARED if clear else None:
        record = records.decide(server, records.find_for_verdict(server, client.namespace, name), verdict)
        terminal.note(f"{record.metadata.name} is {verdict.value}. {_CONSEQUENCES[verdict]}")
    else:
        record = records.find(server, client.namespace, name)
    if output:
        emit(suspect_as_data(record), output)
    elif not verdict:
        show_report(record)
