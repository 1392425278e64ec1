"""`tpusystem priority`."""

from typing import Annotated

import typer

from tpusystem.api.common import INT32_MAX
from tpusystem.client.errors import Conflict
from tpusystem_cli.console import terminal
from tpusystem_cli.options.cluster import ClusterOptions
from tpusystem_cli.options.common import RunSelector, require_name_or_selector
from tpusystem_cli.options.name_completion import run_and_system_names


def priority(
    value: Annotated[
        int,
        typer.Option(
            "--set", metavar="N", min=-INT32_MAX, max=INT32_MAX, help="The new priority. Higher goes first."
        ),
    ],
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="RUN", help="The run. Leave it out with -l.", autocompletion=run_and_system_names
        ),
    ] = None,
    selector: RunSelector = None,
    *,
    cluster: ClusterOptions,
) -> None:
    """Change the priority of a run that has not ended.

    Examples:
        # Move a run ahead of those with the default priority, which is 0.
        tpusystem priority demo-x7k2p --set 10
    """
    require_name_or_selector(name, selector)
    client = cluster.connect()
    if name is None:
        runs = client.select(selector or "")
        runs.require()
        terminal.say(
            f"The priority of {terminal.count(len(runs.set_priority(value)), 'run')} is now {value}."
        )
        return
    run = client.runs.get(name)
    if run.is_finished:
        raise Conflict(f"TPURun {name} has ended.")
    run.set_priority(value)
    terminal.say(terminal.one_line(f"The priority of {name} is now {value}. {run.position() or ''}"))
