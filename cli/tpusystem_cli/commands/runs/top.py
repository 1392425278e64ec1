"""`tpusystem top`."""

from typing import Annotated

import typer

from tpusystem.api.system import TPUSystem
from tpusystem.api.watching import MOST_SURVEYED_WORKERS
from tpusystem.client.client import Client
from tpusystem.client.diagnostics.surveys import SURVEY_SECONDS, SystemSurvey
from tpusystem.client.errors import ClusterError
from tpusystem.client.kube.parsing import parse_each
from tpusystem_cli.console import terminal
from tpusystem_cli.console.formats import emit
from tpusystem_cli.options.cluster import ClusterOptions
from tpusystem_cli.options.common import Output, Timeout
from tpusystem_cli.options.name_completion import run_and_system_names
from tpusystem_cli.views.survey import show_survey
from tpusystem_cli.views.system import SHOWN_WORKERS


def top(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="NAME",
            help="A run or a system. Without it, every system that has pods is shown.",
            autocompletion=run_and_system_names,
        ),
    ] = None,
    all_workers: Annotated[
        bool,
        typer.Option(
            "--all-workers", help=f"List up to {MOST_SURVEYED_WORKERS} workers instead of {SHOWN_WORKERS}."
        ),
    ] = False,
    timeout: Timeout = SURVEY_SECONDS,
    output: Output = None,
    *,
    cluster: ClusterOptions,
) -> None:
    """Show each host's progress, step time, CPU, memory and TPU use.

    Hosts that differ from the others are listed first.

    Examples:
        # Compare the hosts of the system demo.
        tpusystem top demo
    """
    client = cluster.connect()
    surveys = _survey_namespace(client, timeout) if name is None else [client.top(name, timeout=timeout)]
    if output:
        data = [{"system": survey.system} | survey.to_resource() for survey in surveys]
        emit(data if name is None else data[0], output)
        return
    for index, survey in enumerate(surveys):
        if index:
            terminal.say()
        show_survey(survey, all_workers)


def _survey_namespace(client: Client, timeout: int | None) -> list[SystemSurvey]:
    """A system that does not answer gives a warning, and the others are still shown."""
    systems = [system for system in parse_each(TPUSystem, client.systems.all()) if system.status.pods]
    if not systems:
        terminal.note(
            f"No system in the namespace {client.namespace} has pods. `kubectl tpu init` starts them."
        )
    surveys = []
    for system in systems:
        try:
            surveys.append(client.surveys.of_system(system, timeout))
        except ClusterError as error:
            if system is systems[-1] and not surveys:
                raise
            terminal.warn(str(error))
    return surveys
