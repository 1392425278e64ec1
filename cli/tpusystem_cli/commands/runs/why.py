"""`tpusystem why`."""

from typing import Annotated

import typer

from tpusystem.client.diagnostics.surveys import SURVEY_SECONDS
from tpusystem_cli.console.formats import emit
from tpusystem_cli.options.cluster import ClusterOptions
from tpusystem_cli.options.common import Output, Timeout
from tpusystem_cli.options.name_completion import run_and_system_names
from tpusystem_cli.views.explanation import show_explanation


def why(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME",
            help="A run, or a system to ask about what it is doing.",
            autocompletion=run_and_system_names,
        ),
    ],
    timeout: Timeout = SURVEY_SECONDS,
    output: Output = None,
    *,
    cluster: ClusterOptions,
) -> None:
    """Explain why a run is stuck, slow, waiting or failed.

    If one host is at fault, it names that host and shows where its program is.

    Examples:
        # Ask about whatever the system demo is doing.
        tpusystem why demo
    """
    explanation = cluster.connect().why(name, timeout=timeout)
    if output:
        # With its nulls, so that every answer has the same keys.
        emit(explanation.model_dump(mode="json", by_alias=True), output)
    else:
        show_explanation(explanation)
