"""Options and arguments that several commands share."""

from collections.abc import Iterable
from typing import Annotated

import typer

from tpusystem.api.selectors import check_labels
from tpusystem_cli.console.formats import Format
from tpusystem_cli.options.durations import seconds
from tpusystem_cli.options.name_completion import run_and_system_names, system_names


def label_pairs(texts: Iterable[str] | None) -> dict[str, str]:
    pairs = {}
    for text in (part for whole in texts or () for part in whole.split(",")):
        key, has_value, value = text.strip().partition("=")
        if not has_value:
            raise typer.BadParameter(f"{text!r} is not a label. Write KEY=VALUE.")
        pairs[key] = value
    check_labels(pairs)
    return pairs


def require_name_or_selector(name: str | None, selector: str | None) -> None:
    if (name is None) == (selector is None):
        raise typer.BadParameter("Give either a name, or -l with the runs' labels.")


def duration(name: str, help: str, panel: str | None = None) -> object:
    return typer.Option(name, parser=seconds, metavar="DURATION", help=help, rich_help_panel=panel)


Output = Annotated[
    Format | None, typer.Option("--output", "-o", case_sensitive=False, help="Print data for programs.")
]
Timeout = Annotated[int | None, duration("--timeout", "Stop waiting after this long, such as 10m.")]
DashboardPort = Annotated[
    int,
    typer.Option(
        min=0, max=65535, show_default=False, help="The dashboard's port. By default, any free one."
    ),
]
Browser = Annotated[bool, typer.Option(help="Open the dashboard in your browser.")]
Wait = Annotated[bool, typer.Option(help="Wait until it is done.")]
Workers = Annotated[
    str | None,
    typer.Option(
        "--workers",
        metavar="all|IDS",
        help="Whose output to show: all, or ids such as 0,2-3. By default, that of JAX process 0.",
    ),
]
Worker = Annotated[
    str | None,
    typer.Option(
        "--worker", metavar="ID", help="Such as 2, or 1/2 for slice 1. By default, that of JAX process 0."
    ),
]
RunSelector = Annotated[
    str | None,
    typer.Option(
        "--selector", "-l", metavar="LABELS", help="All runs with these labels, such as those of a sweep."
    ),
]
Sort = Annotated[
    str | None,
    typer.Option(
        "--sort", metavar="[-]NAME", help="By a number that the runs report; with -, highest first."
    ),
]

SystemName = Annotated[str, typer.Argument(metavar="NAME", help="The system.", autocompletion=system_names)]
RunOrSystemName = Annotated[
    str,
    typer.Argument(
        metavar="NAME",
        help="A run, or a system for its active or latest run.",
        autocompletion=run_and_system_names,
    ),
]
RunNameUnlessSelected = Annotated[
    str | None,
    typer.Argument(
        metavar="NAME",
        help="A run, or a system for its active or latest run.",
        autocompletion=run_and_system_names,
    ),
]
