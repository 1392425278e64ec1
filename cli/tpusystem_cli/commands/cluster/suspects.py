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
from tpusystem_cli.views.suspects import show_report, show_suspects

_CONSEQUENCES = {
    Verdict.CONFIRMED: "No system will be placed on it, and those on it leave between runs if they can.",
    Verdict.CLEARED: "Its failures so far no longer count.",
}


def suspects(
    name: Annotated[
        str | None,
        typer.Argument(help="A TPUSuspect, or its node or pool. Its evidence is printed as a report."),
    ] = None,
    confirm: Annotated[bool, typer.Option("--confirm", help="Keep every system off this hardware.")] = False,
    clear: Annotated[bool, typer.Option("--clear", help="Stop counting its failures so far.")] = False,
    output: Output = None,
    *,
    cluster: ClusterOptions,
) -> None:
    """List the nodes, pools and cubes that failures have counted against."""
    if (confirm and clear) or ((confirm or clear) and not name):
        raise InvalidSpec("Give the name of a TPUSuspect, and either --confirm or --clear.")
    client = cluster.connect()
    server = client.server
    if name is None:
        found = records.all_suspects(server)
        if output:
            emit([one.to_resource() for one in found], output)
        elif found:
            show_suspects(found)
        else:
            terminal.note("No hardware is suspected.")
        return
    record = records.find(server, client.namespace, name)
    if verdict := Verdict.CONFIRMED if confirm else Verdict.CLEARED if clear else None:
        record = records.decide(server, record, verdict)
        terminal.note(f"{record.metadata.name} is {verdict.value}. {_CONSEQUENCES[verdict]}")
    if output:
        emit(record.to_resource(), output)
    elif not verdict:
        show_report(record)
